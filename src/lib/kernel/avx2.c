/* The kernel for x86-64 with AVX2 and FMA. */
#include "lib/kernel/kernel.h"

#include <immintrin.h>

#define KERNEL kernel_avx2
#define KERNEL_NAME "avx2"
#define KERNEL_HAS_FMA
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

static inline floats fma_floats(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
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

/* Packing 32 comparisons into bytes takes fewer instructions than a mask for each vector. */
#define bits_at_least bits_by_packing
static inline uint64_t bits_by_packing(const float *block, float low) {
    uint64_t bits = 0;
    _Pragma("GCC unroll 2") for (int first = 0; first < 64; first += 32) {
        __m256i tests[4];
        _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) {
            tests[i] = _mm256_castps_si256(_mm256_cmp_ps(
                splat_floats(low), _mm256_loadu_ps(block + first + i * LANES), _CMP_LE_OQ));
        }
        __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(tests[0], tests[1]),
                                           _mm256_packs_epi32(tests[2], tests[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8(bytes) << first;
    }
    return bits;
}

static inline floats or_minus_inf(floats a, unsigned bits) {
    __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32((int)bits),
                                      _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
    return _mm256_blendv_ps(splat_floats(-INFINITY), a, _mm256_castsi256_ps(signs));
}

static inline floats drop_below(floats a, floats low) {
    return _mm256_blendv_ps(splat_floats(-INFINITY), a, _mm256_cmp_ps(a, low, _CMP_GE_OQ));
}

/* For each mask of 8 bits, the indexes of its set bits, a byte each. */
#define INDEX(m, i) ((uint64_t)((m) >> (i)&1) * (i) << 8 * __builtin_popcount((m) % (1 << (i))))
#define INDEXES(m)                                                                                 \
    (INDEX(m, 1) | INDEX(m, 2) | INDEX(m, 3) | INDEX(m, 4) | INDEX(m, 5) | INDEX(m, 6) |           \
     INDEX(m, 7))
#define INDEXES_4(m) INDEXES(m), INDEXES((m) + 1), INDEXES((m) + 2), INDEXES((m) + 3)
#define INDEXES_16(m) INDEXES_4(m), INDEXES_4((m) + 4), INDEXES_4((m) + 8), INDEXES_4((m) + 12)
#define INDEXES_64(m)                                                                              \
    INDEXES_16(m), INDEXES_16((m) + 16), INDEXES_16((m) + 32), INDEXES_16((m) + 48)
static const uint64_t set_bits[256] = {INDEXES_64(0), INDEXES_64(64), INDEXES_64(128),
                                       INDEXES_64(192)};

/* From loops.h. */
static inline void compress_by_lanes(const float *block, int32_t first, uint64_t bits, bool dense,
                                     int32_t *tokens, float *logits);

#define compress compress_by_table
static inline void compress_by_table(const float *block, int32_t first, uint64_t bits, bool dense,
                                     int32_t *tokens, float *logits) {
    if (!dense) {
        compress_by_lanes(block, first, bits, dense, tokens, logits);
        return;
    }
    __m256i firsts = _mm256_set1_epi32(first);
    size_t count = 0;
    _Pragma("GCC unroll 8") for (int i = 0; i < 64; i += LANES) {
        uint8_t mask = (uint8_t)(bits >> i);
        __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)&set_bits[mask]));
        _mm256_storeu_si256((__m256i *)(tokens + count), _mm256_add_epi32(lanes, firsts));
        _mm256_storeu_ps(logits + count,
                         _mm256_permutevar8x32_ps(_mm256_loadu_ps(block + i), lanes));
        firsts = _mm256_add_epi32(firsts, _mm256_set1_epi32(LANES));
        count += (size_t)__builtin_popcount(mask);
    }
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

#include "lib/kernel/loops.h"
