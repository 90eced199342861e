/* What --stats adds to the summary: percentiles of KL, and each side's perplexity. */
#ifndef ANALYSIS_DIFF_STATS_H
#define ANALYSIS_DIFF_STATS_H

#include "analysis/diff/difference.h"
#include "base/sum.h"

enum { PERCENTILE_COUNT = 7 };
extern const double percentiles[PERCENTILE_COUNT];

/* Zeroed, it has seen no row. */
struct diff_stats {
    struct {
        double *at;
        size_t count, capacity;
    } kls;
    uint64_t scored; /* rows in which both sides know the probability of a recorded token */
    struct sum losses[2];
    uint64_t zeros[2]; /* those in which it is 0 */
};

bool diff_stats_add(struct diff_stats *stats, const struct difference *difference,
                    struct error *error);

/* KL at each of `percentiles`, interpolated as numpy does; NaN if no row has a KL. */
void diff_stats_percentiles(struct diff_stats *stats, double *values);

/* NaN if no row was scored. */
double diff_stats_perplexity(const struct diff_stats *stats, size_t side);

void diff_stats_free(struct diff_stats *stats);

#endif
