/* Loops over the set bits of a block's mask. */
#ifndef KERNEL_LANES_H
#define KERNEL_LANES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The CPU cannot predict where a loop over set bits ends, and most masks have few of them. So this
 * many iterations always run, and any extra entries that they write are overwritten later. */
enum { BRANCHLESS_BITS = 3 };

/* Clears the lowest set bit and returns its index, or 63 if no bit is set. */
static inline int next_lane(uint64_t *bits) {
    int lane = __builtin_ctzll(*bits | UINT64_C(1) << 63);
    *bits &= *bits - 1;
    return lane;
}

/* compress() for an instruction set that has no such instruction. */
static inline void compress_by_lanes(const float *block, int32_t first, uint64_t bits, bool dense,
                                     int32_t *tokens, float *logits) {
    if (dense && bits == UINT64_MAX) {
        for (int lane = 0; lane < 64; lane++)
            tokens[lane] = first + lane;
        memcpy(logits, block, 64 * sizeof *block);
        return;
    }
    do {
        _Pragma("GCC unroll 16") for (int i = 0; i < BRANCHLESS_BITS; i++) {
            int lane = next_lane(&bits);
            *tokens++ = first + lane;
            *logits++ = block[lane];
        }
    } while (bits);
}

#endif
