/* Counting and finding. A part of loops.h. */

static uint32_t count_at_least(const float *values, uint32_t count, float low) {
    uint32_t total = 0;
    for (size_t block = 0; block < count; block++)
        total += __builtin_popcountll(bits_at_least(values + block * BLOCK, low));
    return total;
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
        if (found == BLOCK) {
            for (uint32_t i = 0; i < BLOCK; i++)
                next[i] = first + i;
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
    struct cursor cursor;
    cursor_init(&cursor, blocks, span);
    return cursor_seek(&cursor, block);
}

static uint32_t count(const struct selection *selection) {
    struct cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < selection->count; n++)
        total += __builtin_popcountll(cursor_seek(&cursor, selection->list[n]));
    return total;
}

static uint32_t gather(const struct selection *selection, int32_t *tokens, float *logits) {
    struct cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < selection->count; n++) {
        uint32_t block = selection->list[n];
        uint64_t bits = cursor_seek(&cursor, block);
        compress(cursor.logits, (int32_t)(block * BLOCK), bits, tokens + total, logits + total);
        total += __builtin_popcountll(bits);
    }
    return total;
}
