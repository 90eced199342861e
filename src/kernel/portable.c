/* Plain C: vectors of one lane. */
#include "base/dtype.h"

#include <math.h>

#define KERNEL kernel_portable
#define KERNEL_NAME "portable"
#define compress compress_by_lanes
#define LANES 1
#define WIDE 1

typedef float floats;
typedef double doubles;

static inline floats load(const void *values, enum dtype dtype) {
    if (dtype != DTYPE_F32)
        return dtype_load(values, dtype, 0);
    float value; /* it may be two of bf16, and unaligned */
    memcpy(&value, values, sizeof value);
    return value;
}
static inline floats splat(float x) {
    return x;
}
static inline floats larger(floats a, floats b) {
    return a > b ? a : b;
}

static inline floats upper_halves(floats a) {
    return float_from_bits(float_bits(a) & 0xFFFF0000);
}

static inline floats fused_floats(floats a, floats b, floats c) {
    return a * b + c;
}

static inline floats shift_in_floats(floats a, floats b, int places) {
    return float_from_bits(float_bits(a) + (float_bits(b) << places));
}

static inline floats fold(floats a, floats b, int level) {
    (void)level;
    return larger(a, b);
}

static inline unsigned at_least(floats a, floats b) {
    return a >= b;
}
static inline floats or_nothing(floats a, unsigned bits) {
    return bits & 1 ? a : -INFINITY;
}
static inline floats from_low(floats a, floats low) {
    return a >= low ? a : -INFINITY;
}
static inline doubles widen(const float *values) {
    return *values;
}
static inline doubles splat_wide(double x) {
    return x;
}
static inline doubles larger_wide(doubles a, doubles b) {
    return a > b ? a : b;
}
static inline doubles fused(doubles a, doubles b, doubles c) {
    return a * b + c;
}
static inline doubles or_zero(doubles a, unsigned bits) {
    return bits & 1 ? a : 0;
}
static inline doubles two_to(doubles y) {
    return exp2(y);
}

#include "kernel/loops.h"
