#include "peers.h"

#include <immintrin.h>
#include <stdlib.h>

/* Eight running maxima, so that the loads set the pace and not the latency of max. */
enum { VECTORS = 8 };

struct floor {
    struct peer peer;
    uint32_t size;
};

/* It leaves out the last few logits, which can only make it faster. */
#define PASS(name, isa, vector, prefix)                                                            \
    __attribute__((target(isa))) static int32_t name(struct peer *peer, const void *logits) {      \
        enum { LANES = sizeof(vector) / sizeof(float) };                                           \
        const float *values = logits, *end = values + ((struct floor *)peer)->size;                \
        vector maxima[VECTORS];                                                                    \
        for (int v = 0; v < VECTORS; v++)                                                          \
            maxima[v] = prefix##_set1_ps(-INFINITY);                                               \
        for (; end - values >= VECTORS * LANES; values += VECTORS * LANES)                         \
            _Pragma("GCC unroll 8") for (int v = 0; v < VECTORS; v++) {                            \
                maxima[v] = prefix##_max_ps(maxima[v], prefix##_loadu_ps(values + v * LANES));     \
            }                                                                                      \
        for (int v = 1; v < VECTORS; v++)                                                          \
            maxima[0] = prefix##_max_ps(maxima[0], maxima[v]);                                     \
        float greatest = -INFINITY;                                                                \
        for (int lane = 0; lane < LANES; lane++)                                                   \
            greatest = maxima[0][lane] > greatest ? maxima[0][lane] : greatest;                    \
        return (int32_t)float_bits(greatest);                                                      \
    }

PASS(pass_avx2, "avx2", __m256, _mm256)
PASS(pass_avx512, "avx512f", __m512, _mm512)

static void destroy(struct peer *peer) {
    free(peer);
}

struct peer *floor_peer(uint32_t size, bool avx512) {
    struct floor *self = malloc(sizeof *self);
    if (!self)
        abort();
    *self = (struct floor){{avx512 ? pass_avx512 : pass_avx2, destroy}, size};
    return &self->peer;
}
