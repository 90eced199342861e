/* How one row differs between two sides: two dumps under one chain, or two chains on one dump. */
#ifndef CLI_DIFF_DIFFERENCE_H
#define CLI_DIFF_DIFFERENCE_H

#include "cli/analysis/probe.h"

/* Of the rows themselves for two dumps, and of what the chains leave for two chains. */
struct distance {
    double logit;    /* the largest difference, after the shift that makes it least */
    double rounding; /* what storing a shifted row as float32 may add to that */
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

/* Each leaves the samplers where they were. A failure sets `bad` to the side that refused. With
 * our own chain, the tokens may be drawn on the way, and then `drawn` is set. */
bool compare_rows(const struct probe *sides, struct difference *difference, size_t *bad,
                  struct error *error);
bool compare_chains(const struct probe *sides, struct difference *difference, size_t *bad,
                    struct error *error);

#endif
