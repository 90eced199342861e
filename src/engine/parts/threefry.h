/* The generator of MLX: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw), whose key is
 * split in two for each call. */
#ifndef ENGINE_PARTS_THREEFRY_H
#define ENGINE_PARTS_THREEFRY_H

#include <stdint.h>

struct threefry {
    uint32_t words[2];
};

static inline struct threefry threefry_hash(struct threefry key, uint32_t first, uint32_t second) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t schedule[] = {key.words[0], key.words[1], key.words[0] ^ key.words[1] ^ 0x1BD11BDA};
    for (uint32_t round = 0;; round++) {
        if (round % 4 == 0) {
            first += schedule[round / 4 % 3];
            second += schedule[(round / 4 + 1) % 3] + round / 4;
        }
        if (round == 20)
            return (struct threefry){{first, second}};
        int bits = rotations[round % 8];
        first += second;
        second = (second << bits | second >> (32 - bits)) ^ first;
    }
}

/* Moves the key on, and returns the key for this call. */
static inline struct threefry threefry_split(struct threefry *key) {
    struct threefry low = threefry_hash(*key, 0, 2), high = threefry_hash(*key, 1, 3);
    *key = (struct threefry){{low.words[0], high.words[0]}};
    return (struct threefry){{low.words[1], high.words[1]}};
}

/* mx.random.uniform(): from 0 to below 1. */
static inline float threefry_uniform(struct threefry *key) {
    float uniform = (float)threefry_hash(threefry_split(key), 0, 0).words[0] * 0x1p-32F;
    return uniform < 1 ? uniform : 1 - 0x1p-24F;
}

#endif
