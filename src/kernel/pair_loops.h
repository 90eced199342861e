/* The loops over two rows at once. A part of loops.h. */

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

/* Differences are of log2-weights. */
struct contrast_lanes {
    doubles tops[2], log2_scales[2];
    doubles weights[2], moment, most, most_negated;
};

INLINE void contrast_block(struct contrast_lanes *lanes, const float *a, const float *b, bool whole,
                           uint64_t bits) {
    UNROLL_SOME for (int i = 0; i < BLOCK; i += DOUBLE_LANES) {
        doubles first = (widen(a + i) - lanes->tops[0]) * lanes->log2_scales[0];
        doubles second = (widen(b + i) - lanes->tops[1]) * lanes->log2_scales[1];
        doubles difference = first - second;
        first = exp2_doubles(max_doubles(first, splat_doubles(-800)));
        second = exp2_doubles(max_doubles(second, splat_doubles(-800)));
        doubles high = difference, low = -difference;
        if (!whole) {
            doubles outside = or_zero(splat_doubles(-INFINITY), (unsigned)(~bits >> i));
            difference = or_zero(difference, (unsigned)(bits >> i));
            high = difference + outside;
            low = outside - difference;
            first = or_zero(first, (unsigned)(bits >> i));
            second = or_zero(second, (unsigned)(bits >> i));
        }
        lanes->weights[0] += first;
        lanes->weights[1] += second;
        lanes->moment = fma_doubles(first, difference, lanes->moment);
        lanes->most = max_doubles(lanes->most, high);
        lanes->most_negated = max_doubles(lanes->most_negated, low);
    }
}

INLINE double greatest_double_lane(doubles vector) {
    double lanes[DOUBLE_LANES];
    memcpy(lanes, &vector, sizeof lanes);
    for (int i = 1; i < DOUBLE_LANES; i++)
        lanes[0] = fmax(lanes[0], lanes[i]);
    return lanes[0];
}

static struct contrast contrast(const struct selection *pair, const struct scale *scales) {
    struct cursor a, b;
    cursor_init(&a, pair[0].blocks, pair[0].span);
    cursor_init(&b, pair[1].blocks, pair[1].span);
    const double log2_scales[] = {scales[0].inverse_temperature * M_LOG2E,
                                  scales[1].inverse_temperature * M_LOG2E};
    struct contrast_lanes lanes = {
        .tops = {splat_doubles(scales[0].top), splat_doubles(scales[1].top)},
        .log2_scales = {splat_doubles(log2_scales[0]), splat_doubles(log2_scales[1])},
        .most = splat_doubles(-INFINITY),
        .most_negated = splat_doubles(-INFINITY)};
    struct sum weights[2] = {0}, moment = {0};
    uint32_t total = 0;
    for (uint32_t n = 0; n < pair->count; n++) {
        uint64_t bits = cursor_seek(&a, pair->list[n]) & cursor_seek(&b, pair->list[n]);
        if (bits == UINT64_MAX)
            contrast_block(&lanes, a.logits, b.logits, true, bits);
        else if (bits)
            contrast_block(&lanes, a.logits, b.logits, false, bits);
        total += __builtin_popcountll(bits);
        /* KERNEL_ERROR allows each lane 64 terms between flushes. */
        if ((n + 1) % DOUBLE_LANES == 0 || n + 1 == pair->count) {
            flush_lanes(&weights[0], &lanes.weights[0]);
            flush_lanes(&weights[1], &lanes.weights[1]);
            flush_lanes(&moment, &lanes.moment);
        }
    }
    return (struct contrast){
        .count = total,
        .weights = {sum_value(weights[0]), sum_value(weights[1])},
        .moment = sum_value(moment) * M_LN2,
        .least = -greatest_double_lane(lanes.most_negated) * M_LN2,
        .most = greatest_double_lane(lanes.most) * M_LN2,
    };
}
