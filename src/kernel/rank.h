/* A token's rank as one integer: the higher logit has the smaller rank, and then the lower id. */
#ifndef KERNEL_RANK_H
#define KERNEL_RANK_H

#include "base/dtype.h"

struct candidate {
    int32_t token;
    float logit;
};

typedef uint64_t rank_t;

/* After every finite logit, and before -inf. */
#define RANK_LAST UINT64_C(0xFF7FFFFFFFFFFFFF)

/* A sort key that falls as the logit rises. Neighbouring floats differ by 1, except that -0 gets
 * the key of 0, which leaves one key unused. */
static inline uint32_t logit_order(float logit) {
    uint32_t bits = float_bits(logit + 0.0F);
    return bits >> 31 ? bits : bits ^ 0x7FFFFFFF;
}

static inline float logit_from_order(uint32_t order) {
    return float_from_bits(order >> 31 ? order : order ^ 0x7FFFFFFF);
}

static inline rank_t rank_of(struct candidate candidate) {
    return (rank_t)logit_order(candidate.logit) << 32 | (uint32_t)candidate.token;
}

/* After every token with this logit. */
static inline rank_t rank_through(float logit) {
    return (rank_t)logit_order(logit) << 32 | UINT32_MAX;
}

static inline float rank_logit(rank_t rank) {
    return logit_from_order((uint32_t)(rank >> 32));
}

static inline struct candidate rank_candidate(rank_t rank) {
    return (struct candidate){(int32_t)(uint32_t)rank, rank_logit(rank)};
}

#endif
