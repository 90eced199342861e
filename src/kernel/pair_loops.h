/* The loops over two rows at once. loops.h includes this, after its walks and sums. */

static uint32_t count_shared(const struct selection *pair) {
    struct walk a, b;
    walk_start(&a, pair[0].blocks, pair[0].span);
    walk_start(&b, pair[1].blocks, pair[1].span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < pair->count; n++)
        total += __builtin_popcountll(walk_to(&a, pair->list[n]) & walk_to(&b, pair->list[n]));
    return total;
}

/* Differences are of log2-weights. */
struct contrast_lanes {
    doubles tops[2], rates[2];
    doubles weights[2], moment, most, most_negated;
};

INLINE void contrast_block(struct contrast_lanes *lanes, const float *a, const float *b, bool whole,
                           uint64_t bits) {
    UNROLL_SOME for (int i = 0; i < BLOCK; i += WIDE) {
        doubles first = (widen(a + i) - lanes->tops[0]) * lanes->rates[0];
        doubles second = (widen(b + i) - lanes->tops[1]) * lanes->rates[1];
        doubles difference = first - second;
        first = two_to(larger_wide(first, splat_wide(-800)));
        second = two_to(larger_wide(second, splat_wide(-800)));
        doubles high = difference, low = -difference;
        if (!whole) {
            doubles outside = or_zero(splat_wide(-INFINITY), (unsigned)(~bits >> i));
            difference = or_zero(difference, (unsigned)(bits >> i));
            high = difference + outside;
            low = outside - difference;
            first = or_zero(first, (unsigned)(bits >> i));
            second = or_zero(second, (unsigned)(bits >> i));
        }
        lanes->weights[0] += first;
        lanes->weights[1] += second;
        lanes->moment = fused(first, difference, lanes->moment);
        lanes->most = larger_wide(lanes->most, high);
        lanes->most_negated = larger_wide(lanes->most_negated, low);
    }
}

INLINE double greatest_wide_lane(doubles vector) {
    double lanes[WIDE];
    memcpy(lanes, &vector, sizeof lanes);
    for (int i = 1; i < WIDE; i++)
        lanes[0] = fmax(lanes[0], lanes[i]);
    return lanes[0];
}

static struct contrast contrast(const struct selection *pair, const struct scale *scales) {
    struct walk a, b;
    walk_start(&a, pair[0].blocks, pair[0].span);
    walk_start(&b, pair[1].blocks, pair[1].span);
    const double rates[] = {scales[0].coldness * M_LOG2E, scales[1].coldness * M_LOG2E};
    struct contrast_lanes lanes = {.tops = {splat_wide(scales[0].top), splat_wide(scales[1].top)},
                                   .rates = {splat_wide(rates[0]), splat_wide(rates[1])},
                                   .most = splat_wide(-INFINITY),
                                   .most_negated = splat_wide(-INFINITY)};
    struct sum weights[2] = {0}, moment = {0};
    uint32_t total = 0;
    for (uint32_t n = 0; n < pair->count; n++) {
        uint64_t bits = walk_to(&a, pair->list[n]) & walk_to(&b, pair->list[n]);
        if (bits == UINT64_MAX)
            contrast_block(&lanes, a.logits, b.logits, true, bits);
        else if (bits)
            contrast_block(&lanes, a.logits, b.logits, false, bits);
        total += __builtin_popcountll(bits);
        /* No lane adds more than 64 terms in a chain. */
        if ((n + 1) % WIDE == 0 || n + 1 == pair->count) {
            empty_into(&weights[0], &lanes.weights[0]);
            empty_into(&weights[1], &lanes.weights[1]);
            empty_into(&moment, &lanes.moment);
        }
    }
    return (struct contrast){
        .count = total,
        .weights = {sum_value(weights[0]), sum_value(weights[1])},
        .moment = sum_value(moment) * M_LN2,
        .least = -greatest_wide_lane(lanes.most_negated) * M_LN2,
        .most = greatest_wide_lane(lanes.most) * M_LN2,
    };
}
