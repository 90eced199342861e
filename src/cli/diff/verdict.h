/* The differences of all rows in sum, and whether they are within --tolerance. */
#ifndef CLI_DIFF_VERDICT_H
#define CLI_DIFF_VERDICT_H

#include "base/sum.h"
#include "cli/diff/difference.h"
#include "cli/flags.h"

/* A row's largest logit difference, its KL divergence, and 1 less the overlap of its kept sets. */
enum gauge { GAUGE_LOGIT, GAUGE_KL, GAUGE_KEPT, GAUGE_COUNT };

/* Rows in which something holds. */
struct occurrence {
    uint64_t rows;
    struct difference first;
};

struct gauge_summary {
    struct sum total;
    double worst;
    uint64_t worst_row;
};

struct verdict {
    bool chains;   /* two chains are compared, and not two dumps */
    bool partial;  /* a dump lists only leading tokens, so a token on one side only means nothing */
    bool tolerant; /* --tolerance was given */
    double tolerance[GAUGE_COUNT]; /* infinity for a gauge that is not judged */

    uint64_t rows, recorded_rows;
    struct gauge_summary gauges[GAUGE_COUNT];
    struct occurrence differing, beyond, one_sided, kept, tops, drawn, recorded;
    uint64_t partings[STAGE_COUNT + 1][STAGE_COUNT + 1];
    bool longer[2]; /* that side has rows past the other's last */
};

const char *gauge_name(enum gauge gauge);

/* Reads --tolerance, and --vs for whether it is given. */
bool verdict_init(struct verdict *verdict, const struct flags *flags, struct error *error);

/* Rounding does not take a value that equals its tolerance past it. */
bool verdict_exceeds(const struct verdict *verdict, enum gauge gauge, double value);

/* Returns whether the row is beyond the tolerance. */
bool verdict_add(struct verdict *verdict, const struct difference *difference);

double gauge_mean(const struct verdict *verdict, enum gauge gauge);
bool verdict_failed(const struct verdict *verdict);

#endif
