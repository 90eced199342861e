/* The kernel for 64-bit ARM. */
#include "lib/kernel/kernel.h"

#include <arm_neon.h>

#define KERNEL kernel_neon
#define KERNEL_NAME "neon"
#define KERNEL_HAS_FMA
#define LANES 4
#define DOUBLE_LANES 2

typedef float32x4_t floats;
typedef float64x2_t doubles;

static inline floats load(const void *values, enum dtype dtype) {
    if (dtype == DTYPE_F32)
        return vld1q_f32(values);
    uint16x4_t halves = vld1_u16(values);
    if (dtype == DTYPE_F16)
        return vcvt_f32_f16(vreinterpret_f16_u16(halves));
    return vreinterpretq_f32_u32(vshll_n_u16(halves, 16));
}

static inline floats splat_floats(float x) {
    return vdupq_n_f32(x);
}
static inline floats max_floats(floats a, floats b) {
    return vmaxq_f32(a, b);
}

static inline floats fma_floats(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

static inline floats pairwise_max(floats a, floats b, int level) {
    (void)level;
    return vpmaxq_f32(a, b);
}

static const uint32_t lane_bits[LANES] = {1, 2, 4, 8};

static inline unsigned at_least(floats a, floats b) {
    return vaddvq_u32(vandq_u32(vcgeq_f32(a, b), vld1q_u32(lane_bits)));
}
static inline floats or_minus_inf(floats a, unsigned bits) {
    return vbslq_f32(vtstq_u32(vdupq_n_u32(bits), vld1q_u32(lane_bits)), a,
                     splat_floats(-INFINITY));
}
static inline floats drop_below(floats a, floats low) {
    return vbslq_f32(vcgeq_f32(a, low), a, splat_floats(-INFINITY));
}
static inline doubles widen(const float *values) {
    return vcvt_f64_f32(vld1_f32(values));
}
static inline doubles splat_doubles(double x) {
    return vdupq_n_f64(x);
}
static inline doubles max_doubles(doubles a, doubles b) {
    return vmaxq_f64(a, b);
}
static inline doubles fma_doubles(doubles a, doubles b, doubles c) {
    return vfmaq_f64(c, a, b);
}
static inline doubles or_zero(doubles a, unsigned bits) {
    return vbslq_f64(vtstq_u64(vdupq_n_u64(bits), vmovl_u32(vld1_u32(lane_bits))), a,
                     splat_doubles(0));
}

#include "lib/kernel/loops.h"
