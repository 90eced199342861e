#include "sampler/history.h"

#include <stdlib.h>

/* A sweep holds a tally for each setting, so one must touch little more memory than it uses. */
#define MOST_HEADS 8192

bool tally_init(struct tally *tally, uint32_t vocab_size, int64_t window, struct error *error) {
    size_t room = window < 0 || window >= vocab_size ? vocab_size : (size_t)window + 1;
    uint32_t heads = 1;
    while (heads < room && heads < MOST_HEADS)
        heads *= 2;
    *tally = (struct tally){
        .seen = calloc(room, sizeof *tally->seen),
        .times = calloc(room, sizeof *tally->times),
        .heads = calloc(heads, sizeof *tally->heads),
        .next = calloc(room, sizeof *tally->next),
        .mask = heads - 1,
        .ring = calloc(window > 0 ? (size_t)window : 1, sizeof *tally->ring),
        .window = window,
    };
    if (tally->seen && tally->times && tally->heads && tally->next && tally->ring)
        return true;
    tally_free(tally);
    return fail_memory(error);
}

/* The link that leads to the token, or the 0 that ends its chain. */
static uint32_t *link_to(const struct tally *tally, int32_t token) {
    uint32_t *link = &tally->heads[(uint32_t)token & tally->mask];
    while (*link && tally->seen[*link - 1] != token)
        link = &tally->next[*link - 1];
    return link;
}

uint32_t tally_count(const struct tally *tally, int32_t token) {
    uint32_t place = *link_to(tally, token);
    return place ? tally->times[place - 1] : 0;
}

static void forget(struct tally *tally, int32_t token) {
    uint32_t *link = link_to(tally, token);
    uint32_t place = *link - 1;
    if (--tally->times[place] > 0)
        return;
    *link = tally->next[place];
    uint32_t last = --tally->seen_count;
    if (place == last)
        return;
    *link_to(tally, tally->seen[last]) = place + 1;
    tally->seen[place] = tally->seen[last];
    tally->times[place] = tally->times[last];
    tally->next[place] = tally->next[last];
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
    uint32_t *link = link_to(tally, token);
    if (!*link) {
        uint32_t place = tally->seen_count++;
        tally->seen[place] = token;
        tally->times[place] = tally->next[place] = 0;
        *link = place + 1;
    }
    tally->times[*link - 1] += tally->times[*link - 1] < UINT32_MAX;
}

void tally_free(struct tally *tally) {
    free(tally->seen);
    free(tally->times);
    free(tally->heads);
    free(tally->next);
    free(tally->ring);
    *tally = (struct tally){0};
}
