/* Sums of weights, in double. A part of loops.h. */

enum sums { WEIGHT, MOMENTS, SPREAD };

struct balance {
    doubles top, rate;
    doubles weight, moment, square;
    struct sum weights, moments, squares;
    int terms; /* in each lane of the three vectors */
};

INLINE doubles weight_of(doubles depth, doubles rate) {
    return two_to(larger_wide(depth * rate, splat_wide(-800)));
}

INLINE double lane_sum(doubles vector) {
    double lanes[WIDE];
    memcpy(lanes, &vector, sizeof lanes);
    double total = 0;
    UNROLL for (int i = 0; i < WIDE; i++) {
        total += lanes[i];
    }
    return total;
}

INLINE void empty_into(struct sum *sum, doubles *vector) {
    sum_add(sum, lane_sum(*vector));
    *vector = splat_wide(0);
}

INLINE void settle(struct balance *balance, enum sums sums) {
    empty_into(&balance->weights, &balance->weight);
    if (sums != WEIGHT) {
        empty_into(&balance->moments, &balance->moment);
        empty_into(&balance->squares, &balance->square);
    }
    balance->terms = 0;
}

INLINE void add_lanes(struct balance *balance, enum sums sums, const float *logits, bool whole,
                      uint64_t bits) {
    UNROLL_SOME for (int i = 0; i < BLOCK; i += WIDE) {
        doubles depth = widen(logits + i) - balance->top;
        if (!whole)
            depth = or_zero(depth, (unsigned)(bits >> i));
        doubles weight = sums == SPREAD ? splat_wide(1) : weight_of(depth, balance->rate);
        if (!whole)
            weight = or_zero(weight, (unsigned)(bits >> i));
        balance->weight += weight;
        if (sums != WEIGHT) {
            doubles moment = weight * depth;
            balance->moment += moment;
            balance->square = fused(moment, depth, balance->square);
        }
    }
}

INLINE void add_block(struct balance *balance, enum sums sums, const float *logits, uint64_t bits) {
    if (bits == UINT64_MAX)
        add_lanes(balance, sums, logits, true, bits);
    else
        add_lanes(balance, sums, logits, false, bits);
    balance->terms += BLOCK / WIDE;
    if (balance->terms >= 64)
        settle(balance, sums);
}

/* Blocks with few tokens in the span pool them, and the pool is weighed when it fills a block. */
INLINE struct mass weigh_as(const struct selection *selection, struct scale scale, enum sums sums) {
    enum { FEW = BLOCK / 4 };
    struct balance balance = {.top = splat_wide(scale.top),
                              .rate = splat_wide(scale.coldness * M_LOG2E)};
    _Alignas(64) float pool[BLOCK + FEW] = {0};
    int pooled = 0;
    struct walk walk;
    walk_start(&walk, selection->blocks, selection->span);
    for (uint32_t n = 0; n < selection->count; n++) {
        uint64_t bits = walk_to(&walk, selection->list[n]);
        if (__builtin_popcountll(bits) > FEW) {
            add_block(&balance, sums, walk.logits, bits);
            continue;
        }
        for (; bits; bits &= bits - 1)
            pool[pooled++] = walk.logits[__builtin_ctzll(bits)];
        if (pooled >= BLOCK) {
            add_block(&balance, sums, pool, UINT64_MAX);
            memcpy(pool, pool + BLOCK, FEW * sizeof *pool);
            pooled -= BLOCK;
        }
    }
    if (pooled)
        add_block(&balance, sums, pool, (UINT64_C(1) << pooled) - 1);
    settle(&balance, sums);
    return (struct mass){sum_value(balance.weights), sum_value(balance.moments),
                         sum_value(balance.squares)};
}

static double weigh(const struct selection *selection, struct scale scale) {
    return weigh_as(selection, scale, WEIGHT).weight;
}

static struct mass moments(const struct selection *selection, struct scale scale) {
    return weigh_as(selection, scale, MOMENTS);
}

static struct mass spread(const struct selection *selection, struct scale scale) {
    return weigh_as(selection, scale, SPREAD);
}

static void weights(const float *logits, uint32_t total, struct scale scale, double *result) {
    doubles top = splat_wide(scale.top);
    doubles rate = splat_wide(scale.coldness * M_LOG2E);
    for (size_t i = 0; i < total; i += WIDE) {
        doubles weight = weight_of(widen(logits + i) - top, rate);
        memcpy(result + i, &weight, sizeof weight);
    }
}
