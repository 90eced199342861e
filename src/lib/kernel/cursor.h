/* Which tokens of a block lie in a span, and their logits. A part of loops.h. */

#ifndef bits_at_least
INLINE uint64_t bits_at_least(const float *block, float low) {
    uint64_t bits = 0;
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        bits |= (uint64_t)at_least(load_at(block, DTYPE_F32, i), splat_floats(low)) << i;
    }
    return bits;
}
#endif

INLINE const float *convert(const void *block, enum dtype dtype, float *buffer) {
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats vector = load_at(block, dtype, i);
        memcpy(buffer + i, &vector, sizeof vector);
    }
    return buffer;
}

/* The block's logits as floats: in place if they are floats already, or else in `buffer`. */
INLINE const float *block_logits(const struct blocks *blocks, size_t block, float *buffer) {
    if (blocks->flags[block] & BLOCK_COPIED)
        return blocks->copy + block * BLOCK;
    if (blocks->dtype == DTYPE_F32)
        return value_at(blocks->row, DTYPE_F32, block * BLOCK);
    const void *values = value_at(blocks->row, DTYPE_F16, block * BLOCK);
    return blocks->dtype == DTYPE_F16 ? convert(values, DTYPE_F16, buffer)
                                      : convert(values, DTYPE_BF16, buffer);
}

INLINE uint64_t block_live(const struct blocks *blocks, size_t block) {
    return blocks->flags[block] & BLOCK_MASKED ? blocks->live[block] : UINT64_MAX;
}

/* A rank, turned into comparisons of logits. Ties rank by id. So in blocks before the rank's own, a
 * token is at or before the rank if its logit is at least `logit`, and in later blocks if it is at
 * least `above`, the next float up. In the rank's own block, `ties` marks the ids up to its own. */
struct threshold {
    float logit, above;
    uint32_t block;
    uint64_t ties;
};

INLINE struct threshold threshold_of(rank_t rank) {
    uint32_t order = (uint32_t)(rank >> 32);
    uint32_t token = (uint32_t)rank;
    /* Skips the order of -0, which no logit has. Rank 0 would be a NaN, and gets +inf. */
    uint32_t above = order - 1 - (order == logit_order(0) + 2);
    return (struct threshold){rank ? rank_logit(rank) : INFINITY,
                              rank ? logit_from_order(above) : INFINITY, token / BLOCK,
                              UINT64_MAX >> (BLOCK - 1 - token % BLOCK)};
}

/* The least logit that ranks at or before the threshold, in any block but its own. */
INLINE float least_logit(struct threshold threshold, uint32_t block) {
    return block < threshold.block ? threshold.logit : threshold.above;
}

/* A bit for each token of the block that ranks at or before the threshold. */
INLINE uint64_t bits_through(const float *logits, uint32_t block, struct threshold threshold) {
    uint64_t bits = bits_at_least(logits, least_logit(threshold, block));
    if (block == threshold.block)
        bits |= bits_at_least(logits, threshold.logit) & threshold.ties;
    return bits;
}

/* Reads a selection block by block. */
struct block_cursor {
    struct blocks blocks;
    struct threshold after, last;
    const float *logits;
    _Alignas(64) float buffer[BLOCK];
};

INLINE void cursor_init(struct block_cursor *cursor, const struct blocks *blocks,
                        struct span span) {
    cursor->blocks = *blocks;
    cursor->after = threshold_of(span.after);
    cursor->last = threshold_of(span.last);
}

/* False if the selected tokens of the block are just those from its least_logit up. */
INLINE bool needs_bits(const struct block_cursor *cursor, const struct selection *selection,
                       uint32_t block) {
    return selection->span.after || block == cursor->last.block ||
           cursor->blocks.flags[block] & BLOCK_MASKED;
}

/* Points `logits` at the block, and returns a bit for each of its live tokens in the span. */
INLINE uint64_t cursor_seek(struct block_cursor *cursor, uint32_t block) {
    cursor->logits = block_logits(&cursor->blocks, block, cursor->buffer);
    uint64_t bits =
        bits_through(cursor->logits, block, cursor->last) & block_live(&cursor->blocks, block);
    if (cursor->blocks.maxima[block] >= cursor->after.logit)
        bits &= ~bits_through(cursor->logits, block, cursor->after);
    return bits;
}
