#include "cli/sweep/layout.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Two masses that differ by less than this differ only by rounding. */
#define MASS_NOISE 1e-13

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

void layout_free(struct sweep_layout *layout) {
    words_free(&layout->columns);
    words_free(&layout->cells);
    free(layout->seeds.at);
    free(layout->chains);
    *layout = (struct sweep_layout){0};
}

size_t layout_row_size(const struct sweep_layout *layout) {
    return sizeof(struct row_results) + layout->shapes * sizeof(struct shape) +
           layout->draws * sizeof(struct candidate);
}

struct results layout_results(const struct sweep_layout *layout, const struct row_results *row) {
    struct shape *shapes = (struct shape *)(row + 1);
    return (struct results){shapes, (struct candidate *)(shapes + layout->shapes)};
}

struct outcome outcome_of(const struct sweep_layout *layout, const struct row_results *row,
                          size_t index, size_t seed) {
    struct results results = layout_results(layout, row);
    const struct sweep_chain *chain = &layout->chains[index];
    struct candidate draw = results.draws[chain->first_draw + seed];
    struct outcome outcome = {
        .token = draw.token,
        .shape = results.shapes[layout_shape(chain, seed)],
        .log_prob = (double)draw.logit - row->raw.top.logit - row->raw.log_weight,
        .top = draw.token == row->raw.top.token,
        .agrees = draw.token == row->recorded,
    };
    if (layout->cost) {
        const struct sweep_chain *without = chain + layout->shown;
        double lost = results.shapes[layout_shape(without, seed)].mass - outcome.shape.mass;
        outcome.lost_mass = fabs(lost) < MASS_NOISE ? 0 : lost;
        int32_t other = results.draws[without->first_draw + seed].token;
        outcome.changed = other != draw.token;
        outcome.token = other == NO_TOKEN ? NO_TOKEN : draw.token;
    }
    return outcome;
}

bool fits_in_memory(double bytes, struct error *error) {
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return memory <= 0 || bytes <= memory ||
           fail(error,
                "this grid needs about %.0f GB of memory, and the machine has %.0f; sweep it in "
                "parts",
                bytes / 1e9, memory / 1e9);
}
