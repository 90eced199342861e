/* The part of loops.h that serves --as: float arithmetic with the roundings of other projects. */

/* exp(x) by Cody-Waite range reduction and a polynomial. It matches the rounding of two libraries:
 * SLEEF, which evaluates the polynomial by Horner's rule, and Google's Highway, which uses Estrin's
 * scheme. The constants are theirs. */

#define LOG2_E 1.44269504088896341F
#define EXP_UNDERFLOW (-104.0F) /* its exponential rounds to 0 */

enum { EXP_BATCH = 64 };

/* A polynomial fit of (exp(r) - 1 - r) / r^2, lowest power first. Both libraries use it. */
static const float coefficients[] = {0x1p-1F,        0x1.555556p-3F,  0x1.5554f4p-5F,
                                     0x1.11114cp-7F, 0x1.6d2d92p-10F, 0x1.a057b4p-13F};

/* Where fmaf would be a call, this rounds twice. That changes the result of neither exponential for
 * any float. */
static inline float fused(float a, float b, float c) {
#ifdef KERNEL_HAS_FMA
    return fmaf(a, b, c);
#else
    return (float)((double)a * b + c);
#endif
}

/* x = exponent * ln 2 + r, and exp(r) = 1 + r + r^2 * tail. Each step is a loop of its own, of
 * fixed length: compilers vectorize those, and the CPU need not wait on one long chain. */
struct exp_batch {
    float x[EXP_BATCH], r[EXP_BATCH], tail[EXP_BATCH];
    int32_t exponent[EXP_BATCH];
};

/* ln 2 is in two parts. The first has so few bits that its product is exact. */
INLINE void exp_reduce(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++) {
        float exponent = (float)batch->exponent[i];
        batch->r[i] =
            fused(exponent, -1.42860676533018705e-6F, batch->x[i] - exponent * 0.693145751953125F);
    }
}

/* Multiplies by the power of two in two steps, so that the result can be subnormal. */
INLINE void exp_assemble(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++) {
        int32_t half = batch->exponent[i] / 2;
        batch->x[i] = (1 + fused(batch->r[i] * batch->r[i], batch->tail[i], batch->r[i])) *
                      float_from_bits((uint32_t)(127 + half) << 23) *
                      float_from_bits((uint32_t)(127 + batch->exponent[i] - half) << 23);
    }
}

INLINE void by_horner(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++) {
        batch->exponent[i] = (int32_t)(batch->x[i] * LOG2_E + 0x1.8p23F - 0x1.8p23F);
        batch->tail[i] = coefficients[5];
    }
    exp_reduce(batch);
    for (int power = 4; power >= 0; power--)
        for (int i = 0; i < EXP_BATCH; i++)
            batch->tail[i] = fused(batch->tail[i], batch->r[i], coefficients[power]);
}

INLINE void by_estrin(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++)
        batch->exponent[i] = (int32_t)fused(batch->x[i], LOG2_E, -0.5F);
    exp_reduce(batch);
    for (int i = 0; i < EXP_BATCH; i++) {
        float r = batch->r[i];
        float square = r * r;
        float low = fused(square, fused(coefficients[3], r, coefficients[2]),
                          fused(coefficients[1], r, coefficients[0]));
        batch->tail[i] = fused(square * square, fused(coefficients[5], r, coefficients[4]), low);
    }
}

INLINE void exp_of_batch(float *values, size_t count, float top, enum exp_library library) {
    struct exp_batch batch;
    for (int i = 0; i < EXP_BATCH; i++)
        batch.x[i] = top;
    memcpy(batch.x, values, count * sizeof *values);
    for (int i = 0; i < EXP_BATCH; i++)
        batch.x[i] = batch.x[i] - top > EXP_UNDERFLOW ? batch.x[i] - top : EXP_UNDERFLOW;
    if (library == EXP_OF_SLEEF)
        by_horner(&batch);
    else
        by_estrin(&batch);
    exp_assemble(&batch);
    memcpy(values, batch.x, count * sizeof *values);
}

static void library_exp(float *values, uint32_t count, float top, enum exp_library library) {
    for (; count >= EXP_BATCH; values += EXP_BATCH, count -= EXP_BATCH)
        exp_of_batch(values, EXP_BATCH, top, library);
    exp_of_batch(values, count, top, library);
}

/* Adding this rounds a float below 2^22 to a whole number, and leaves that in the low bits. */
#define ROUNDER 0x1.8p23F

/* For -87 < x <= 0, within a relative 2^-21: 1.7e-7 from the series, the rest from rounding. */
INLINE floats estimate_exp(floats x) {
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    floats shifted = x * 1.44269504F + ROUNDER;
    floats twos = shifted - ROUNDER;
    floats r = x - twos * 0.693145751953125F - twos * 1.42860677e-6F;
    floats series = splat_floats(terms[0]);
    UNROLL for (size_t i = 1; i < COUNT_OF(terms); i++) {
        series = fma_floats(series, r, splat_floats(terms[i]));
    }
    return add_shifted_bits(series, shifted, 23);
}

/* The margin is twice the errors of the estimate, of expf and of the scaling together. It also
 * rules out terms of 2^18 or more, so the total is exact. */
static float rounded_sum(const float *block, float top, float least, float scale) {
    floats total = splat_floats(0), worst = splat_floats(0);
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats x = max_floats(load_at(block, DTYPE_F32, i) - top, splat_floats(least));
        floats term = estimate_exp(x) * scale;
        floats whole = term + ROUNDER - ROUNDER;
        floats off = (floats)((float_words)(term - whole) & 0x7FFFFFFF);
        worst = max_floats(worst, off + term * 0x1p-19F);
        total += whole;
    }
    return at_least(worst, splat_floats(0.5F))
               ? INFINITY
               : (float)lane_sum(add_widened(splat_doubles(0), total));
}
