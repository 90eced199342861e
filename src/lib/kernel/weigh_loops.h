/* Sums of weights, in double. A part of loops.h. */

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

static struct mass moments(const struct selection *selection, struct scale scale) {
    return precise_sums(selection, scale, MOMENTS);
}

static struct mass spread(const struct selection *selection, struct scale scale) {
    return precise_sums(selection, scale, SPREAD);
}

static void weights(const float *logits, uint32_t total, struct scale scale, double *result) {
    doubles top = splat_doubles(scale.top);
    doubles log2_scale = splat_doubles(scale.inverse_temperature * M_LOG2E);
    for (size_t i = 0; i < total; i += DOUBLE_LANES) {
        doubles weight = weight_of(widen(logits + i) - top, log2_scale);
        memcpy(result + i, &weight, sizeof weight);
    }
}
