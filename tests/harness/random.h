/* Seeded numbers and rows for the harnesses. */
#ifndef HARNESS_RANDOM_H
#define HARNESS_RANDOM_H

#include "lib/base.h"
#include "lib/rules.h"

#include <float.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

/* Else most of the time goes to handing pages back to the kernel and faulting them in again. */
static inline void keep_freed_memory(void) {
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, 1 << 28);
    mallopt(M_MMAP_THRESHOLD, 1 << 24);
#endif
}

struct random {
    uint64_t key, count;
};

static inline uint64_t random_bits(struct random *random) {
    return draw_split(random->key, random->count++);
}

static inline uint32_t random_below(struct random *random, uint32_t bound) {
    return (uint32_t)(random_bits(random) % bound);
}

static inline bool one_in(struct random *random, uint32_t odds) {
    return random_below(random, odds) == 0;
}

static inline double random_unit(struct random *random) {
    return draw_unit(random_bits(random));
}

static inline double random_normal(struct random *random) {
    double radius = sqrt(-2 * log(random_unit(random)));
    return radius * cos(2 * M_PI * random_unit(random));
}

#define RANDOM_OF(random, array) ((array)[random_below(random, COUNT_OF(array))])

/* At and around a multiple of a vector, a block, a vector of blocks or a block of blocks. */
static inline uint32_t random_length(struct random *random, uint32_t longest) {
    static const uint32_t units[] = {1, 1, 4, 8, 16, 16, 64, 64, 64, 256};
    static const uint32_t large_units[] = {512, 1024, 4096};
    uint32_t unit = one_in(random, 15) ? RANDOM_OF(random, large_units) : RANDOM_OF(random, units);
    uint32_t length = unit * (1 + random_below(random, 4));
    length += random_below(random, 3) - 1;
    if (one_in(random, 2000))
        length = longest - random_below(random, longest / 2);
    return length < 1 ? 1 : length > longest ? longest : length;
}

enum { ROW_SHAPES = 10 };

static inline double shaped_logit(struct random *random, uint32_t shape, uint32_t token) {
    static const double extremes[] = {0,  -0.0, 1e-45, -1e-45, 1e-38,   1,       -1,
                                      88, -745, 1e30,  -1e30,  FLT_MAX, -FLT_MAX};
    switch (shape) {
    case 0:
        return 0;
    case 1:
        return token / 64.0;
    case 2:
        return -log(token + 1.0);
    case 3:
        return (double)random_below(random, 4) - 2;
    case 4:
        return RANDOM_OF(random, extremes);
    case 5:
        return round(8 * random_normal(random)) / 4;
    case 6:
        return random_normal(random);
    default: /* a model's: a bulk, and a few far above it */
        return one_in(random, 50) ? 12 * random_unit(random) : 2 * random_normal(random);
    }
}

/* Rounds towards zero, and keeps a finite number finite. */
static inline uint16_t f16_near(float value) {
    uint16_t sign = (uint16_t)(float_bits(value) >> 16 & 0x8000);
    if (!isfinite(value))
        return sign | (isnan(value) ? 0x7E00 : 0x7C00);
    return sign | (uint16_t)(float_bits(fminf(fabsf(value), 65504) * 0x1p-112F) >> 13);
}

static inline void store_logit(void *logits, enum dtype dtype, uint32_t token, float logit) {
    if (dtype == DTYPE_F32)
        ((float *)logits)[token] = logit;
    else
        ((uint16_t *)logits)[token] =
            dtype == DTYPE_F16 ? f16_near(logit) : (uint16_t)(float_bits(logit) >> 16);
}

/* Ties, -inf, and huge and tiny logits all come often. */
static inline void random_logits(struct random *random, void *logits, enum dtype dtype,
                                 uint32_t size) {
    static const double scales[] = {1, 1, 1, 1, 1, 1, 1, 0.1, 5, 40, 1e-7, 1e-40, 1e30};
    static const double shifts[] = {0, 0, 0, 0, 20, -100, 1e6};
    static const double masked_shares[] = {0, 0, 0, 0, 0.05, 0.5, 0.97};
    uint32_t shape = random_below(random, ROW_SHAPES);
    double scale = RANDOM_OF(random, scales), shift = RANDOM_OF(random, shifts);
    double masked = RANDOM_OF(random, masked_shares);
    for (uint32_t token = 0; token < size; token++) {
        double logit = shaped_logit(random, shape, token) * scale;
        logit = fmax(fmin(shift == 0 ? logit : logit + shift, FLT_MAX), -FLT_MAX);
        store_logit(logits, dtype, token, random_unit(random) < masked ? -INFINITY : (float)logit);
    }
}

#endif
