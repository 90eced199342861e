#include "format/sweep_layout.h"

#include <stdlib.h>

void layout_place_results(struct sweep_layout *layout) {
    layout->draws = layout->shapes = 0;
    for (size_t i = 0; i < layout_chain_count(layout); i++) {
        struct sweep_chain *chain = &layout->chains[i];
        chain->first_draw = layout->draws;
        chain->first_shape = layout->shapes;
        layout->draws += chain->seed_count;
        layout->shapes += chain->shape_per_seed ? chain->seed_count : 1;
        if (i < layout->shown) {
            layout->shown_draws = layout->draws;
            layout->shown_shapes = layout->shapes;
        }
    }
}

static void free_texts(struct layout_texts *texts) {
    for (size_t i = 0; i < texts->count; i++)
        free(texts->at[i]);
    free(texts->at);
}

void layout_free(struct sweep_layout *layout) {
    free_texts(&layout->columns);
    free_texts(&layout->cells);
    free_texts(&layout->chosen);
    free(layout->seeds.at);
    free(layout->chains);
    *layout = (struct sweep_layout){0};
}
