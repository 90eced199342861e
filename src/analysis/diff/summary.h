/* The summary of the differences in all rows, and whether they are within --tolerance. */
#ifndef ANALYSIS_DIFF_SUMMARY_H
#define ANALYSIS_DIFF_SUMMARY_H

#include "analysis/diff/difference.h"
#include "base/sum.h"

/* A row's largest logit difference, its KL divergence, 1 minus the overlap of its kept sets, and
 * its total variation. */
enum metric { METRIC_LOGIT, METRIC_KL, METRIC_KEPT, METRIC_TV, METRIC_COUNT };
#define METRIC_NAMES "logit|kl|kept|tv"

/* The rows that differ in one way. */
struct occurrence {
    uint64_t rows;
    uint64_t known; /* the rows of which it is known whether they do */
    struct difference first;
};

struct metric_summary {
    uint64_t rows; /* in which it is known */
    struct sum total;
    double worst;
    uint64_t worst_row;
};

/* The caller sets the first group of members, and zeroes the rest. */
struct diff_summary {
    bool chains; /* two chains are compared, and not two dumps */

    bool tolerant;                  /* --tolerance was given */
    double tolerance[METRIC_COUNT]; /* infinity for a metric that is not judged */
    int64_t prompts_differ_at;      /* a position, or -1 */

    uint64_t rows, recorded_rows;
    struct metric_summary metrics[METRIC_COUNT];
    struct occurrence differing, beyond, one_sided, kept, tops, drawn, recorded;
    struct occurrence listed_only, undecided; /* partial rows; and those with no verdict */
    uint64_t splits[STAGE_COUNT + 1][STAGE_COUNT + 1];
    bool longer[2]; /* that side has rows past the other's last */
};

const char *metric_name(enum metric metric);

/* NaN if it is not known. */
double metric_value(const struct difference *difference, enum metric metric);

/* A value that equals its tolerance, apart from rounding, does not exceed it. */
bool diff_summary_exceeds(const struct diff_summary *summary, enum metric metric, double value);

enum row_verdict { ROW_WITHIN, ROW_BEYOND, ROW_UNDECIDED };

enum row_verdict diff_summary_add(struct diff_summary *summary,
                                  const struct difference *difference);

double metric_mean(const struct diff_summary *summary, enum metric metric);
bool diff_summary_failed(const struct diff_summary *summary);

/* Whether no row has a verdict, and nothing else has failed. */
bool diff_summary_undecided(const struct diff_summary *summary);

#endif
