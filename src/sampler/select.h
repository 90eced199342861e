/* Weighted selection: where a running sum over sorted keys reaches a target, without sorting. */
#ifndef SAMPLER_SELECT_H
#define SAMPLER_SELECT_H

#include <stdint.h>

struct crossing {
    uint64_t key;
    uint64_t before, through; /* the shares of the lesser keys, and with those equal to it */
};

/* The least key at which the running sum of the shares reaches `target`, which is at least 1 and
 * at most their sum. With `shares` NULL each is 1. Overwrites both arrays; takes linear time. */
struct crossing select_crossing(uint64_t *keys, uint64_t *shares, uint32_t count, uint64_t target);

#endif
