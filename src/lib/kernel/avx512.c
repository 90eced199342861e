/* The kernel for x86-64 with AVX-512. */
#include "lib/kernel/kernel.h"

#include <immintrin.h>

#define KERNEL kernel_avx512
#define KERNEL_NAME "avx512"
#define KERNEL_HAS_FMA
#define LANES 16
#define DOUBLE_LANES 8

typedef __m512 floats;
typedef __m512d doubles;

typedef float unaligned_floats __attribute__((vector_size(sizeof(floats)), aligned(1), may_alias));

/* Volatile for the same reason as in avx2.c. */
static inline floats load(const void *values, enum dtype dtype) {
    if (dtype == DTYPE_F32)
        return *(const volatile unaligned_floats *)values;
    __m256i halves = _mm256_loadu_si256(values);
    if (dtype == DTYPE_F16)
        return _mm512_cvtph_ps(halves);
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
}

static inline floats splat_floats(float x) {
    return _mm512_set1_ps(x);
}
static inline floats max_floats(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

static inline floats fma_floats(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

/* Two levels within each 128-bit quarter, then two across them. */
static inline floats pairwise_max(floats a, floats b, int level) {
    if (level < 2)
        return max_floats(_mm512_shuffle_ps(a, b, 0x88), _mm512_shuffle_ps(a, b, 0xDD));
    return max_floats(_mm512_shuffle_f32x4(a, b, 0x88), _mm512_shuffle_f32x4(a, b, 0xDD));
}

static inline unsigned at_least(floats a, floats b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
}
static inline floats or_minus_inf(floats a, unsigned bits) {
    return _mm512_mask_mov_ps(splat_floats(-INFINITY), (__mmask16)bits, a);
}
static inline floats drop_below(floats a, floats low) {
    return or_minus_inf(a, at_least(a, low));
}

#define compress compress_by_mask
static inline void compress_by_mask(const float *block, int32_t first, uint64_t bits, bool dense,
                                    int32_t *tokens, float *logits) {
    (void)dense;
    __m512i ids =
        _mm512_add_epi32(_mm512_set1_epi32(first),
                         _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    _Pragma("GCC unroll 4") for (int i = 0; i < 64; i += LANES) {
        __mmask16 mask = (__mmask16)(bits >> i);
        _mm512_storeu_si512(tokens, _mm512_maskz_compress_epi32(mask, ids));
        _mm512_storeu_ps(logits, _mm512_maskz_compress_ps(mask, _mm512_loadu_ps(block + i)));
        ids = _mm512_add_epi32(ids, _mm512_set1_epi32(LANES));
        tokens += __builtin_popcount(mask);
        logits += __builtin_popcount(mask);
    }
}

static inline doubles widen(const float *values) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(values));
}
static inline doubles splat_doubles(double x) {
    return _mm512_set1_pd(x);
}
static inline doubles max_doubles(doubles a, doubles b) {
    return _mm512_max_pd(a, b);
}
static inline doubles fma_doubles(doubles a, doubles b, doubles c) {
    return _mm512_fmadd_pd(a, b, c);
}
static inline doubles or_zero(doubles a, unsigned bits) {
    return _mm512_maskz_mov_pd((__mmask8)bits, a);
}

/* A table in two registers gives 2^(i/16), so the polynomial needs only a range of 1/16. */
#define exp2_doubles exp2_by_table
static inline doubles exp2_by_table(doubles y) {
    static const double steps[16] = {
        0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0,
        0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0,
        0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f090p+0,
        0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0};
    /* A Chebyshev fit of (2^r - 1) / r for |r| <= 1/32. The result is within 9.2e-15 of 2^r. */
    static const double terms[] = {0x1.5d893e58acc63p-10, 0x1.3b2c4ac7da565p-7,
                                   0x1.c6b08d6faa1bep-5,  0x1.ebfbdff6988c8p-3,
                                   0x1.62e42fefa39efp-1,  1};
    /* Adding this leaves the nearest number of sixteenths in the low bits. */
    const doubles rounder = splat_doubles(0x1.8p48);
    doubles shifted = y + rounder;
    doubles nearest = shifted - rounder;
    doubles r = y - nearest;
    doubles power = splat_doubles(terms[0]);
    _Pragma("GCC unroll 16") for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fma_doubles(power, r, splat_doubles(terms[i]));
    }
    doubles step = _mm512_permutex2var_pd(_mm512_loadu_pd(steps), _mm512_castpd_si512(shifted),
                                          _mm512_loadu_pd(steps + 8));
    return _mm512_scalef_pd(power * step, nearest);
}

#include "lib/kernel/loops.h"
