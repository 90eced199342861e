#include "peers.h"

#include <immintrin.h>
#include <math.h>

/* Eight running maxima, so that the loads set the pace and not the latency of max. */
__attribute__((target("avx2"))) float floor_pass(const void *logits, size_t count) {
    enum { VECTORS = 8, LANES = 8 };
    const float *values = logits;
    __m256 maxima[VECTORS];
    for (int v = 0; v < VECTORS; v++)
        maxima[v] = _mm256_set1_ps(-INFINITY);
    size_t i = 0;
    for (; i + VECTORS * LANES <= count; i += VECTORS * LANES) {
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++)
            maxima[v] = _mm256_max_ps(maxima[v], _mm256_loadu_ps(values + i + v * LANES));
    }
    for (int v = 1; v < VECTORS; v++)
        maxima[0] = _mm256_max_ps(maxima[0], maxima[v]);
    float greatest = -INFINITY;
    for (int lane = 0; lane < LANES; lane++)
        greatest = maxima[0][lane] > greatest ? maxima[0][lane] : greatest;
    for (; i < count; i++)
        greatest = values[i] > greatest ? values[i] : greatest;
    return greatest;
}
