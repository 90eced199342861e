/* The tokens so far, in constant memory. */
#ifndef SAMPLER_HISTORY_H
#define SAMPLER_HISTORY_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* How often each token occurs among the last `window`. */
struct tally {
    int32_t *seen;   /* the `seen_count` distinct tokens, in no order */
    uint32_t *times; /* how often each of them occurs */
    uint32_t seen_count;
    uint32_t *heads, *next; /* a chained hash table of places in `seen`, counted from 1 */
    uint32_t mask;
    int32_t *ring;
    int64_t window; /* -1: no token ever leaves */
    uint64_t pushed;
};

bool tally_init(struct tally *tally, uint32_t vocab_size, int64_t window, struct error *error);
void tally_push(struct tally *tally, int32_t token);
uint32_t tally_count(const struct tally *tally, int32_t token);
void tally_free(struct tally *tally); /* a zeroed one too */

#endif
