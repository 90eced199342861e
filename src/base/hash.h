/* SplitMix64, as a function of a key and a counter. The draw is defined by these very constants. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stdint.h>

#define HASH_STEP UINT64_C(0x9E3779B97F4A7C15)

static inline uint64_t draw_mix(uint64_t z) {
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return z ^ z >> 31;
}

static inline uint64_t draw_split(uint64_t key, uint64_t n) {
    return draw_mix(key + (n + 1) * HASH_STEP);
}

/* The seed of a prompt's run. Prompt 0 has `seed` itself, and the others a hash of both numbers,
 * from 1 to 2^31 - 1, which every engine takes. */
static inline uint64_t prompt_seed(uint64_t seed, uint64_t prompt) {
    return prompt ? 1 + draw_split(draw_mix(seed), prompt) % INT32_MAX : seed;
}

#endif
