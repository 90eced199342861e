/* The loops over two rows at once. A part of loops.h. */
#include "kernel/contrast_tail.h"

static uint32_t count_shared(const struct selection *pair) {
    struct cursor a, b;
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

INLINE struct pair_scale pair_begin(struct cursor *cursors, const struct selection *pair,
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

INLINE struct contrast_lanes contrast_begin(struct cursor *cursors, const struct selection *pair,
                                            const struct scale *scales) {
    return (struct contrast_lanes){.scale = pair_begin(cursors, pair, scales),
                                   .most = splat_doubles(-INFINITY),
                                   .most_negated = splat_doubles(-INFINITY)};
}

/* Without `weighs`, it finds only the least and the greatest difference. */
INLINE void contrast_block(struct contrast_lanes *lanes, const struct cursor *cursors, bool weighs,
                           bool whole, uint64_t bits) {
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

INLINE void contrast_bits(struct contrast_lanes *lanes, const struct cursor *cursors,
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

INLINE uint64_t seek_both(struct cursor *cursors, uint32_t block) {
    return cursor_seek(&cursors[0], block) & cursor_seek(&cursors[1], block);
}

static struct contrast contrast(const struct selection *pair, const struct scale *scales) {
    struct cursor cursors[2];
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

static inline double variation(const struct selection *pair, const struct scale *scales,
                               const double *totals) {
    struct cursor cursors[2];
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

/* exp(-d) - 1 + d, by its Taylor series. For |d| <= TAIL_REACH the terms left out are less than
 * 2e-6 of it, and so are the roundings. */
INLINE floats curvature_of(floats d) {
    static const float terms[] = {-1 / 362880.F, 1 / 40320.F, -1 / 5040.F, 1 / 720.F,
                                  -1 / 120.F,    1 / 24.F,    -1 / 6.F,    1 / 2.F};
    floats series = splat_floats(terms[0]);
    UNROLL for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        series = fma_floats(series, d, splat_floats(terms[i]));
    }
    return series * (d * d);
}

INLINE void add_tail_block(struct tail_lanes *lanes, const float *logits, const floats *differences,
                           floats top) {
    UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
        floats logit_minus_max = load_at(logits, DTYPE_F32, (size_t)i * LANES) - top;
        floats weight = polynomial_weight(
            max_floats(logit_minus_max, splat_floats(-ESTIMATE_RANGE)), splat_floats(M_LOG2E));
        lanes->weight += weight;
        lanes->moment = fma_floats(weight, differences[i], lanes->moment);
        lanes->curvature = fma_floats(weight, curvature_of(differences[i]), lanes->curvature);
    }
}

INLINE void flush_tail(struct contrast_tail *tail, struct tail_lanes *lanes) {
    tail->weight += lane_sum(add_widened(splat_doubles(0), lanes->weight));
    tail->moment += lane_sum(add_widened(splat_doubles(0), lanes->moment));
    tail->curvature += lane_sum(add_widened(splat_doubles(0), lanes->curvature));
    *lanes = (struct tail_lanes){0};
}

static inline struct contrast split_contrast(const struct selection *pair,
                                             const struct scale *scales, float split,
                                             struct contrast_tail *tail) {
    struct cursor cursors[2];
    struct contrast_lanes lanes = contrast_begin(cursors, pair, scales);
    struct contrast_sums sums = {0};
    struct tail_lanes tail_lanes = {0};
    double shift = scales[0].top - scales[1].top, margin = tail_difference_error(shift, TAIL_REACH);
    /* A difference in float that is between these is neither the least nor the greatest. */
    float low = INFINITY, high = -INFINITY;
    *tail = (struct contrast_tail){0};
    for (uint32_t n = 0; n < pair->count; n++) {
        uint64_t bits = seek_both(cursors, pair->list[n]);
        floats differences[BLOCK / LANES], most = splat_floats(-INFINITY), most_negated = most;
        UNROLL for (int i = 0; i < BLOCK; i += LANES) {
            floats difference = load_at(cursors[0].logits, DTYPE_F32, i) -
                                load_at(cursors[1].logits, DTYPE_F32, i) -
                                splat_floats((float)shift);
            most = max_floats(most, difference);
            most_negated = max_floats(most_negated, -difference);
            differences[i / LANES] = difference;
        }
        bool in_tail = bits == UINT64_MAX && pair->blocks->maxima[pair->list[n]] < split &&
                       !at_least(max_floats(most, most_negated), splat_floats(TAIL_REACH));
        if (in_tail)
            add_tail_block(&tail_lanes, cursors[0].logits, differences,
                           splat_floats((float)scales[0].top));
        if (!in_tail || at_least(most, splat_floats(high)) ||
            at_least(most_negated, splat_floats(-low))) {
            if (in_tail) {
                contrast_block(&lanes, cursors, false, true, bits);
            } else {
                contrast_bits(&lanes, cursors, bits);
                flush_contrast(&sums, &lanes);
            }
            high = (float)(greatest_double_lane(lanes.most) * M_LN2 - 2 * margin);
            low = (float)(-greatest_double_lane(lanes.most_negated) * M_LN2 + 2 * margin);
        }
        sums.count += __builtin_popcountll(bits);
        /* ESTIMATE_ERROR allows each lane 64 terms. */
        if ((n + 1) % LANES == 0 || n + 1 == pair->count)
            flush_tail(tail, &tail_lanes);
    }
    return contrast_end(&sums, &lanes);
}
