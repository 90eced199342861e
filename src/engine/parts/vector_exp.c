/* exp(x) by Cody-Waite range reduction and a polynomial. It matches the rounding of two libraries:
 * SLEEF, which evaluates the polynomial by Horner's rule, and Google's Highway, which uses Estrin's
 * scheme. The constants are theirs. */
#include "engine/parts/vector_exp.h"

#include "base/dtype.h"

#define LOG2_E 1.44269504088896341F
#define UNDERFLOW (-104.0F) /* its exponential rounds to 0 */

enum { BATCH = 64 };

/* A polynomial fit of (exp(r) - 1 - r) / r^2, lowest power first. Both libraries use it. */
static const float coefficients[] = {0x1p-1F,        0x1.555556p-3F,  0x1.5554f4p-5F,
                                     0x1.11114cp-7F, 0x1.6d2d92p-10F, 0x1.a057b4p-13F};

/* Stands in for fmaf, which would be a call. It rounds twice, but that changes the result of
 * neither exponential for any float. */
static inline float fused(float a, float b, float c) {
    return (float)((double)a * b + c);
}

/* x = exponent * ln 2 + r, and exp(r) = 1 + r + r^2 * tail. Each step is a loop of its own, of
 * fixed length: compilers vectorize those, and the CPU need not wait on one long chain. */
struct batch {
    float x[BATCH], r[BATCH], tail[BATCH];
    int32_t exponent[BATCH];
};

/* ln 2 is in two parts. The first has so few bits that its product is exact. */
static void reduce(struct batch *batch) {
    for (int i = 0; i < BATCH; i++) {
        float exponent = (float)batch->exponent[i];
        batch->r[i] =
            fused(exponent, -1.42860676533018705e-6F, batch->x[i] - exponent * 0.693145751953125F);
    }
}

/* Multiplies by the power of two in two steps, so that the result can be subnormal. */
static void assemble(struct batch *batch) {
    for (int i = 0; i < BATCH; i++) {
        int32_t half = batch->exponent[i] / 2;
        batch->x[i] = (1 + fused(batch->r[i] * batch->r[i], batch->tail[i], batch->r[i])) *
                      float_from_bits((uint32_t)(127 + half) << 23) *
                      float_from_bits((uint32_t)(127 + batch->exponent[i] - half) << 23);
    }
}

static void by_horner(struct batch *batch) {
    for (int i = 0; i < BATCH; i++) {
        batch->exponent[i] = (int32_t)(batch->x[i] * LOG2_E + 0x1.8p23F - 0x1.8p23F);
        batch->tail[i] = coefficients[5];
    }
    reduce(batch);
    for (int power = 4; power >= 0; power--)
        for (int i = 0; i < BATCH; i++)
            batch->tail[i] = fused(batch->tail[i], batch->r[i], coefficients[power]);
}

static void by_estrin(struct batch *batch) {
    for (int i = 0; i < BATCH; i++)
        batch->exponent[i] = (int32_t)fused(batch->x[i], LOG2_E, -0.5F);
    reduce(batch);
    for (int i = 0; i < BATCH; i++) {
        float r = batch->r[i];
        float square = r * r;
        float low = fused(square, fused(coefficients[3], r, coefficients[2]),
                          fused(coefficients[1], r, coefficients[0]));
        batch->tail[i] = fused(square * square, fused(coefficients[5], r, coefficients[4]), low);
    }
}

static void exponentiate(float *values, uint32_t count, void (*find_tail)(struct batch *)) {
    for (uint32_t done = 0; done < count; done += BATCH) {
        struct batch batch;
        memset(batch.x, 0, sizeof batch.x);
        size_t bytes = (count - done < BATCH ? count - done : BATCH) * sizeof *values;
        memcpy(batch.x, values + done, bytes);
        for (int i = 0; i < BATCH; i++)
            batch.x[i] = batch.x[i] > UNDERFLOW ? batch.x[i] : UNDERFLOW;
        find_tail(&batch);
        assemble(&batch);
        memcpy(values + done, batch.x, bytes);
    }
}

void sleef_exp(float *values, uint32_t count) {
    exponentiate(values, count, by_horner);
}

void highway_exp(float *values, uint32_t count) {
    exponentiate(values, count, by_estrin);
}
