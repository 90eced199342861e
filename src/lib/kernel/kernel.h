/* The vector loops, behind one table for each instruction set. */
#ifndef LIB_KERNEL_KERNEL_H
#define LIB_KERNEL_KERNEL_H

#include "lib/base.h"

#include <float.h>
#include <math.h>

/* A token's rank as one integer: the higher logit has the smaller rank, and then the lower id. */

struct candidate {
    int32_t token;
    float logit;
};

typedef uint64_t rank_t;

/* After every finite logit, and before -inf. */
#define RANK_LAST UINT64_C(0xFF7FFFFFFFFFFFFF)

/* A sort key that falls as the logit rises. Neighbouring floats differ by 1, except that -0 gets
 * the key of 0, which leaves one key unused. */
static inline uint32_t logit_order(float logit) {
    uint32_t bits = float_bits(logit + 0.0F);
    return bits >> 31 ? bits : bits ^ 0x7FFFFFFF;
}

static inline float logit_from_order(uint32_t order) {
    return float_from_bits(order >> 31 ? order : order ^ 0x7FFFFFFF);
}

static inline rank_t rank_of(struct candidate candidate) {
    return (rank_t)logit_order(candidate.logit) << 32 | (uint32_t)candidate.token;
}

/* After every token with this logit. */
static inline rank_t rank_through(float logit) {
    return (rank_t)logit_order(logit) << 32 | UINT32_MAX;
}

static inline float rank_logit(rank_t rank) {
    return logit_from_order((uint32_t)(rank >> 32));
}

static inline struct candidate rank_candidate(rank_t rank) {
    return (struct candidate){(int32_t)(uint32_t)rank, rank_logit(rank)};
}

/* Tokens in a block. The draw is defined on blocks of this size, and a uint64_t masks one. */
#define BLOCK 64

#define STRIPES (2 * BLOCK)

/* Bounds the relative error of every kernel's sums of weights, with room to spare:
 * - a weight's exponent is rounded three times, which costs 4e-16 a nat, and the weighted mean
 *   of (top - logit) / temperature is at most ln 2^24 < 17 nats: 7e-15;
 * - the polynomials are good to 1e-14;
 * - no more than 64 terms are added plainly before a compensated sum takes over: 8e-15. */
#define KERNEL_ERROR 4e-14

/* Weights below this are raised to it, which keeps every product clear of subnormals. */
#define KERNEL_LEAST_WEIGHT 0x1p-800

/* The relative error of `estimate`, which works in float: 1.8e-7 for each nat below the top, 4e-6
 * for the polynomial, and 4e-6 for adding 64 terms. A token more than ESTIMATE_RANGE nats below the
 * top counts as just that far below, and so does a token of a listed block that is not selected. */
#define ESTIMATE_ERROR 2e-5
#define ESTIMATE_RANGE 60

/* The relative error of `estimate_linear`, whose exponential is piecewise linear. */
#define LINEAR_ERROR 0.011

enum block_flag {
    BLOCK_MASKED = 1, /* only the tokens in `live` count */
    BLOCK_COPIED = 2, /* its logits are in `copy`: it was changed, or is a short last block */
};

/* A read-only row, with copy-on-write changes and a mask for each block. */
struct blocks {
    const void *row;
    enum dtype dtype;
    float *copy;
    uint64_t *live;
    uint8_t *flags;
    float *maxima; /* of the tokens that count; padded with -inf to whole blocks */
};

/* The tokens that rank after `after` and at or before `last`. 0 is before all tokens. */
struct span {
    rank_t after, last;
};

/* The tokens of a span that lie in the listed blocks. The list is in rising order. */
struct selection {
    const struct blocks *blocks;
    const uint32_t *list;
    uint32_t count;
    struct span span;
};

/* A logit's weight is exp((logit - top) * inverse_temperature). */
struct scale {
    double top, inverse_temperature;
};

struct mass {
    double weight; /* the sum of the weights */
    double moment; /* the sum of weight * (logit - top) */
    double square; /* the sum of weight * (logit - top)^2 */
};

/* Sums over the tokens that two selections share. A token's difference is its log-weight in the
 * first minus its log-weight in the second. */
struct contrast {
    uint32_t count;
    double weights[2];
    double moment;      /* the sum of the first weight * difference */
    double least, most; /* of the differences */
};

/* The part of a contrast that may be summed in float: blocks of little weight, in which the two
 * rows are close. */

/* A block is in the tail only if all its differences are smaller than this, in nats, and the
 * first row's logits are above this. Both selections must span their whole rows. */
#define TAIL_REACH 1
#define TAIL_LEAST_LOGIT (-1000)

/* For tokens of first weight w and difference d. The second weight is w exp(-d), so its sum is
 * weight - moment + curvature. In this form, errors shrink as the rows come closer. */
struct contrast_tail {
    double weight;      /* the sum of w */
    double moment;      /* the sum of w d */
    double curvature;   /* the sum of w (exp(-d) - 1 + d) */
    bool has_low_logit; /* a shared token is below TAIL_LEAST_LOGIT in the first row */
};

/* The relative error of each term and its addition: ESTIMATE_ERROR, and that of the series. */
#define TAIL_ERROR 2.5e-5

/* The absolute error of a difference of at most `size`, where the tops are `shift` apart. There are
 * three roundings to float: of a - b, of the shift, and of their difference. */
static inline double tail_difference_error(double shift, double size) {
    return 1.5 * FLT_EPSILON * (fabs(shift) + size);
}

/* Two vector libraries share a reduction and a polynomial, and evaluate it in different orders. */
enum exp_library { EXP_OF_SLEEF, EXP_OF_HIGHWAY };

struct kernel {
    const char *name;

    /* Whether the compiler fused multiplies and adds by itself. Under -ffp-contract=fast clang does
     * so whatever a pragma says, and defines no macro that could stop the build. */
    bool (*was_contracted)(void);

    /* The greatest value of each of `count` whole blocks. False if there is a NaN. */
    bool (*scan)(const void *values, enum dtype dtype, uint32_t count, float *maxima);

    /* The same of the values that `live` has a bit for. False if any value is NaN or +inf. */
    bool (*scan_live)(const void *values, enum dtype dtype, uint32_t count, const uint64_t *live,
                      float *maxima);

    /* For each index modulo STRIPES, the greatest value in `count` whole blocks. */
    void (*stripes)(const float *values, uint32_t count, float *maxima);

    /* Both read `count` whole blocks: the first ones, or those in `list` if it is not NULL.
     * `count_at_least` counts the values that are at least `low`. `find` writes the indexes of
     * those that are also below `high`, and returns their number. Here and in `gather`, the output
     * arrays need room for all the values and one more block. */
    uint32_t (*count_at_least)(const float *values, uint32_t count, float low);
    uint32_t (*find)(const float *values, const uint32_t *list, uint32_t count, float low,
                     float high, uint32_t *places);

    /* Computes the maxima of the listed blocks again, after a change. */
    void (*rescan)(const struct blocks *blocks, const uint32_t *list, uint32_t count);

    /* A bit for each token of the block that is in the span. */
    uint64_t (*members)(const struct blocks *blocks, uint32_t block, struct span span);

    /* Both return the number of selected tokens, and `gather` writes them in order of id. */
    uint32_t (*count)(const struct selection *selection);
    uint32_t (*gather)(const struct selection *selection, int32_t *tokens, float *logits);

    /* Sums within KERNEL_ERROR. `weigh` gives only the weight; `spread` takes every weight as 1. */
    double (*weigh)(const struct selection *selection, struct scale scale);
    struct mass (*moments)(const struct selection *selection, struct scale scale);
    struct mass (*spread)(const struct selection *selection, struct scale scale);

    /* Approximate sums. `estimate` gives the weight, and the moment if asked, at a quarter of the
     * cost of `weigh`. `estimate_linear` gives the weight at an eighth. 1 / temperature must be
     * from 1e-6 to 1e6. */
    struct mass (*estimate)(const struct selection *selection, struct scale scale, bool moment);
    double (*estimate_linear)(const struct selection *selection, struct scale scale);

    /* Upper bounds for the Gumbel-max draw, apart from their rounding to float. For each maximum
     * in `count` whole blocks of them: its log-weight plus a bound on its block's noise under
     * `key`. */
    void (*score_bounds)(const float *maxima, uint32_t count, struct scale scale, uint64_t key,
                         float *score_bounds);

    /* Each logit's weight. Both arrays are padded to whole blocks. */
    void (*weights)(const float *logits, uint32_t count, struct scale scale, double *weights);

    /* Replaces each value by exp(value - top), bit for bit as the library has it on a CPU with FMA.
     * No value is above `top`. */
    void (*library_exp)(float *values, uint32_t count, float top, enum exp_library library);

    /* Over a block: the sum of the whole numbers nearest to expf(logit - top) * scale, or infinity
     * if one is too near a half to tell. An exponent of `least`, which is above -87, must give 0.
     */
    float (*rounded_sum)(const float *block, float top, float least, float scale);

    /* Each takes two selections from rows of one size, and reads the first one's blocks. */
    uint32_t (*count_shared)(const struct selection *pair);
    struct contrast (*contrast)(const struct selection *pair, const struct scale *scales);

    /* The sum of |p - q| over the shared tokens, where p and q are weights divided by `totals`. */
    double (*variation)(const struct selection *pair, const struct scale *scales,
                        const double *totals);

    /* `contrast` at temperature 1. Blocks whose maximum in the first row is below `split` may be
     * summed in `tail`, and then add only to the result's count, least and most. */
    struct contrast (*split_contrast)(const struct selection *pair, const struct scale *scales,
                                      float split, struct contrast_tail *tail);
};

/* The kernels that this CPU can run, slowest first; NULL past the last. */
const struct kernel *kernel_at(size_t index);

/* The kernel of that name, or for NULL the fastest. */
const struct kernel *kernel_named(const char *name, struct error *error);

extern const struct kernel kernel_portable, kernel_avx2, kernel_avx512, kernel_neon;

#endif
