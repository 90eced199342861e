/* Uniform numbers, and inverse transform sampling from a list of weights. They match the rounding
 * of std::generate_canonical and std::discrete_distribution in GNU libstdc++. */
#ifndef ENGINE_PARTS_DISCRETE_H
#define ENGINE_PARTS_DISCRETE_H

#include <math.h>
#include <stdint.h>

/* The conversion rounds to nearest and so can reach 1, which the result must stay below. */
static inline double cxx_uniform(uint64_t bits) {
    return fmin((double)bits * 0x1p-64, 1 - 0x1p-53);
}

static inline float cxx_uniform_float(uint32_t bits) {
    return fminf((float)bits * 0x1p-32F, 1 - 0x1p-24F);
}

static inline double sum_in_double(const float *weights, uint32_t count) {
    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += weights[i];
    return total;
}

/* The index that `uniform` picks; the first if the weights hold a NaN. */
static inline uint32_t cxx_discrete(const float *weights, uint32_t count, double uniform) {
    double total = sum_in_double(weights, count);
    double reached = weights[0] / total;
    uint32_t index = 0;
    while (reached < uniform && index + 1 < count)
        reached += weights[++index] / total;
    return index;
}

#endif
