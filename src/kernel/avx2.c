#include "base/dtype.h"

#include <immintrin.h>
#include <math.h>

#define KERNEL kernel_avx2
#define KERNEL_NAME "avx2"
#define compress compress_by_lanes
#define LANES 8
#define DOUBLE_LANES 4

typedef __m256 floats;
typedef __m256d doubles;

/* Without volatile, gcc loads a vector again for each use, so fewer cache misses overlap. */
static inline floats load(const void *values, enum dtype dtype) {
    if (dtype == DTYPE_F32)
        return *(const volatile __m256_u *)values;
    __m128i halves = _mm_loadu_si128(values);
    if (dtype == DTYPE_F16)
        return _mm256_cvtph_ps(halves);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

static inline floats splat_floats(float x) {
    return _mm256_set1_ps(x);
}
static inline floats max_floats(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

static inline floats upper_halves(floats a) {
    return _mm256_and_ps(a, splat_floats(float_from_bits(0xFFFF0000)));
}

static inline floats fma_floats(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

static inline floats add_shifted_bits(floats a, floats b, int places) {
    return _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a),
                                                _mm256_slli_epi32(_mm256_castps_si256(b), places)));
}

/* Two levels within each 128-bit half, then one across them. */
static inline floats pairwise_max(floats a, floats b, int level) {
    if (level < 2)
        return max_floats(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xDD));
    return max_floats(_mm256_permute2f128_ps(a, b, 0x20), _mm256_permute2f128_ps(a, b, 0x31));
}

static inline unsigned at_least(floats a, floats b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

static inline floats or_minus_inf(floats a, unsigned bits) {
    __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32((int)bits),
                                      _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
    return _mm256_blendv_ps(splat_floats(-INFINITY), a, _mm256_castsi256_ps(signs));
}

static inline floats drop_below(floats a, floats low) {
    return _mm256_blendv_ps(splat_floats(-INFINITY), a, _mm256_cmp_ps(a, low, _CMP_GE_OQ));
}

static inline doubles widen(const float *values) {
    return _mm256_cvtps_pd(_mm_loadu_ps(values));
}
static inline doubles splat_doubles(double x) {
    return _mm256_set1_pd(x);
}
static inline doubles max_doubles(doubles a, doubles b) {
    return _mm256_max_pd(a, b);
}
static inline doubles fma_doubles(doubles a, doubles b, doubles c) {
    return _mm256_fmadd_pd(a, b, c);
}

static inline doubles or_zero(doubles a, unsigned bits) {
    __m256i signs = _mm256_sllv_epi64(_mm256_set1_epi64x(bits), _mm256_setr_epi64x(63, 62, 61, 60));
    return _mm256_blendv_pd(splat_doubles(0), a, _mm256_castsi256_pd(signs));
}

static inline doubles add_to_exponent(doubles a, doubles b) {
    return _mm256_castsi256_pd(
        _mm256_add_epi64(_mm256_castpd_si256(a), _mm256_slli_epi64(_mm256_castpd_si256(b), 52)));
}

#include "kernel/exp2.h"

#include "kernel/loops.h"
