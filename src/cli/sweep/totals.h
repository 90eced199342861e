/* A sweep's results added up over its rows. Every sum is a whole number, so neither the order of
 * the rows nor their division into shards can change a digit. */
#ifndef CLI_SWEEP_TOTALS_H
#define CLI_SWEEP_TOTALS_H

#include "cli/sweep/layout.h"

/* In units of 2^-52, least word first: room for 2^64 terms up to 2^130. */
struct exact {
    uint64_t word[4];
};

/* Both hold whole words only, and are stored as they are. */
struct shape_total {
    uint64_t rows, kept;
    struct exact mass, entropy, lost, gained;
    double most_lost;
};

struct draw_total {
    uint64_t top, recorded, agreeing, changed;
    struct exact negative_log_prob;
};

/* Zeroed, it may be freed. */
struct totals {
    const struct sweep_layout *layout;
    struct shape_total *shapes;
    struct draw_total *draws;

    /* For each shape, a histogram of the tokens kept: counts below 128 have a bin each, and each
     * doubling after that has 64. A bin holds how many rows fell in it, and the greatest count. */
    uint64_t *bins;
    size_t bin_count;
};

/* The same 64 bins of all shapes lie together, so that pages of counts that none reaches stay
 * untouched. */
static inline uint64_t *totals_bin(const struct totals *totals, size_t shape, size_t bin) {
    return &totals->bins[(bin / 64 * totals->layout->shown_shapes + shape) * 64 + bin % 64];
}

/* In the order of the columns. Those of --cost come last but one. */
enum measure {
    MEASURE_ROWS,
    MEASURE_KEPT_MEAN,
    MEASURE_KEPT_MEDIAN,
    MEASURE_KEPT_MAX,
    MEASURE_MASS,
    MEASURE_ENTROPY,
    MEASURE_TOP_SHARE,
    MEASURE_LOG_PROB,
    MEASURE_LOST_MASS,
    MEASURE_LOST_MASS_MAX,
    MEASURE_CHANGED,
    MEASURE_AGREEMENT,
    MEASURE_COUNT
};

bool totals_init(struct totals *totals, const struct sweep_layout *layout, struct error *error);
void totals_free(struct totals *totals);
void totals_add_row(struct totals *totals, const struct row_results *row);

/* For joining shards. */
void totals_add_shape(struct shape_total *total, const struct shape_total *more);
void totals_add_draw(struct draw_total *total, const struct draw_total *more);
void totals_add_bin(uint64_t *bin, uint64_t more);

/* NaN where there is nothing to measure. Going through a chain's seeds from 0, pass the same array:
 * what the seeds share is left as it is. */
void totals_measure(const struct totals *totals, size_t chain, size_t seed,
                    double values[MEASURE_COUNT]);

#endif
