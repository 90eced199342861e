/* A sweep's results added up over its rows. Every sum is a whole number, so neither the order of
 * the rows nor their division into shards can change a digit. */
#ifndef ANALYSIS_SWEEP_TOTALS_H
#define ANALYSIS_SWEEP_TOTALS_H

#include "format/shard.h"

/* What one setting did on one row. */
struct setting_result {
    int32_t token; /* NO_TOKEN if the row is bad for this setting; then the rest means nothing */
    struct shape shape;
    struct isolated_cost alone; /* NaN unless the layout has it */
    double log_prob;
    double lost_mass; /* against the flags of --cost turned off; negative for a gain */
    bool recorded;    /* the row has a recorded token */
    bool top, agrees, changed;
    unsigned marks; /* bits of enum mark */
};

struct setting_result outcome_of(const struct sweep_layout *layout, const struct row_results *row,
                                 size_t index, size_t seed);

/* A zeroed one can be freed. */
struct totals {
    const struct sweep_layout *layout;
    struct shape_total *shapes;
    struct draw_total *draws;
    struct extra_total *extras; /* one for each draw, if the layout has any */
    struct mark_total *marks;   /* one for each draw */

    /* For each shape, a histogram of the tokens kept: counts below 128 have a bin each, and each
     * doubling after that has 64. A bin holds how many rows fell in it, and the greatest count. */
    uint64_t *bins;
    size_t bin_count;
};

/* In the order of the output's columns. */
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
    MEASURE_RECORDED_KEPT,
    MEASURE_RECORDED_LOG_PROB,
    MEASURE_EPS_CANDIDATES,
    MEASURE_CPU_US,
    MEASURE_COUNT
};

/* The marks under which a measure is not known. */
unsigned measure_doubts(enum measure measure);

/* The memory that totals_init takes. */
double totals_bytes(const struct sweep_layout *layout);

bool totals_init(struct totals *totals, const struct sweep_layout *layout, struct error *error);
void totals_free(struct totals *totals);

/* With `per_row` in the layout, it only notes the marks. A setting that has stopped takes no row.
 */
void totals_add_row(struct totals *totals, const struct row_results *row);
bool totals_has_stopped(const struct totals *totals, size_t chain);

/* Writes the totals to a shard. If the shard is being read, adds its totals to these. */
void totals_transfer(struct totals *totals, struct shard *shard);

/* A value is NaN if there is nothing to measure, or if it is not known for some row. Call it for a
 * chain's seeds in order, with the same array: values that all the seeds share are set only for
 * seed 0. */
void totals_measure(const struct totals *totals, size_t chain, size_t seed,
                    double values[MEASURE_COUNT]);

#endif
