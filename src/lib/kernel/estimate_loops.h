/* Approximate sums of weights, and bounds on scores, in float. A part of loops.h. */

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
            if (needs_bits(&cursor, selection, block)) {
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
