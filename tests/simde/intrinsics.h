/* Included before src/kernel/avx512.c, so that it compiles for a CPU that has only AVX2. */
#ifndef TESTS_SIMDE_INTRINSICS_H
#define TESTS_SIMDE_INTRINSICS_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* SIMDe 0.7.4 lacks these conversions. Each is the AVX2 one, on both halves. */
static inline simde__m512 emulated_cvtph_ps(__m256i a) {
    __m256 halves[] = {_mm256_cvtph_ps(_mm256_castsi256_si128(a)),
                       _mm256_cvtph_ps(_mm256_extracti128_si256(a, 1))};
    return simde_mm512_loadu_ps(halves);
}

static inline simde__m512i emulated_cvtepu16_epi32(__m256i a) {
    __m256i halves[] = {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(a)),
                        _mm256_cvtepu16_epi32(_mm256_extracti128_si256(a, 1))};
    return simde_mm512_loadu_si512(halves);
}

static inline simde__m512d emulated_cvtps_pd(__m256 a) {
    __m256d halves[] = {_mm256_cvtps_pd(_mm256_castps256_ps128(a)),
                        _mm256_cvtps_pd(_mm256_extractf128_ps(a, 1))};
    return simde_mm512_loadu_pd(halves);
}

#undef _mm512_cvtph_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtps_pd
#undef _mm512_shuffle_f32x4
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtps_pd emulated_cvtps_pd
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4

#endif
