/* The inside of a grid and of a workspace. */
#ifndef SAMPLER_GRID_STATE_H
#define SAMPLER_GRID_STATE_H

#include "base/sum.h"
#include "sampler/chain.h"
#include "sampler/grid/digest.h"
#include "sampler/grid/grid.h"
#include "sampler/ranking_state.h"

/* A chain that needs no coin. One with XTC is two members, in which XTC strikes always and never,
 * and each serves the seeds whose coin falls from `coin_from` to below `coin_to`. */
struct member {
    struct grid_chain chain;
    struct settings settings; /* its lists are the chain's */
    double coin_from, coin_to;
    enum stage steps[STAGE_COUNT];
    size_t step_count, stem;
    size_t shared; /* how many of its steps are those of the member before it */
};

struct family {
    const struct member *members;
    const struct member **by_seeds; /* the same, with equal lists of seeds together */
    size_t count;
    struct chain *keeper; /* holds the stem's biases and history */
};

struct grid {
    struct member *members;
    const struct member **by_seeds;
    struct family *families;
    size_t member_count, family_count, largest;
};

/* How a member leaves its family's ranking. */
struct ending {
    rank_t last;
    double temperature;
    bool needs_reference;
    struct heat *heat;
    struct shape shape;
};

/* The sums at one temperature, of the candidates after the top that have been weighed so far. */
struct heat {
    double temperature;
    rank_t last; /* the furthest that an ending needs them */
    struct sum weight, moment;
};

struct workspace {
    const struct row *row;
    struct ranking *raw; /* loaded and weighed; only copies of it are cut */
    uint32_t raw_count;  /* 0 until it is needed */

    struct ranking *ranking;
    struct reference *reference;
    struct digest *digest;

    /* For taking an array of logits as a row: 0, 1, 2..., and zeros for its flags and maxima. */
    uint32_t *all_blocks;
    void *zeros;

    /* Room for a family. */
    struct ending *endings, **order;
    struct heat *heats;
    size_t room;
};

bool workspace_reserve(struct workspace *workspace, size_t members, struct error *error);

/* Gives a chain the workspace's ranking and reference. */
void workspace_lend(struct workspace *workspace, struct chain *chain);

/* Finds the shapes of the first `count` endings of the workspace's `order`, which it reorders. */
void find_shapes(struct workspace *workspace, const struct ranking *ranking, size_t count);

bool same_seeds(const struct grid_chain *a, const struct grid_chain *b);

#endif
