/* Which tokens of a block lie in a span, and their logits. A part of loops.h. */

INLINE uint64_t bits_at_least(const float *block, float low) {
    uint64_t bits = 0;
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        bits |= (uint64_t)at_least(load_at(block, DTYPE_F32, i), splat(low)) << i;
    }
    return bits;
}

INLINE const float *convert(const void *block, enum dtype dtype, float *room) {
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats vector = load_at(block, dtype, i);
        memcpy(room + i, &vector, sizeof vector);
    }
    return room;
}

INLINE const float *block_logits(const struct blocks *blocks, size_t block, float *room) {
    if (blocks->flags[block] & BLOCK_COPIED)
        return blocks->copy + block * BLOCK;
    if (blocks->dtype == DTYPE_F32)
        return value_at(blocks->row, DTYPE_F32, block * BLOCK);
    const void *values = value_at(blocks->row, DTYPE_F16, block * BLOCK);
    return blocks->dtype == DTYPE_F16 ? convert(values, DTYPE_F16, room)
                                      : convert(values, DTYPE_BF16, room);
}

INLINE uint64_t block_live(const struct blocks *blocks, size_t block) {
    return blocks->flags[block] & BLOCK_MASKED ? blocks->live[block] : UINT64_MAX;
}

/* A rank as thresholds. Ids rise with the blocks, so a tie with the rank's logit is inside in
 * earlier blocks and outside in later ones; only the rank's own block has both. */
struct edge {
    float logit, above;
    uint32_t block;
    uint64_t ties;
};

INLINE struct edge edge_of(rank_t rank) {
    uint32_t order = (uint32_t)(rank >> 32);
    uint32_t token = (uint32_t)rank;
    /* The order of -0 is unused, and so are those before +inf's, which are NaNs. */
    uint32_t above = order - 1 - (order == logit_order(0) + 2);
    return (struct edge){rank ? rank_logit(rank) : INFINITY,
                         rank ? logit_from_order(above) : INFINITY, token / BLOCK,
                         UINT64_MAX >> (BLOCK - 1 - token % BLOCK)};
}

INLINE uint64_t bits_to(const float *logits, uint32_t block, struct edge edge) {
    uint64_t bits = bits_at_least(logits, block < edge.block ? edge.logit : edge.above);
    if (block == edge.block)
        bits |= bits_at_least(logits, edge.logit) & edge.ties;
    return bits;
}

/* A walk over a selection, block by block. */
struct walk {
    struct blocks blocks;
    struct edge after, last;
    const float *logits;
    _Alignas(64) float room[BLOCK];
};

INLINE void walk_start(struct walk *walk, const struct blocks *blocks, struct span span) {
    walk->blocks = *blocks;
    walk->after = edge_of(span.after);
    walk->last = edge_of(span.last);
}

INLINE uint64_t walk_to(struct walk *walk, uint32_t block) {
    walk->logits = block_logits(&walk->blocks, block, walk->room);
    uint64_t bits = bits_to(walk->logits, block, walk->last) & block_live(&walk->blocks, block);
    if (walk->blocks.maxima[block] >= walk->after.logit)
        bits &= ~bits_to(walk->logits, block, walk->after);
    return bits;
}
