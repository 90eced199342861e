/* How one row differs between two sides: two dumps under one chain, or two chains on one dump. */
#ifndef ANALYSIS_DIFF_DIFFERENCE_H
#define ANALYSIS_DIFF_DIFFERENCE_H

#include "analysis/probe.h"

/* Between the rows for two dumps, and between the final distributions for two chains. */
struct distance {
    double logit;    /* the largest difference, after the shift that makes it least */
    double rounding; /* how much of that float32 rounding can explain */
    double kl;       /* of the second from the first, in nats, over the tokens that both have */
    double tv;       /* the total variation, over all tokens; NaN unless it was asked for */
    uint32_t one_sided;
    int32_t tops[2];

    /* On partial rows, what cannot be known is NaN or NO_TOKEN. */
    bool listed_only;  /* `logit` and `one_sided` are lower bounds; `kl` is among listed tokens */
    bool lists_differ; /* one dump lacks a token that is too likely in the other to be unlisted */
    bool disjoint;     /* they list no token in common */
    double least_kl;   /* a lower bound on that of the full rows */
};

/* Where two chains first keep different tokens. */
struct split {
    enum stage stages[2]; /* STAGE_COUNT on a side that has no stage there */
    uint32_t kept[2], shared;
    bool unknown;
};

struct difference {
    uint64_t row;
    struct distance distance;
    uint32_t kept[2], shared;
    bool kept_unknown, drawn_unknown; /* of either side */
    int32_t drawn[2], recorded[2];
    double log_p[2];    /* of the recorded tokens; NaN unless it was asked for, and is known */
    struct split split; /* for two chains, if their kept sets differ */
};

/* The tokens that both sides keep, as a share of those that either does. NaN if that is not known.
 */
double difference_overlap(const struct difference *difference);

/* What a comparison must give. */
struct measures {
    bool all_rounding; /* the logit difference includes all of it */
    bool rough_kl;     /* KL is needed only as the text report prints it */
    bool tv, log_p;
    uint32_t scored_ids; /* a recorded token from this id on gets no log_p */
};

/* Two probes that have the same row are compared as two chains. On failure, `bad` is the side that
 * refused its row, and both samplers have moved past it. */
bool compare_sides(const struct inspector *sides, struct measures measures,
                   struct difference *difference, size_t *bad, struct error *error);

/* Draws on both sides, and moves both samplers to the next row. `compared` says that compare_sides
 * was the last to use the workspaces. */
bool draw_both(const struct inspector *sides, bool compared, struct difference *difference,
               size_t *bad, struct error *error);

/* What compare_sides measures on one side of a good row: the row itself for two dumps, and what the
 * chain keeps for two chains. NULL if a partial row does not tell. */
struct ranking *compared_ranking(const struct inspector *sides, size_t side);

/* A token's log-probability in that ranking, or NaN. */
double compared_log_p(const struct inspector *sides, size_t side, struct ranking *ranking,
                      int32_t token);

#endif
