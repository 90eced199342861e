/* The inside of a grid and of a scratch. */
#ifndef ANALYSIS_SWEEP_GRID_STATE_H
#define ANALYSIS_SWEEP_GRID_STATE_H

#include "analysis/sweep/grid/digest.h"
#include "analysis/sweep/grid/grid.h"
#include "base/sum.h"
#include "sampler/fast.h"
#include "sampler/ranking_state.h"
#include "sampler/run.h"

/* A chain whose kept set does not depend on the seed. A chain with XTC becomes two members: XTC
 * always acts in one and never in the other. Each serves the seeds whose coin is from `coin_from`
 * to below `coin_to`. */
struct group_member {
    struct grid_chain chain;
    struct settings settings; /* its lists are the chain's */
    double coin_from, coin_to;
    enum stage steps[STAGE_COUNT];
    size_t step_count, prefix;
    size_t shared; /* how many of its steps are those of the member before it */
};

struct prefix_group {
    const struct group_member *members;
    const struct group_member **by_seeds; /* the same, with equal lists of seeds together */
    size_t count;
    struct sample_sampler *sampler; /* holds the prefix's biases and history */
};

struct grid {
    struct group_member *members;
    const struct group_member **by_seeds;
    struct prefix_group *groups;
    size_t member_count, group_count, largest;
};

/* A member's result: where it cuts its group's ranking, and at what temperature it draws. */
struct ending {
    rank_t last;
    double temperature;
    bool needs_reference;
    struct shape_sums *sums;
    struct shape shape;
};

/* The sums at one temperature, of the candidates after the top that have been weighed so far. */
struct shape_sums {
    double temperature;
    rank_t last; /* the latest cut of an ending at this temperature */
    struct sum weight, moment;
};

struct grid_scratch {
    const struct row *row;
    struct ranking *raw; /* loaded and weighed; only copies of it are cut */
    uint32_t raw_count;  /* 0 until it is needed */

    struct sample_workspace *workspace;
    struct digest *digest;

    /* For taking an array of logits as a row: 0, 1, 2..., and zeros for its flags and maxima. */
    uint32_t *all_blocks;
    void *zeros;

    /* Room for a group. */
    struct ending *endings, **order;
    struct shape_sums *sums;
    size_t room;
};

bool grid_scratch_reserve(struct grid_scratch *scratch, size_t members, struct error *error);

/* Finds the shapes of the first `count` endings of the scratch's `order`, which it reorders. */
void find_shapes(struct grid_scratch *scratch, const struct ranking *ranking, size_t count);

bool same_seeds(const struct grid_chain *a, const struct grid_chain *b);

#endif
