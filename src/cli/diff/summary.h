/* The differences of all rows in sum, and whether they are within --tolerance. */
#ifndef CLI_DIFF_SUMMARY_H
#define CLI_DIFF_SUMMARY_H

#include "base/sum.h"
#include "cli/diff/difference.h"
#include "cli/flags.h"

/* A row's largest logit difference, its KL divergence, and 1 less the overlap of its kept sets. */
enum metric { METRIC_LOGIT, METRIC_KL, METRIC_KEPT, METRIC_COUNT };

/* Rows in which something holds. */
struct occurrence {
    uint64_t rows;
    struct difference first;
};

struct metric_summary {
    struct sum total;
    double worst;
    uint64_t worst_row;
};

struct diff_summary {
    bool chains;   /* two chains are compared, and not two dumps */
    bool partial;  /* a dump lists only leading tokens, so a token on one side only means nothing */
    bool tolerant; /* --tolerance was given */
    double tolerance[METRIC_COUNT]; /* infinity for a gauge that is not judged */

    uint64_t rows, recorded_rows;
    struct metric_summary metrics[METRIC_COUNT];
    struct occurrence differing, beyond, one_sided, kept, tops, drawn, recorded;
    uint64_t splits[STAGE_COUNT + 1][STAGE_COUNT + 1];
    bool longer[2]; /* that side has rows past the other's last */
};

const char *metric_name(enum metric metric);

/* Reads --tolerance, and --vs for whether it is given. */
bool diff_summary_init(struct diff_summary *summary, const struct flags *flags,
                       struct error *error);

/* Rounding does not take a value that equals its tolerance past it. */
bool diff_summary_exceeds(const struct diff_summary *summary, enum metric metric, double value);

/* Returns whether the row is beyond the tolerance. */
bool diff_summary_add(struct diff_summary *summary, const struct difference *difference);

double metric_mean(const struct diff_summary *summary, enum metric metric);
bool diff_summary_failed(const struct diff_summary *summary);

#endif
