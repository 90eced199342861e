#include "sampler/history.h"

#include <stdlib.h>

bool tally_init(struct tally *tally, uint32_t vocab_size, int64_t window, struct error *error) {
    *tally = (struct tally){
        .seen = calloc(vocab_size, sizeof *tally->seen),
        .count = calloc(vocab_size, sizeof *tally->count),
        .place = calloc(vocab_size, sizeof *tally->place),
        .ring = calloc(window > 0 ? (size_t)window : 1, sizeof *tally->ring),
        .window = window,
    };
    if (tally->seen && tally->count && tally->place && tally->ring)
        return true;
    tally_free(tally);
    return fail_memory(error);
}

static void forget(struct tally *tally, int32_t token) {
    if (--tally->count[token] > 0)
        return;
    int32_t moved = tally->seen[--tally->seen_count];
    tally->seen[tally->place[token]] = moved;
    tally->place[moved] = tally->place[token];
}

void tally_push(struct tally *tally, int32_t token) {
    if (tally->window == 0)
        return;
    if (tally->window > 0) {
        int32_t *oldest = &tally->ring[tally->pushed % (uint64_t)tally->window];
        if (tally->pushed >= (uint64_t)tally->window)
            forget(tally, *oldest);
        *oldest = token;
    }
    tally->pushed++;
    if (tally->count[token] == 0) {
        tally->place[token] = tally->seen_count;
        tally->seen[tally->seen_count++] = token;
    }
    tally->count[token] += tally->count[token] < UINT32_MAX;
}

void tally_free(struct tally *tally) {
    free(tally->seen);
    free(tally->count);
    free(tally->place);
    free(tally->ring);
    *tally = (struct tally){0};
}
