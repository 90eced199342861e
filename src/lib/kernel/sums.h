/* The second half of loops.h: the loops that add up weights, of one row or of two. */

/* Sums in double. */

#ifndef exp2_doubles
typedef uint64_t double_words __attribute__((vector_size(sizeof(doubles))));

/* 2^y for y from -800 to 0, within a relative 1e-14, by range reduction and a polynomial. */
static inline doubles exp2_doubles(doubles y) {
    /* A Chebyshev fit of (2^r - 1) / r for |r| <= 1/2. The result is within 6e-16 of 2^r. */
    static const double terms[] = {0x1.e5e9f548e5725p-28,
                                   0x1.b6571de2f2351p-24,
                                   0x1.62bfe46117445p-20,
                                   0x1.ffcb76789860fp-17,
                                   0x1.4309130378460p-13,
                                   0x1.5d87fe908f88ap-10,
                                   0x1.3b2ab6fba385fp-7,
                                   0x1.c6b08d7044119p-5,
                                   0x1.ebfbdff82c590p-3,
                                   0x1.62e42fefa39f7p-1,
                                   1};
    /* Adding this leaves the nearest whole number in the low bits. */
    const doubles rounder = splat_doubles(0x1.8p52);
    doubles whole = y + rounder;
    doubles r = y - (whole - rounder);
    doubles power = splat_doubles(terms[0]);
    UNROLL for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fma_doubles(power, r, splat_doubles(terms[i]));
    }
    return (doubles)((double_words)power + ((double_words)whole << 52));
}
#endif

enum sums { WEIGHT, MOMENTS, SPREAD };

struct accumulator {
    doubles top, log2_scale;
    doubles weight, moment, square;
    struct sum weights, moments, squares;
    int terms; /* added to each lane of the three vectors since they were flushed */
};

INLINE doubles weight_of(doubles logit_minus_max, doubles log2_scale) {
    return exp2_doubles(max_doubles(logit_minus_max * log2_scale, splat_doubles(-800)));
}

INLINE double lane_sum(doubles vector) {
    double lanes[DOUBLE_LANES];
    memcpy(lanes, &vector, sizeof lanes);
    double total = 0;
    UNROLL for (int i = 0; i < DOUBLE_LANES; i++) {
        total += lanes[i];
    }
    return total;
}

/* Moves a vector's lanes into a compensated sum. */
INLINE void flush_lanes(struct sum *sum, doubles *vector) {
    sum_add(sum, lane_sum(*vector));
    *vector = splat_doubles(0);
}

INLINE void flush_sums(struct accumulator *accumulator, enum sums sums) {
    flush_lanes(&accumulator->weights, &accumulator->weight);
    if (sums != WEIGHT) {
        flush_lanes(&accumulator->moments, &accumulator->moment);
        flush_lanes(&accumulator->squares, &accumulator->square);
    }
    accumulator->terms = 0;
}

INLINE void add_lanes(struct accumulator *accumulator, enum sums sums, const float *logits,
                      bool whole, uint64_t bits) {
    UNROLL_SOME for (int i = 0; i < BLOCK; i += DOUBLE_LANES) {
        doubles logit_minus_max = widen(logits + i) - accumulator->top;
        if (!whole)
            logit_minus_max = or_zero(logit_minus_max, (unsigned)(bits >> i));
        doubles weight =
            sums == SPREAD ? splat_doubles(1) : weight_of(logit_minus_max, accumulator->log2_scale);
        if (!whole)
            weight = or_zero(weight, (unsigned)(bits >> i));
        accumulator->weight += weight;
        if (sums != WEIGHT) {
            doubles moment = weight * logit_minus_max;
            accumulator->moment += moment;
            accumulator->square = fma_doubles(moment, logit_minus_max, accumulator->square);
        }
    }
}

INLINE void add_block(struct accumulator *accumulator, enum sums sums, const float *logits,
                      uint64_t bits) {
    if (bits == UINT64_MAX)
        add_lanes(accumulator, sums, logits, true, bits);
    else
        add_lanes(accumulator, sums, logits, false, bits);
    accumulator->terms += BLOCK / DOUBLE_LANES;
    if (accumulator->terms >= 64)
        flush_sums(accumulator, sums);
}

/* Tokens from sparse blocks are packed together, and summed once they fill a block. */
INLINE struct mass precise_sums(const struct selection *selection, struct scale scale,
                                enum sums sums) {
    enum { SPARSE_MAX = BLOCK / 4 };
    struct accumulator accumulator = {.top = splat_doubles(scale.top),
                                      .log2_scale =
                                          splat_doubles(scale.inverse_temperature * M_LOG2E)};
    _Alignas(64) float packed[BLOCK + SPARSE_MAX] = {0};
    int packed_count = 0;
    struct block_cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    for (uint32_t n = 0; n < selection->count; n++) {
        uint64_t bits = cursor_seek(&cursor, selection->list[n]);
        if (__builtin_popcountll(bits) > SPARSE_MAX) {
            add_block(&accumulator, sums, cursor.logits, bits);
            continue;
        }
        for (; bits; bits &= bits - 1)
            packed[packed_count++] = cursor.logits[__builtin_ctzll(bits)];
        if (packed_count >= BLOCK) {
            add_block(&accumulator, sums, packed, UINT64_MAX);
            memcpy(packed, packed + BLOCK, SPARSE_MAX * sizeof *packed);
            packed_count -= BLOCK;
        }
    }
    if (packed_count)
        add_block(&accumulator, sums, packed, (UINT64_C(1) << packed_count) - 1);
    flush_sums(&accumulator, sums);
    return (struct mass){sum_value(accumulator.weights), sum_value(accumulator.moments),
                         sum_value(accumulator.squares)};
}

static double weigh(const struct selection *selection, struct scale scale) {
    return precise_sums(selection, scale, WEIGHT).weight;
}

static struct mass sum_moments(const struct selection *selection, struct scale scale) {
    return precise_sums(selection, scale, MOMENTS);
}

static struct mass spread(const struct selection *selection, struct scale scale) {
    return precise_sums(selection, scale, SPREAD);
}

static void store_weights(const float *logits, uint32_t total, struct scale scale, double *result) {
    doubles top = splat_doubles(scale.top);
    doubles log2_scale = splat_doubles(scale.inverse_temperature * M_LOG2E);
    for (size_t i = 0; i < total; i += DOUBLE_LANES) {
        doubles weight = weight_of(widen(logits + i) - top, log2_scale);
        memcpy(result + i, &weight, sizeof weight);
    }
}

/* Approximate sums of weights, and bounds on scores, in float. */

/* 2^(logit_minus_max * log2_scale). The nearest whole number goes into the exponent, and the rest,
 * r, into a Chebyshev fit of 2^r for |r| <= 1/2 that is within 4e-6. */
INLINE floats polynomial_weight(floats logit_minus_max, floats log2_scale) {
    static const float terms[] = {0x1.3cbf6p-7F, 0x1.ca1ce2p-5F, 0x1.ebfa4cp-3F, 0x1.62e0c2p-1F, 1};
    const floats rounder = splat_floats(0x1.8p23F);
    floats whole = fma_floats(logit_minus_max, log2_scale, rounder);
    floats r = fma_floats(logit_minus_max, log2_scale, rounder - whole);
    floats power = splat_floats(terms[0]);
    UNROLL for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fma_floats(power, r, splat_floats(terms[i]));
    }
    return add_shifted_bits(power, whole, 23);
}

/* Schraudolph's exponential: y in fixed point, with its bits read as a float, is a piecewise linear
 * approximation of 2^y. The sum of those for y and y + 1/2 is from 2.474 to 2.528 times 2^y. */
#define LINEAR_GAIN 2.501

INLINE floats linear_weight(floats logit_minus_max, floats log2_scale) {
    /* 127 is the exponent's bias, and adding 512 leaves 14 bits after the binary point. */
    floats fixed = fma_floats(logit_minus_max, log2_scale, splat_floats(512 + 127));
    return add_shifted_bits(splat_floats(0), fixed, 9) +
           add_shifted_bits(splat_floats(float_from_bits(1 << 22)), fixed, 9);
}

INLINE doubles add_widened(doubles sum, floats vector) {
    float lanes[LANES];
    memcpy(lanes, &vector, sizeof lanes);
    UNROLL for (int i = 0; i < LANES; i += DOUBLE_LANES) {
        sum += widen(lanes + i);
    }
    return sum;
}

struct approximation {
    floats top, log2_scale, lowest;
    floats weight, moment;
};

enum method { LINEAR_WEIGHT, POLYNOMIAL_WEIGHT, POLYNOMIAL_MOMENT };
enum filter { TAKE_ALL, TAKE_FROM_LOW, TAKE_BITS };

INLINE void approximate_block(struct approximation *approximation, enum method method,
                              const float *logits, enum filter filter, float low, uint64_t bits) {
    /* Two sums for the block, so that additions seldom wait for each other. Adding to -0 is free.
     */
    floats weights[2] = {splat_floats(-0.0F), splat_floats(-0.0F)}, moments = splat_floats(0);
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats values;
        memcpy(&values, logits + i, sizeof values);
        if (filter == TAKE_FROM_LOW)
            values = drop_below(values, splat_floats(low));
        if (filter == TAKE_BITS)
            values = or_minus_inf(values, (unsigned)(bits >> i));
        floats logit_minus_max = max_floats(values - approximation->top, approximation->lowest);
        floats weight = method == LINEAR_WEIGHT
                            ? linear_weight(logit_minus_max, approximation->log2_scale)
                            : polynomial_weight(logit_minus_max, approximation->log2_scale);
        weights[i / LANES % 2] += weight;
        if (method == POLYNOMIAL_MOMENT)
            moments = fma_floats(weight, logit_minus_max, moments);
    }
    approximation->weight += weights[0] + weights[1];
    if (method == POLYNOMIAL_MOMENT)
        approximation->moment += moments;
}

INLINE struct mass approximate_sums(const struct selection *selection, struct scale scale,
                                    enum method method) {
    struct block_cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    struct approximation approximation = {
        .top = splat_floats((float)scale.top),
        .log2_scale = splat_floats((float)(scale.inverse_temperature * M_LOG2E)),
        .lowest = splat_floats((float)(-ESTIMATE_RANGE / scale.inverse_temperature))};
    doubles weights = splat_doubles(0), moments = splat_doubles(0);
    for (uint32_t first = 0; first < selection->count; first += LANES) {
        approximation.weight = approximation.moment = splat_floats(0);
        for (uint32_t n = first; n < first + LANES && n < selection->count; n++) {
            uint32_t block = selection->list[n];
            if (needs_bits(&cursor, block)) {
                uint64_t bits = cursor_seek(&cursor, block);
                approximate_block(&approximation, method, cursor.logits, TAKE_BITS, 0, bits);
                continue;
            }
            const float *logits = block_logits(&cursor.blocks, block, cursor.buffer);
            if (selection->span.last == RANK_LAST)
                approximate_block(&approximation, method, logits, TAKE_ALL, 0, 0);
            else
                approximate_block(&approximation, method, logits, TAKE_FROM_LOW,
                                  least_logit(cursor.last, block), 0);
        }
        weights = add_widened(weights, approximation.weight);
        if (method == POLYNOMIAL_MOMENT)
            moments = add_widened(moments, approximation.moment);
    }
    return (struct mass){.weight = lane_sum(weights), .moment = lane_sum(moments)};
}

static struct mass estimate(const struct selection *selection, struct scale scale, bool moment) {
    return moment ? approximate_sums(selection, scale, POLYNOMIAL_MOMENT)
                  : approximate_sums(selection, scale, POLYNOMIAL_WEIGHT);
}

static double estimate_linear(const struct selection *selection, struct scale scale) {
    return approximate_sums(selection, scale, LINEAR_WEIGHT).weight / LINEAR_GAIN;
}

/* A token's Gumbel noise is -ln of its arrival time. A block's first arrival is -ln(u) / 64 for a
 * uniform u, so it is at least (1 - u) / 64. A float's bits, read as an integer, are a lower bound
 * on its log2. The loops have a fixed length so that compilers vectorize them. */
static void score_bounds(const float *restrict maxima, uint32_t total, struct scale scale,
                         uint64_t key, float *restrict result) {
    for (size_t first = 0; first < (size_t)total * BLOCK; first += BLOCK) {
        int32_t uniforms[BLOCK]; /* 1 - u, in units of 2^-31, rounded down */
        for (int i = 0; i < BLOCK; i++)
            uniforms[i] = (int32_t)(~draw_mix(key += HASH_STEP) >> 33);
        for (int i = 0; i < BLOCK; i++) {
            int32_t log2_arrival = (int32_t)float_bits((float)uniforms[i]) - ((127 + 31 + 6) << 23);
            result[first + i] =
                (float)((maxima[first + i] - scale.top) * scale.inverse_temperature) -
                (float)log2_arrival * (float)(M_LN2 * 0x1p-23);
        }
    }
}

/* The loops over two rows at once. */

static uint32_t count_shared(const struct selection *pair) {
    struct block_cursor a, b;
    cursor_init(&a, pair[0].blocks, pair[0].span);
    cursor_init(&b, pair[1].blocks, pair[1].span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < pair->count; n++)
        total +=
            __builtin_popcountll(cursor_seek(&a, pair->list[n]) & cursor_seek(&b, pair->list[n]));
    return total;
}

/* A token's log2-weight on one side is (logit - top) * log2_scale. */
struct pair_scale {
    doubles tops[2], log2_scales[2];
};

INLINE struct pair_scale pair_begin(struct block_cursor *cursors, const struct selection *pair,
                                    const struct scale *scales) {
    struct pair_scale scale;
    for (int side = 0; side < 2; side++) {
        cursor_init(&cursors[side], pair[side].blocks, pair[side].span);
        scale.tops[side] = splat_doubles(scales[side].top);
        scale.log2_scales[side] = splat_doubles(scales[side].inverse_temperature * M_LOG2E);
    }
    return scale;
}

INLINE doubles log2_weights(const struct pair_scale *scale, int side, const float *logits) {
    return (widen(logits) - scale->tops[side]) * scale->log2_scales[side];
}

INLINE doubles weights_from(doubles log2_weight) {
    return exp2_doubles(max_doubles(log2_weight, splat_doubles(-800)));
}

/* Differences are of log2-weights. */
struct contrast_lanes {
    struct pair_scale scale;
    doubles weights[2], moment, most, most_negated;
};

struct contrast_sums {
    uint32_t count;
    struct sum weights[2], moment;
};

INLINE struct contrast_lanes contrast_begin(struct block_cursor *cursors,
                                            const struct selection *pair,
                                            const struct scale *scales) {
    return (struct contrast_lanes){.scale = pair_begin(cursors, pair, scales),
                                   .most = splat_doubles(-INFINITY),
                                   .most_negated = splat_doubles(-INFINITY)};
}

/* Without `weighs`, it finds only the least and the greatest difference. */
INLINE void contrast_block(struct contrast_lanes *lanes, const struct block_cursor *cursors,
                           bool weighs, bool whole, uint64_t bits) {
    UNROLL_SOME for (int i = 0; i < BLOCK; i += DOUBLE_LANES) {
        doubles first = log2_weights(&lanes->scale, 0, cursors[0].logits + i);
        doubles second = log2_weights(&lanes->scale, 1, cursors[1].logits + i);
        doubles difference = first - second;
        first = weights_from(first);
        second = weights_from(second);
        doubles high = difference, low = -difference;
        if (!whole) {
            doubles outside = or_zero(splat_doubles(-INFINITY), (unsigned)(~bits >> i));
            difference = or_zero(difference, (unsigned)(bits >> i));
            high = difference + outside;
            low = outside - difference;
            first = or_zero(first, (unsigned)(bits >> i));
            second = or_zero(second, (unsigned)(bits >> i));
        }
        if (weighs) {
            lanes->weights[0] += first;
            lanes->weights[1] += second;
            lanes->moment = fma_doubles(first, difference, lanes->moment);
        }
        lanes->most = max_doubles(lanes->most, high);
        lanes->most_negated = max_doubles(lanes->most_negated, low);
    }
}

INLINE void contrast_bits(struct contrast_lanes *lanes, const struct block_cursor *cursors,
                          uint64_t bits) {
    if (bits == UINT64_MAX)
        contrast_block(lanes, cursors, true, true, bits);
    else if (bits)
        contrast_block(lanes, cursors, true, false, bits);
}

/* KERNEL_ERROR allows each lane 64 terms between flushes. `n` is the block's place in the list. */
INLINE bool is_time_to_flush(uint32_t n, const struct selection *selection) {
    return (n + 1) % DOUBLE_LANES == 0 || n + 1 == selection->count;
}

INLINE void flush_contrast(struct contrast_sums *sums, struct contrast_lanes *lanes) {
    flush_lanes(&sums->weights[0], &lanes->weights[0]);
    flush_lanes(&sums->weights[1], &lanes->weights[1]);
    flush_lanes(&sums->moment, &lanes->moment);
}

INLINE double greatest_double_lane(doubles vector) {
    double lanes[DOUBLE_LANES];
    memcpy(lanes, &vector, sizeof lanes);
    for (int i = 1; i < DOUBLE_LANES; i++)
        lanes[0] = lanes[i] > lanes[0] ? lanes[i] : lanes[0];
    return lanes[0];
}

INLINE struct contrast contrast_end(const struct contrast_sums *sums,
                                    const struct contrast_lanes *lanes) {
    return (struct contrast){
        .count = sums->count,
        .weights = {sum_value(sums->weights[0]), sum_value(sums->weights[1])},
        .moment = sum_value(sums->moment) * M_LN2,
        .least = -greatest_double_lane(lanes->most_negated) * M_LN2,
        .most = greatest_double_lane(lanes->most) * M_LN2,
    };
}

INLINE uint64_t seek_both(struct block_cursor *cursors, uint32_t block) {
    return cursor_seek(&cursors[0], block) & cursor_seek(&cursors[1], block);
}

static struct contrast contrast(const struct selection *pair, const struct scale *scales) {
    struct block_cursor cursors[2];
    struct contrast_lanes lanes = contrast_begin(cursors, pair, scales);
    struct contrast_sums sums = {0};
    for (uint32_t n = 0; n < pair->count; n++) {
        uint64_t bits = seek_both(cursors, pair->list[n]);
        contrast_bits(&lanes, cursors, bits);
        sums.count += __builtin_popcountll(bits);
        if (is_time_to_flush(n, pair))
            flush_contrast(&sums, &lanes);
    }
    return contrast_end(&sums, &lanes);
}

static double variation(const struct selection *pair, const struct scale *scales,
                        const double *totals) {
    struct block_cursor cursors[2];
    struct pair_scale scale = pair_begin(cursors, pair, scales);
    const doubles inverses[] = {splat_doubles(1 / totals[0]), splat_doubles(1 / totals[1])};
    doubles lanes = splat_doubles(0);
    struct sum sum = {0};
    for (uint32_t n = 0; n < pair->count; n++) {
        uint64_t bits = seek_both(cursors, pair->list[n]);
        for (int i = 0; bits && i < BLOCK; i += DOUBLE_LANES) {
            doubles gap =
                weights_from(log2_weights(&scale, 0, cursors[0].logits + i)) * inverses[0] -
                weights_from(log2_weights(&scale, 1, cursors[1].logits + i)) * inverses[1];
            lanes += or_zero(max_doubles(gap, -gap), (unsigned)(bits >> i));
        }
        if (is_time_to_flush(n, pair))
            flush_lanes(&sum, &lanes);
    }
    return sum_value(sum);
}

/* The sums of struct contrast_tail. */
struct tail_lanes {
    floats weight, moment, curvature;
};

/* Differences below this need fewer terms of the series. */
#define SHORT_REACH 0.25F

/* exp(-d) - 1 + d, by its Taylor series. Within each reach, the terms left out are less than 2e-6
 * of it, and so are the roundings. */
INLINE floats curvature_of(floats d, bool is_short) {
    static const float terms[] = {-1 / 362880.F, 1 / 40320.F, -1 / 5040.F, 1 / 720.F,
                                  -1 / 120.F,    1 / 24.F,    -1 / 6.F,    1 / 2.F};
    size_t first = is_short ? 3 : 0;
    floats series = splat_floats(terms[first]);
    UNROLL for (size_t i = first + 1; i < sizeof terms / sizeof *terms; i++) {
        series = fma_floats(series, d, splat_floats(terms[i]));
    }
    return series * (d * d);
}

INLINE floats difference_at(const struct block_cursor *cursors, int i, float shift) {
    return load_at(cursors[0].logits, DTYPE_F32, i) - load_at(cursors[1].logits, DTYPE_F32, i) -
           splat_floats(shift);
}

INLINE void add_tail_block(struct tail_lanes *lanes, const struct block_cursor *cursors, float top,
                           float shift, bool is_short) {
    _Pragma("GCC unroll 2") for (int i = 0; i < BLOCK; i += LANES) {
        floats logit_minus_max = load_at(cursors[0].logits, DTYPE_F32, i) - splat_floats(top);
        floats weight = polynomial_weight(
            max_floats(logit_minus_max, splat_floats(-ESTIMATE_RANGE)), splat_floats(M_LOG2E));
        floats difference = difference_at(cursors, i, shift);
        lanes->weight += weight;
        lanes->moment = fma_floats(weight, difference, lanes->moment);
        lanes->curvature = fma_floats(weight, curvature_of(difference, is_short), lanes->curvature);
    }
}

INLINE void flush_tail(struct contrast_tail *tail, struct tail_lanes *lanes) {
    tail->weight += lane_sum(add_widened(splat_doubles(0), lanes->weight));
    tail->moment += lane_sum(add_widened(splat_doubles(0), lanes->moment));
    tail->curvature += lane_sum(add_widened(splat_doubles(0), lanes->curvature));
    *lanes = (struct tail_lanes){0};
}

/* In each lane, over a block: the extremes of the differences, and the first row's least logit. */
struct block_range {
    floats most, most_negated, lowest_negated;
};

/* Also points the cursors at the block. The extremes mean nothing if the first row has a -inf. */
INLINE struct block_range range_of(struct block_cursor *cursors, uint32_t block, float shift) {
    for (int side = 0; side < 2; side++)
        cursors[side].logits = block_logits(&cursors[side].blocks, block, cursors[side].buffer);
    const floats none = splat_floats(-INFINITY);
    struct block_range range = {none, none, none};
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats first = load_at(cursors[0].logits, DTYPE_F32, i);
        floats difference = first - load_at(cursors[1].logits, DTYPE_F32, i);
        range.most = max_floats(range.most, difference);
        range.most_negated = max_floats(range.most_negated, -difference);
        range.lowest_negated = max_floats(range.lowest_negated, -first);
    }
    range.most -= splat_floats(shift);
    range.most_negated += splat_floats(shift);
    return range;
}

static struct contrast split_contrast(const struct selection *pair, const struct scale *scales,
                                      float split, struct contrast_tail *tail) {
    struct block_cursor cursors[2];
    struct contrast_lanes lanes = contrast_begin(cursors, pair, scales);
    struct contrast_sums sums = {0};
    struct tail_lanes tail_lanes = {0};
    double exact_shift = scales[0].top - scales[1].top;
    double margin = 2 * tail_difference_error(exact_shift, TAIL_REACH);
    const float top = (float)scales[0].top, shift = (float)exact_shift;
    /* A difference in float that is between these is neither the least nor the greatest. */
    float low = INFINITY, high = -INFINITY;
    *tail = (struct contrast_tail){0};
    for (uint32_t n = 0; n < pair->count; n++) {
        uint32_t block = pair->list[n];
        struct block_range range = range_of(cursors, block, shift);
        floats size = max_floats(range.most, range.most_negated);
        bool is_low = at_least(range.lowest_negated, splat_floats(-TAIL_LEAST_LOGIT));
        bool in_tail =
            !is_low && !at_least(size, splat_floats(TAIL_REACH)) &&
            pair->blocks->maxima[block] < split &&
            (block_live(pair[0].blocks, block) & block_live(pair[1].blocks, block)) == UINT64_MAX;
        uint64_t bits = in_tail ? UINT64_MAX : seek_both(cursors, block);
        sums.count += __builtin_popcountll(bits);
        if (!in_tail) {
            tail->has_low_logit |=
                is_low && bits & ~bits_at_least(cursors[0].logits, TAIL_LEAST_LOGIT);
            contrast_bits(&lanes, cursors, bits);
            flush_contrast(&sums, &lanes);
        } else if (at_least(size, splat_floats(SHORT_REACH))) {
            add_tail_block(&tail_lanes, cursors, top, shift, false);
        } else {
            add_tail_block(&tail_lanes, cursors, top, shift, true);
        }
        if (at_least(range.most, splat_floats(high)) ||
            at_least(range.most_negated, splat_floats(-low))) {
            if (in_tail)
                contrast_block(&lanes, cursors, false, true, bits);
            high = (float)(greatest_double_lane(lanes.most) * M_LN2 - margin);
            low = (float)(-greatest_double_lane(lanes.most_negated) * M_LN2 + margin);
        }
        /* ESTIMATE_ERROR allows each lane 64 terms. */
        if ((n + 1) % LANES == 0 || n + 1 == pair->count)
            flush_tail(tail, &tail_lanes);
    }
    return contrast_end(&sums, &lanes);
}
