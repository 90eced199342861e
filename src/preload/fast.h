/* --fast. In a chain, the cuts that start from the whole row take nearly all the time. We run those
 * in libsample, and leave the engine the array that it would have made. Its history, generators and
 * draw stay its own, so any row can be left to it. All need the lock. */
#ifndef PRELOAD_FAST_H
#define PRELOAD_FAST_H

#include "preload/shared.h"
#include "preload/stages.h"

struct watched_chain;

/* Start it zeroed. */
struct shortcut {
    bool planned;
    size_t first, end; /* the members that we replace; none if these are equal */
    sample_config *config;
    sample_sampler *sampler;
    size_t vocab_size;
    unsigned checks; /* of our result against the engine's */

    /* For the row in hand. */
    bool taken, done; /* `done`: the array is as the members up to `end` leave it */
    enum left left;
};

/* Before and after the chain is applied. */
void shortcut_start(struct shortcut *shortcut, const struct watched_chain *chain);
void shortcut_finish(const struct shortcut *shortcut);

/* Whether this member's work is done, so that it must not be applied. */
bool shortcut_stage(struct shortcut *shortcut, const struct members *members, sampler_p sampler,
                    struct token_array *array);

/* A clone need not be checked again. */
void shortcut_share(struct shortcut *to, const struct shortcut *from);
void shortcut_free(struct shortcut *shortcut);

#endif
