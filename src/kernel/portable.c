/* Plain C: vectors of one lane. */
#include "base/dtype.h"

#include <math.h>

#define KERNEL kernel_portable
#define KERNEL_NAME "portable"
#define compress compress_by_lanes
#define LANES 1
#define DOUBLE_LANES 1

typedef float floats;
typedef double doubles;

static inline floats load(const void *values, enum dtype dtype) {
    if (dtype != DTYPE_F32)
        return dtype_load(values, dtype, 0);
    float value; /* it may be two of bf16, and unaligned */
    memcpy(&value, values, sizeof value);
    return value;
}
static inline floats splat_floats(float x) {
    return x;
}
static inline floats max_floats(floats a, floats b) {
    return a > b ? a : b;
}

static inline floats upper_halves(floats a) {
    return float_from_bits(float_bits(a) & 0xFFFF0000);
}

static inline floats fma_floats(floats a, floats b, floats c) {
    return a * b + c;
}

static inline floats add_shifted_bits(floats a, floats b, int places) {
    return float_from_bits(float_bits(a) + (float_bits(b) << places));
}

static inline floats pairwise_max(floats a, floats b, int level) {
    (void)level;
    return max_floats(a, b);
}

static inline unsigned at_least(floats a, floats b) {
    return a >= b;
}
static inline floats or_minus_inf(floats a, unsigned bits) {
    return bits & 1 ? a : -INFINITY;
}
static inline floats drop_below(floats a, floats low) {
    return a >= low ? a : -INFINITY;
}
static inline doubles widen(const float *values) {
    return *values;
}
static inline doubles splat_doubles(double x) {
    return x;
}
static inline doubles max_doubles(doubles a, doubles b) {
    return a > b ? a : b;
}
static inline doubles fma_doubles(doubles a, doubles b, doubles c) {
    return a * b + c;
}
static inline doubles or_zero(doubles a, unsigned bits) {
    return bits & 1 ? a : 0;
}
static inline doubles exp2_doubles(doubles y) {
    return exp2(y);
}

#include "kernel/loops.h"
