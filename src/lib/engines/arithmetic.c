/* Other projects' generators and exponentials, bit for bit. */
#include "lib/engines/engines.h"

/* MT19937, the Mersenne Twister of Makoto Matsumoto and Takuji Nishimura. It matches the seeding
 * and the output of C++'s std::mt19937 and of PyTorch's CPU generator. */

enum { AHEAD = 397, BEHIND = MT19937_WORDS - AHEAD };

void mt19937_seed(struct mt19937 *twister, uint32_t seed) {
    for (uint32_t i = 0; i < MT19937_WORDS; i++) {
        twister->state[i] = seed;
        seed = 1812433253U * (seed ^ seed >> 30) + i + 1;
    }
    twister->used = MT19937_WORDS;
}

static inline uint32_t twist(uint32_t word, uint32_t next, uint32_t far) {
    return far ^ ((word & 0x80000000U) | (next & 0x7FFFFFFFU)) >> 1 ^ (-(next & 1) & 0x9908B0DFU);
}

/* The long loops run a multiple of four times, without which gcc -O2 does not vectorize them. */
static void mt19937_refill(struct mt19937 *twister) {
    uint32_t *word = twister->state;
    for (int i = 0; i < BEHIND / 4 * 4; i++)
        word[i] = twist(word[i], word[i + 1], word[i + AHEAD]);
    for (int i = BEHIND / 4 * 4; i < BEHIND; i++)
        word[i] = twist(word[i], word[i + 1], word[i + AHEAD]);
    for (int i = BEHIND; i < MT19937_WORDS - 1; i++)
        word[i] = twist(word[i], word[i + 1], word[i - BEHIND]);
    word[MT19937_WORDS - 1] = twist(word[MT19937_WORDS - 1], word[0], word[AHEAD - 1]);
}

void mt19937_skip(struct mt19937 *twister, uint64_t count) {
    for (count += twister->used; count > MT19937_WORDS; count -= MT19937_WORDS)
        mt19937_refill(twister);
    twister->used = (uint32_t)count;
}

uint32_t mt19937_next(struct mt19937 *twister) {
    mt19937_skip(twister, 1);
    uint32_t word = twister->state[twister->used - 1];
    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680U;
    word ^= word << 15 & 0xEFC60000U;
    return word ^ word >> 18;
}

/* exp(x) by Cody-Waite range reduction and a polynomial. It matches the rounding of two libraries:
 * SLEEF, which evaluates the polynomial by Horner's rule, and Google's Highway, which uses Estrin's
 * scheme. The constants are theirs. */

#define LOG2_E 1.44269504088896341F
#define EXP_UNDERFLOW (-104.0F) /* its exponential rounds to 0 */

enum { EXP_BATCH = 64 };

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
struct exp_batch {
    float x[EXP_BATCH], r[EXP_BATCH], tail[EXP_BATCH];
    int32_t exponent[EXP_BATCH];
};

/* ln 2 is in two parts. The first has so few bits that its product is exact. */
static void exp_reduce(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++) {
        float exponent = (float)batch->exponent[i];
        batch->r[i] =
            fused(exponent, -1.42860676533018705e-6F, batch->x[i] - exponent * 0.693145751953125F);
    }
}

/* Multiplies by the power of two in two steps, so that the result can be subnormal. */
static void exp_assemble(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++) {
        int32_t half = batch->exponent[i] / 2;
        batch->x[i] = (1 + fused(batch->r[i] * batch->r[i], batch->tail[i], batch->r[i])) *
                      float_from_bits((uint32_t)(127 + half) << 23) *
                      float_from_bits((uint32_t)(127 + batch->exponent[i] - half) << 23);
    }
}

static void by_horner(struct exp_batch *batch) {
    for (int i = 0; i < EXP_BATCH; i++) {
        batch->exponent[i] = (int32_t)(batch->x[i] * LOG2_E + 0x1.8p23F - 0x1.8p23F);
        batch->tail[i] = coefficients[5];
    }
    exp_reduce(batch);
    for (int power = 4; power >= 0; power--)
        for (int i = 0; i < EXP_BATCH; i++)
            batch->tail[i] = fused(batch->tail[i], batch->r[i], coefficients[power]);
}

static void by_estrin(struct exp_batch *batch) {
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

static void exp_in_batches(float *values, uint32_t count, void (*find_tail)(struct exp_batch *)) {
    for (uint32_t done = 0; done < count; done += EXP_BATCH) {
        struct exp_batch batch;
        memset(batch.x, 0, sizeof batch.x);
        size_t bytes = (count - done < EXP_BATCH ? count - done : EXP_BATCH) * sizeof *values;
        memcpy(batch.x, values + done, bytes);
        for (int i = 0; i < EXP_BATCH; i++)
            batch.x[i] = batch.x[i] > EXP_UNDERFLOW ? batch.x[i] : EXP_UNDERFLOW;
        find_tail(&batch);
        exp_assemble(&batch);
        memcpy(values + done, batch.x, bytes);
    }
}

void sleef_exp(float *values, uint32_t count) {
    exp_in_batches(values, count, by_horner);
}

void highway_exp(float *values, uint32_t count) {
    exp_in_batches(values, count, by_estrin);
}
