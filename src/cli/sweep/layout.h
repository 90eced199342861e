/* What a sweep's results are about: all that is needed to add them up, print them and plot them. */
#ifndef CLI_SWEEP_LAYOUT_H
#define CLI_SWEEP_LAYOUT_H

#include "cli/flags.h"
#include "sampler/grid/grid.h"

/* The settings that differ only in their seed. */
struct sweep_chain {
    uint64_t first_seed, seed_count; /* in the layout's `seeds` */
    bool shape_per_seed, seedless;
    size_t first_draw, first_shape; /* set by layout_place_results */
};

/* Zeroed, it may be freed. */
struct sweep_layout {
    struct words columns; /* the flags other than --seed, without dashes */
    struct words cells;   /* for each chain shown, one for each column; empty if it has no value */
    struct {
        uint64_t *at;
        size_t count, capacity;
    } seeds;

    /* With `cost`, each chain shown has one `shown` places after it to be compared with. */
    struct sweep_chain *chains;
    size_t shown;
    bool cost, per_row;
    uint32_t vocab_size;
    uint64_t fingerprint; /* of what the cells do not show */

    size_t draws, shapes, shown_draws, shown_shapes; /* set by layout_place_results */
};

/* The results of one row. Its shapes and draws lie behind it. */
struct row_results {
    uint64_t number;
    int32_t recorded;
    struct raw_row raw;
    double missing_mass;
    bool bad; /* for some setting, and then `problem` says why */
    struct error problem;
};

/* One setting's part in them. */
struct outcome {
    int32_t token; /* NO_TOKEN if the row is bad for it, and then nothing else is set */
    struct shape shape;
    double log_prob, lost_mass;
    bool top, agrees, changed;
};

void layout_place_results(struct sweep_layout *layout);
void layout_free(struct sweep_layout *layout);

static inline size_t layout_chain_count(const struct sweep_layout *layout) {
    return layout->shown << layout->cost;
}

static inline const char *layout_cell(const struct sweep_layout *layout, size_t chain,
                                      size_t column) {
    return layout->cells.at[chain * layout->columns.count + column];
}

static inline size_t layout_shape(const struct sweep_chain *chain, size_t seed) {
    return chain->first_shape + (chain->shape_per_seed ? seed : 0);
}

size_t layout_row_size(const struct sweep_layout *layout);
struct results layout_results(const struct sweep_layout *layout, const struct row_results *row);
struct outcome outcome_of(const struct sweep_layout *layout, const struct row_results *row,
                          size_t chain, size_t seed);

/* Refuses a grid that needs more memory than the machine has, before it is killed for that. */
bool fits_in_memory(double bytes, struct error *error);

#endif
