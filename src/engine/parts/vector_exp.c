#include "engine/parts/vector_exp.h"

#include "base/dtype.h"

#define LOG2_E 1.44269504088896341F
#define UNDERFLOW (-104.0F) /* its exponential rounds to 0 */

enum { BATCH = 64 };

/* Of (exp(r) - 1 - r) / r^2. */
static const float series[] = {0x1p-1F,        0x1.555556p-3F,  0x1.5554f4p-5F,
                               0x1.11114cp-7F, 0x1.6d2d92p-10F, 0x1.a057b4p-13F};

/* fmaf would be a call. This rounds twice, which changes neither function at any float. */
static inline float fused(float a, float b, float c) {
    return (float)((double)a * b + c);
}

static inline float reduce(float x, int32_t twos) {
    return fused((float)twos, -1.42860676533018705e-6F, x - (float)twos * 0.693145751953125F);
}

/* In two steps, so that the result may be subnormal. */
static inline float scale(float value, int32_t twos) {
    int32_t half = twos / 2;
    return value * float_from_bits((uint32_t)(127 + half) << 23) *
           float_from_bits((uint32_t)(127 + twos - half) << 23);
}

static void sleef_batch(float values[BATCH]) {
    for (int i = 0; i < BATCH; i++) {
        int32_t twos = (int32_t)(values[i] * LOG2_E + 0x1.8p23F - 0x1.8p23F);
        float r = reduce(values[i], twos);
        float tail = fused(fused(fused(series[5], r, series[4]), r, series[3]), r, series[2]);
        tail = fused(fused(tail, r, series[1]), r, series[0]);
        values[i] = scale(1 + fused(r * r, tail, r), twos);
    }
}

static void highway_batch(float values[BATCH]) {
    for (int i = 0; i < BATCH; i++) {
        int32_t twos = (int32_t)fused(values[i], LOG2_E, -0.5F);
        float r = reduce(values[i], twos);
        float square = r * r;
        float low = fused(square, fused(series[3], r, series[2]), fused(series[1], r, series[0]));
        float tail = fused(square * square, fused(series[5], r, series[4]), low);
        values[i] = scale(1 + fused(square, tail, r), twos);
    }
}

/* Loops of a fixed length and with no branch are the ones that compilers vectorize. */
static void in_batches(float *values, uint32_t count, void (*exponentiate)(float[BATCH])) {
    for (uint32_t done = 0; done < count; done += BATCH) {
        float batch[BATCH] = {0};
        uint32_t size = count - done < BATCH ? count - done : BATCH;
        for (uint32_t i = 0; i < size; i++)
            batch[i] = values[done + i] > UNDERFLOW ? values[done + i] : UNDERFLOW;
        exponentiate(batch);
        memcpy(values + done, batch, size * sizeof *values);
    }
}

void sleef_exp(float *values, uint32_t count) {
    in_batches(values, count, sleef_batch);
}

void highway_exp(float *values, uint32_t count) {
    in_batches(values, count, highway_batch);
}
