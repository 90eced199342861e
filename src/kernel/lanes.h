/* Going through the bits of a block's mask. */
#ifndef KERNEL_LANES_H
#define KERNEL_LANES_H

#include <stdint.h>

/* A loop over a mask's bits ends unpredictably, and most masks have few. So the first AHEAD turns
 * are made whatever the mask, and what they write past its end is overwritten later. */
enum { AHEAD = 3 };

/* Takes the lowest bit off the mask, and gives its lane; the last lane once there is none. */
static inline int next_lane(uint64_t *bits) {
    int lane = __builtin_ctzll(*bits | UINT64_C(1) << 63);
    *bits &= *bits - 1;
    return lane;
}

/* compress() for an instruction set that has no such instruction. */
static inline void compress_by_lanes(const float *block, int32_t first, uint64_t bits,
                                     int32_t *tokens, float *logits) {
    do {
        _Pragma("GCC unroll 16") for (int i = 0; i < AHEAD; i++) {
            int lane = next_lane(&bits);
            *tokens++ = first + lane;
            *logits++ = block[lane];
        }
    } while (bits);
}

#endif
