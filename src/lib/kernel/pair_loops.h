/* The loops over two rows at once. A part of loops.h. */
#include "lib/kernel/kernel.h"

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
