/* How one row differs between two sides: two dumps under one chain, or two chains on one dump. */
#ifndef ANALYSIS_DIFF_DIFFERENCE_H
#define ANALYSIS_DIFF_DIFFERENCE_H

#include "analysis/probe.h"

/* Between the rows for two dumps, and between the final distributions for two chains. */
struct distance {
    double logit;    /* the largest difference, after the shift that makes it least */
    double rounding; /* how much of that float32 rounding can explain */
    double kl;       /* of the second from the first, in nats, over the tokens that both have */
    uint32_t one_sided;
    int32_t tops[2];
};

/* Where two chains first keep different tokens. */
struct split {
    enum stage stages[2]; /* STAGE_COUNT on a side that has no stage there */
    uint32_t kept[2], shared;
};

struct difference {
    uint64_t row;
    struct distance distance;
    uint32_t kept[2], shared;
    int32_t drawn[2], recorded[2];
    struct split split; /* for two chains, if their kept sets differ */
};

/* The tokens that both sides keep, as a share of those that either does. */
double difference_overlap(const struct difference *difference);

/* Each moves both samplers to the next row, and on failure sets `bad` to the side that refused.
 * Two probes that have the same row are compared as two chains. With `exact`, the logit difference
 * includes all rounding. */
bool compare_sides(const struct probe *sides, bool exact, struct difference *difference,
                   size_t *bad, struct error *error);
bool draw_both(const struct probe *sides, int32_t *drawn, size_t *bad, struct error *error);

#endif
