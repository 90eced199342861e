/* For any CPU: the vector types of gcc and clang, 16 bytes wide. They become SSE2, NEON or the like
 * where the CPU has that, and plain arithmetic elsewhere. */
#include "lib/kernel/kernel.h"

#define KERNEL kernel_portable
#define KERNEL_NAME "portable"
#define LANES 4
#define DOUBLE_LANES 2

typedef float floats __attribute__((vector_size(16)));
typedef double doubles __attribute__((vector_size(16)));
typedef uint16_t halves __attribute__((vector_size(16)));
typedef uint32_t words __attribute__((vector_size(16)));
typedef int32_t signed_words __attribute__((vector_size(16)));
typedef uint64_t longs __attribute__((vector_size(16)));

static inline floats splat_floats(float x) {
    return (floats){x, x, x, x};
}

/* As dtype_load. The machine is little-endian, so each value goes in the second half of a word. */
static inline floats load(const void *values, enum dtype dtype) {
    if (dtype == DTYPE_F32) {
        floats vector;
        memcpy(&vector, values, sizeof vector);
        return vector;
    }
    uint64_t four;
    memcpy(&four, values, sizeof four);
    words bits = (words)__builtin_shufflevector((halves){0}, (halves)(longs){four, 0}, 0, 8, 1, 9,
                                                2, 10, 3, 11);
    if (dtype == DTYPE_BF16)
        return (floats)bits;
    words shifted = (bits & 0x7FFF0000) >> 3;
    words not_finite = (words)((signed_words)shifted > 0x0F7FFFFF) & 0x7F800000;
    return (floats)((words)((floats)shifted * 0x1p112F) | not_finite | (bits & 0x80000000));
}

/* C has no ?: for vectors, but both compilers turn each of these into one instruction. */
static inline floats max_floats(floats a, floats b) {
    float greater[LANES];
    for (int i = 0; i < LANES; i++)
        greater[i] = a[i] > b[i] ? a[i] : b[i];
    return load(greater, DTYPE_F32);
}
static inline doubles max_doubles(doubles a, doubles b) {
    return (doubles){a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1]};
}

static inline floats fma_floats(floats a, floats b, floats c) {
    return a * b + c;
}

static inline floats pairwise_max(floats a, floats b, int level) {
    (void)level;
    return max_floats(__builtin_shufflevector(a, b, 0, 2, 4, 6),
                      __builtin_shufflevector(a, b, 1, 3, 5, 7));
}

static const words lane_bits = {1, 2, 4, 8};

static inline uint32_t or_lanes(words bits) {
    bits |= __builtin_shufflevector(bits, bits, 2, 3, 0, 1);
    return (bits | __builtin_shufflevector(bits, bits, 1, 0, 3, 2))[0];
}

static inline unsigned at_least(floats a, floats b) {
    return or_lanes((words)(a >= b) & lane_bits);
}

/* Joining the lanes is slow, so it is done once for 32 values. */
#define bits_at_least bits_by_halves
static inline uint64_t bits_by_halves(const float *block, float low) {
    words bits[2] = {{0}, {0}};
    _Pragma("GCC unroll 16") for (int i = 0; i < BLOCK; i += LANES) {
        bits[i / 32] |= (words)(load(block + i, DTYPE_F32) >= splat_floats(low)) & lane_bits
                                                                                       << i % 32;
    }
    return or_lanes(bits[0]) | (uint64_t)or_lanes(bits[1]) << 32;
}

static inline floats keep_lanes(floats a, words kept) {
    return (floats)(((words)a & kept) | ((words)splat_floats(-INFINITY) & ~kept));
}
static inline floats or_minus_inf(floats a, unsigned bits) {
    return keep_lanes(a, (words)((lane_bits & bits) == lane_bits));
}
static inline floats drop_below(floats a, floats low) {
    return keep_lanes(a, (words)(a >= low));
}

static inline doubles widen(const float *values) {
    return (doubles){values[0], values[1]};
}
static inline doubles splat_doubles(double x) {
    return (doubles){x, x};
}
static inline doubles fma_doubles(doubles a, doubles b, doubles c) {
    return a * b + c;
}
static inline doubles or_zero(doubles a, unsigned bits) {
    const words pair_bits = {1, 1, 2, 2};
    return (doubles)((words)a & (words)((pair_bits & bits) == pair_bits));
}

#include "lib/kernel/loops.h"
