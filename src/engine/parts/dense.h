/* Passes over a whole row of floats, four at a time on any CPU. */
#ifndef ENGINE_PARTS_DENSE_H
#define ENGINE_PARTS_DENSE_H

#include "kernel/rank.h"

void dense_list(const float *logits, uint32_t count, struct candidate *items);
void dense_fill(float *logits, uint32_t count, float value);
void dense_multiply(float *values, uint32_t count, float factor);
void dense_divide(const float *logits, uint32_t count, float divisor, float *quotients);

/* The first token from `token` on whose logit is above `bar`, or `count`. */
uint32_t dense_next_above(const float *logits, uint32_t token, uint32_t count, float bar);

struct running_sum {
    float sum;
    uint32_t token; /* whose term took the sum past the limit, or `count` */
};

/* Adds expf(logit - top) / divisor by rising id, with the very roundings of a plain float loop,
 * until the sum is above `limit`. `top` is the greatest logit, and `divisor` from 1 to 2^24. */
struct running_sum dense_running_sum(const float *logits, uint32_t count, float top, float divisor,
                                     float limit);

#endif
