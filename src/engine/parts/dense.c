#include "engine/parts/dense.h"

#include <math.h>

typedef float floats __attribute__((vector_size(16)));
typedef int32_t flags __attribute__((vector_size(16)));
typedef uint32_t words __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));

enum { LANES = 4, STRIDE = 4 * LANES, SUM_BLOCK = 32 };

static inline floats load(const float *values) {
    floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

static inline bool any(flags set) {
    return ((halves)set)[0] | ((halves)set)[1];
}

void dense_list(const float *logits, uint32_t count, struct candidate *items) {
    for (uint32_t i = 0; i < count; i++)
        items[i] = (struct candidate){(int32_t)i, logits[i]};
}

void dense_fill(float *logits, uint32_t count, float value) {
    floats vector = {value, value, value, value};
    uint32_t i = 0;
    for (; i + LANES <= count; i += LANES)
        memcpy(logits + i, &vector, sizeof vector);
    for (; i < count; i++)
        logits[i] = value;
}

void dense_multiply(float *values, uint32_t count, float factor) {
    uint32_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats vector = load(values + i) * factor;
        memcpy(values + i, &vector, sizeof vector);
    }
    for (; i < count; i++)
        values[i] *= factor;
}

void dense_divide(const float *logits, uint32_t count, float divisor, float *quotients) {
    uint32_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats vector = load(logits + i) / divisor;
        memcpy(quotients + i, &vector, sizeof vector);
    }
    for (; i < count; i++)
        quotients[i] = logits[i] / divisor;
}

/* Skips whole strides that have no logit above `bar`. */
static inline uint32_t skip_strides(const float *logits, uint32_t token, uint32_t count,
                                    float bar) {
    for (; token + STRIDE <= count; token += STRIDE) {
        const float *at = logits + token;
        if (any((load(at) > bar) | (load(at + LANES) > bar) | (load(at + 2 * LANES) > bar) |
                (load(at + 3 * LANES) > bar)))
            break;
    }
    return token;
}

uint32_t dense_next_above(const float *logits, uint32_t token, uint32_t count, float bar) {
    token = skip_strides(logits, token, count, bar);
    while (token < count && logits[token] <= bar)
        token++;
    return token;
}

/* While a float sum stays between two powers of two, adding a term adds the nearest whole number
 * of the sum's last place. So the order of the terms does not matter there, and an estimate of a
 * term serves as well as the term unless it lies near a half. */
struct binade {
    float ceiling;
    float unit;  /* the last place; 0 if the sum is too small for estimates */
    float scale; /* from an exponential to units */
    float least; /* terms whose exponent is below this change nothing */
    float bar;   /* and so do logits up to this */
};

static struct binade binade_of(float sum, float top, float divisor) {
    struct binade binade = {.ceiling = 0x1p-100F, .least = -104};
    if (sum >= binade.ceiling) {
        binade.ceiling = 2 * float_from_bits(float_bits(sum) & 0x7F800000);
        binade.unit = binade.ceiling * 0x1p-24F;
        binade.scale = 1 / (binade.unit * divisor);
        binade.least = logf(0.49F / binade.scale);
    }
    binade.bar = nextafterf(top + binade.least, -INFINITY);
    return binade;
}

/* Adding this rounds a float below 2^22 to a whole number, and leaves that in the low bits. */
#define ROUNDER 0x1.8p23F

/* For -87 < x <= 0, within a relative 2^-21: 1.7e-7 from the series, the rest from rounding. */
static inline floats estimate_exp(floats x) {
    floats shifted = x * 1.44269504F + ROUNDER;
    floats twos = shifted - ROUNDER;
    floats r = x - twos * 0.693145751953125F - twos * 1.42860677e-6F;
    floats series = r * (1.0F / 720) + 1.0F / 120;
    series = ((((series * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1) * r + 1;
    return (floats)((words)series + ((words)shifted << 23));
}

/* What a block adds, or infinity if a term is too near a half to tell. The margin is twice the
 * errors of the estimate, of expf and of the scaling together. It also rules out terms of 2^18
 * units or more, so the total is exact. */
static inline float block_total(const float *logits, float top, const struct binade *binade) {
    floats total = {0};
    flags unsure = {0};
    for (int i = 0; i < SUM_BLOCK; i += LANES) {
        floats x = load(logits + i) - top;
        flags counts = x >= binade->least;
        floats units = (floats)((flags)(estimate_exp(x) * binade->scale) & counts);
        floats whole = units + ROUNDER - ROUNDER;
        floats off = (floats)((words)(units - whole) & 0x7FFFFFFF);
        unsure |= off + units * 0x1p-19F >= 0.5F;
        total += whole;
    }
    return any(unsure) ? INFINITY : (total[0] + total[1] + total[2] + total[3]) * binade->unit;
}

struct running_sum dense_running_sum(const float *logits, uint32_t count, float top, float divisor,
                                     float limit) {
    float sum = 0;
    struct binade binade = binade_of(sum, top, divisor);
    for (uint32_t token = 0; (token = skip_strides(logits, token, count, binade.bar)) < count;) {
        uint32_t end = token + SUM_BLOCK;
        if (end <= count && binade.unit > 0) {
            float after = sum + block_total(logits + token, top, &binade);
            if (after < binade.ceiling && after <= limit) {
                sum = after;
                token = end;
                continue;
            }
        }
        for (; token < end && token < count; token++) {
            sum += logits[token] > binade.bar ? expf(logits[token] - top) / divisor : 0;
            if (sum > limit)
                return (struct running_sum){sum, token};
        }
        if (sum >= binade.ceiling)
            binade = binade_of(sum, top, divisor);
    }
    return (struct running_sum){sum, count};
}
