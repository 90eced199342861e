#include "sampler/select.h"

#include <stdbool.h>
#include <string.h>

enum { FEW_BITS = 5, MANY_BITS = 10 };

/* Radix selection. Each round spreads the keys over buckets of equal width, and keeps the bucket in
 * which the running sum reaches the target. The range loses at least five of its 64 bits a round,
 * whatever the keys. */
static inline __attribute__((always_inline)) struct crossing
narrow(uint64_t *keys, uint64_t *shares, bool weighted, uint32_t count, uint64_t target) {
    uint64_t before = 0;
    for (;;) {
        uint64_t least = UINT64_MAX, most = 0, total = 0;
        for (uint32_t i = 0; i < count; i++) {
            least = keys[i] < least ? keys[i] : least;
            most = keys[i] > most ? keys[i] : most;
            total += weighted ? shares[i] : 1;
        }
        if (least >= most)
            return (struct crossing){least, before, before + total};

        int bits = count < 256 ? FEW_BITS : MANY_BITS;
        int width = 64 - __builtin_clzll(most - least);
        int shift = width > bits ? width - bits : 0;
        uint64_t buckets[1 << MANY_BITS];
        memset(buckets, 0, sizeof *buckets << bits);
        for (uint32_t i = 0; i < count; i++)
            buckets[(keys[i] - least) >> shift] += weighted ? shares[i] : 1;
        uint64_t bucket = 0;
        while (before + buckets[bucket] < target)
            before += buckets[bucket++];

        uint32_t left = 0;
        for (uint32_t i = 0; i < count; i++) {
            uint64_t key = keys[i];
            keys[left] = key;
            if (weighted)
                shares[left] = shares[i];
            left += (key - least) >> shift == bucket;
        }
        count = left;
    }
}

struct crossing select_crossing(uint64_t *keys, uint64_t *shares, uint32_t count, uint64_t target) {
    return shares ? narrow(keys, shares, true, count, target)
                  : narrow(keys, NULL, false, count, target);
}
