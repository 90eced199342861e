/* Counting and finding. A part of loops.h. */

/* A count for each lane. A comparison of vectors gives -1 in the lanes where it holds. */
typedef int32_t counts __attribute__((vector_size(sizeof(floats))));

INLINE counts block_counts(const float *block, float low) {
    counts sum = {0};
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        sum -= (counts)(load_at(block, DTYPE_F32, i) >= splat_floats(low));
    }
    return sum;
}

INLINE uint32_t count_sum(counts lanes) {
    uint32_t total = 0;
    for (int i = 0; i < LANES; i++)
        total += (uint32_t)lanes[i];
    return total;
}

static uint32_t count_at_least(const float *values, uint32_t count, float low) {
    counts lanes = {0};
    for (size_t block = 0; block < count; block++)
        lanes += block_counts(values + block * BLOCK, low);
    return count_sum(lanes);
}

static uint32_t find(const float *values, const uint32_t *list, uint32_t count, float low,
                     float high, uint32_t *places) {
    uint32_t *next = places;
    for (uint32_t n = 0; n < count; n++) {
        uint32_t first = (list ? list[n] : n) * BLOCK;
        uint64_t bits = bits_at_least(values + first, low);
        if (high < INFINITY)
            bits &= ~bits_at_least(values + first, high);
        int found = __builtin_popcountll(bits);
        if (found > BLOCK / 8) {
            float unused[2 * BLOCK];
            compress(values + first, (int32_t)first, bits, true, (int32_t *)next, unused);
        } else {
            UNROLL for (int i = 0; i < BRANCHLESS_BITS; i++) {
                next[i] = first + next_lane(&bits);
            }
            for (int i = BRANCHLESS_BITS; i < found; i++)
                next[i] = first + next_lane(&bits);
        }
        next += found;
    }
    return (uint32_t)(next - places);
}

INLINE floats live_maxima(const struct blocks *blocks, uint32_t block) {
    _Alignas(64) float buffer[BLOCK];
    const float *logits = block_logits(blocks, block, buffer);
    uint64_t live = block_live(blocks, block);
    floats best = splat_floats(-INFINITY);
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        best = max_floats(best, or_minus_inf(load_at(logits, DTYPE_F32, i), (unsigned)(live >> i)));
    }
    return best;
}

static void rescan(const struct blocks *shared, const uint32_t *list, uint32_t count) {
    const struct blocks blocks = *shared;
    for (; count >= LANES; list += LANES, count -= LANES) {
        floats vectors[LANES];
        float maxima[LANES];
        for (int i = 0; i < LANES; i++)
            vectors[i] = live_maxima(&blocks, list[i]);
        store_maxima(vectors, maxima);
        for (int i = 0; i < LANES; i++)
            blocks.maxima[list[i]] = maxima[i];
    }
    for (uint32_t i = 0; i < count; i++)
        blocks.maxima[list[i]] = greatest_lane(live_maxima(&blocks, list[i]));
}

static uint64_t members(const struct blocks *blocks, uint32_t block, struct span span) {
    struct block_cursor cursor;
    cursor_init(&cursor, blocks, span);
    return cursor_seek(&cursor, block);
}

static uint32_t count(const struct selection *selection) {
    struct block_cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    uint32_t total = 0;
    counts lanes = {0};
    for (uint32_t n = 0; n < selection->count; n++) {
        uint32_t block = selection->list[n];
        if (needs_bits(&cursor, selection, block))
            total += __builtin_popcountll(cursor_seek(&cursor, block));
        else
            lanes += block_counts(block_logits(&cursor.blocks, block, cursor.buffer),
                                  least_logit(cursor.last, block));
    }
    return total + count_sum(lanes);
}

static uint32_t gather(const struct selection *selection, int32_t *tokens, float *logits) {
    struct block_cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < selection->count; n++) {
        uint32_t block = selection->list[n];
        uint64_t bits = cursor_seek(&cursor, block);
        compress(cursor.logits, (int32_t)(block * BLOCK), bits, total > n + n / 2, tokens + total,
                 logits + total);
        total += __builtin_popcountll(bits);
    }
    return total;
}
