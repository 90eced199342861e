/* The float exponentials of two vector libraries, bit for bit on a CPU that has FMA, for x <= 0.
 * They share a reduction and a polynomial, and evaluate it in different orders. */
#ifndef ENGINE_PARTS_VECTOR_EXP_H
#define ENGINE_PARTS_VECTOR_EXP_H

#include <stdint.h>

/* Each replaces `count` values by their exponentials. */
void sleef_exp(float *values, uint32_t count);
void highway_exp(float *values, uint32_t count);

#endif
