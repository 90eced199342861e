/* The kernel's loops, written once for every instruction set. The file of each set first defines
 * these, and then includes this file:
 *
 *   KERNEL, KERNEL_NAME        the table's symbol and its name
 *   KERNEL_HAS_FMA             defined if fmaf is one instruction
 *   floats, LANES              a vector of floats, and how many it holds
 *   doubles, DOUBLE_LANES      the same for doubles; both have the operators + - *
 *   load(values, dtype)        LANES values, converted to floats
 *   widen(values)              DOUBLE_LANES floats, converted to doubles
 *   splat_floats(x), splat_doubles(x)           x in every lane
 *   max_floats(a, b), max_doubles(a, b)
 *   fma_floats(a, b, c), fma_doubles(a, b, c)   a * b + c, fused or not
 *   pairwise_max(a, b, level)  one level of the tree that reduces LANES vectors to their maxima
 *   at_least(a, b)             a bit for each lane in which a >= b
 *   or_minus_inf(a, bits)      a, with -inf in the lanes whose bit is clear
 *   or_zero(a, bits)           the same for doubles, with 0
 *   drop_below(a, low)         a, with -inf in the lanes that are below `low`
 *
 * It may also define bits_at_least, compress and exp2_doubles as macros that name faster functions
 * than those here. */
#include "lib/kernel/kernel.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
/* For exponentials in double. With more unrolling, AVX2 runs out of registers. */
#define UNROLL_SOME _Pragma("GCC unroll 8")

INLINE const void *value_at(const void *values, enum dtype dtype, size_t index) {
    return (const char *)values + index * dtype_size(dtype);
}

INLINE floats load_at(const void *values, enum dtype dtype, size_t index) {
    return load(value_at(values, dtype, index), dtype);
}

typedef uint32_t float_words __attribute__((vector_size(sizeof(floats))));

/* a + (b << places), with their bits read as integers. */
INLINE floats add_shifted_bits(floats a, floats b, int places) {
    return (floats)((float_words)a + ((float_words)b << places));
}

#ifndef bits_at_least
INLINE uint64_t bits_at_least(const float *block, float low) {
    uint64_t bits = 0;
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        bits |= (uint64_t)at_least(load_at(block, DTYPE_F32, i), splat_floats(low)) << i;
    }
    return bits;
}
#endif

/* The CPU cannot predict where a loop over set bits ends, and most masks have few of them. So this
 * many iterations always run, and any extra entries that they write are overwritten later. */
enum { BRANCHLESS_BITS = 3 };

/* Clears the lowest set bit and returns its index, or 63 if no bit is set. */
static inline int next_lane(uint64_t *bits) {
    int lane = __builtin_ctzll(*bits | UINT64_C(1) << 63);
    *bits &= *bits - 1;
    return lane;
}

/* Writes the ids and logits of the set bits, and may write past them. `dense` is a hint that there
 * are more than one or two. */
static inline void compress_by_lanes(const float *block, int32_t first, uint64_t bits, bool dense,
                                     int32_t *tokens, float *logits) {
    if (dense && bits == UINT64_MAX) {
        for (int lane = 0; lane < BLOCK; lane++)
            tokens[lane] = first + lane;
        memcpy(logits, block, BLOCK * sizeof *block);
        return;
    }
    do {
        UNROLL for (int i = 0; i < BRANCHLESS_BITS; i++) {
            int lane = next_lane(&bits);
            *tokens++ = first + lane;
            *logits++ = block[lane];
        }
    } while (bits);
}

#ifndef compress
#define compress compress_by_lanes
#endif

/* The block-maximum scan: the one pass over a whole row. */

INLINE bool has_nan(floats vector) {
    return at_least(vector, vector) != (1U << LANES) - 1;
}

/* A sum of products is the cheapest way to notice NaN: one operation takes in two vectors. Several
 * sums hide its latency. Infinities and overflow can also make a sum NaN, so the values themselves
 * are then checked. */
enum { NAN_SUMS = 4 };

/* Loads 2 * LANES values, in any order. For bf16 one load is enough: each lane holds two. */
INLINE void load_two(const void *values, enum dtype dtype, floats *a, floats *b) {
    if (dtype == DTYPE_BF16) {
        floats pairs = load(values, DTYPE_F32);
        *a = (floats)((float_words)pairs & 0xFFFF0000);
        *b = add_shifted_bits(splat_floats(0), pairs, 16);
    } else {
        *a = load(values, dtype);
        *b = load_at(values, dtype, LANES);
    }
}

INLINE floats lane_maxima(const void *block, enum dtype dtype, floats *nan_sums, int block_index) {
    floats best = splat_floats(-INFINITY);
    UNROLL for (int i = 0; i < BLOCK; i += 2 * LANES) {
        floats a, b;
        load_two(value_at(block, dtype, i), dtype, &a, &b);
        floats *nan_sum = &nan_sums[(block_index * BLOCK + i) / (2 * LANES) % NAN_SUMS];
        *nan_sum = fma_floats(a, b, *nan_sum);
        best = i == 0 ? max_floats(a, b) : max_floats(best, max_floats(a, b));
    }
    return best;
}

INLINE bool has_no_nan(const void *values, enum dtype dtype, size_t count, const floats *nan_sums) {
    if (__builtin_expect(!has_nan((nan_sums[0] + nan_sums[1]) + (nan_sums[2] + nan_sums[3])), 1))
        return true;
    bool nan = false;
    for (size_t i = 0; i < count; i += LANES)
        nan |= has_nan(load_at(values, dtype, i));
    return !nan;
}

/* Stores the greatest lane of each of LANES vectors, which it overwrites. */
INLINE void store_maxima(floats *vectors, float *maxima) {
    UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
        int pairs = LANES >> (level + 1);
        UNROLL for (int i = 0; i < pairs; i++) {
            vectors[i] = pairwise_max(vectors[2 * i], vectors[2 * i + 1], level);
        }
    }
    memcpy(maxima, vectors, sizeof *vectors);
}

INLINE float greatest_lane(floats vector) {
    UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
        vector = pairwise_max(vector, vector, level);
    }
    float first;
    memcpy(&first, &vector, sizeof first);
    return first;
}

INLINE bool scan_as(const void *values, enum dtype dtype, size_t count, float *maxima) {
    bool no_nan = true;
    size_t block = 0;
    for (; block + LANES <= count; block += LANES) {
        const void *first = value_at(values, dtype, block * BLOCK);
        floats vectors[LANES], nan_sums[NAN_SUMS] = {splat_floats(0), splat_floats(0),
                                                     splat_floats(0), splat_floats(0)};
        /* A long row has pushed the last row's maxima out of the cache. */
        __builtin_prefetch(maxima + block + BLOCK, 1);
        UNROLL for (int i = 0; i < LANES; i++) {
            vectors[i] = lane_maxima(value_at(first, dtype, i * BLOCK), dtype, nan_sums, i);
        }
        store_maxima(vectors, maxima + block);
        no_nan &= has_no_nan(first, dtype, LANES * BLOCK, nan_sums);
    }
    for (; block < count; block++) {
        const void *first = value_at(values, dtype, block * BLOCK);
        floats nan_sums[NAN_SUMS] = {splat_floats(0), splat_floats(0), splat_floats(0),
                                     splat_floats(0)};
        maxima[block] = greatest_lane(lane_maxima(first, dtype, nan_sums, 0));
        no_nan &= has_no_nan(first, dtype, BLOCK, nan_sums);
    }
    return no_nan;
}

static bool scan(const void *values, enum dtype dtype, uint32_t count, float *maxima) {
    if (dtype == DTYPE_F16)
        return scan_as(values, DTYPE_F16, count, maxima);
    if (dtype == DTYPE_BF16)
        return scan_as(values, DTYPE_BF16, count, maxima);
    return scan_as(values, DTYPE_F32, count, maxima);
}

/* `all` takes in every value, live or not, so that +inf is seen. */
INLINE floats live_lane_maxima(const void *block, enum dtype dtype, uint64_t live, floats *all,
                               floats *nan_sums) {
    floats best = splat_floats(-INFINITY);
    UNROLL for (int i = 0; i < BLOCK; i += 2 * LANES) {
        floats a = load_at(block, dtype, i), b = load_at(block, dtype, i + LANES);
        floats *nan_sum = &nan_sums[i / (2 * LANES) % NAN_SUMS];
        *nan_sum = fma_floats(a, b, *nan_sum);
        *all = max_floats(*all, max_floats(a, b));
        best = max_floats(best, max_floats(or_minus_inf(a, (unsigned)(live >> i)),
                                           or_minus_inf(b, (unsigned)(live >> (i + LANES)))));
    }
    return best;
}

INLINE bool scan_live_as(const void *values, enum dtype dtype, size_t count, const uint64_t *live,
                         float *maxima) {
    bool no_nan = true;
    floats all = splat_floats(-INFINITY);
    for (size_t block = 0; block < count; block += LANES) {
        const void *first = value_at(values, dtype, block * BLOCK);
        size_t here = count - block < LANES ? count - block : LANES;
        floats vectors[LANES], nan_sums[NAN_SUMS] = {splat_floats(0), splat_floats(0),
                                                     splat_floats(0), splat_floats(0)};
        for (size_t i = 0; i < here; i++)
            vectors[i] = live_lane_maxima(value_at(first, dtype, i * BLOCK), dtype, live[block + i],
                                          &all, nan_sums);
        if (here == LANES)
            store_maxima(vectors, maxima + block);
        for (size_t i = 0; here < LANES && i < here; i++)
            maxima[block + i] = greatest_lane(vectors[i]);
        no_nan &= has_no_nan(first, dtype, here * BLOCK, nan_sums);
    }
    return no_nan && greatest_lane(all) < INFINITY;
}

static bool scan_live(const void *values, enum dtype dtype, uint32_t count, const uint64_t *live,
                      float *maxima) {
    if (dtype == DTYPE_F16)
        return scan_live_as(values, DTYPE_F16, count, live, maxima);
    if (dtype == DTYPE_BF16)
        return scan_live_as(values, DTYPE_BF16, count, live, maxima);
    return scan_live_as(values, DTYPE_F32, count, live, maxima);
}

static void stripes(const float *values, uint32_t count, float *maxima) {
    for (uint32_t half = 0; half < STRIPES / BLOCK; half++) {
        floats best[BLOCK / LANES];
        UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
            best[i] = splat_floats(-INFINITY);
        }
        for (size_t block = half; block < count; block += STRIPES / BLOCK) {
            UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
                best[i] =
                    max_floats(best[i], load_at(values, DTYPE_F32, block * BLOCK + i * LANES));
            }
        }
        memcpy(maxima + half * BLOCK, best, sizeof best);
    }
}

/* Which tokens of a block lie in a span, and their logits. */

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
INLINE bool needs_bits(const struct block_cursor *cursor, uint32_t block) {
    return cursor->blocks.maxima[block] >= cursor->after.logit || block == cursor->last.block ||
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

/* Counting and finding. */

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

static uint32_t count_selected(const struct selection *selection) {
    struct block_cursor cursor;
    cursor_init(&cursor, selection->blocks, selection->span);
    uint32_t total = 0;
    counts lanes = {0};
    for (uint32_t n = 0; n < selection->count; n++) {
        uint32_t block = selection->list[n];
        if (needs_bits(&cursor, block))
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

#include "lib/kernel/sums.h"

#include "lib/kernel/engines.h"

static bool was_contracted(void) {
    volatile float factor = 1 + 0x1p-12F;
    return factor * factor - 1 != 0x1p-11F;
}

const struct kernel KERNEL = {
    .name = KERNEL_NAME,
    .was_contracted = was_contracted,
    .scan = scan,
    .scan_live = scan_live,
    .stripes = stripes,
    .count_at_least = count_at_least,
    .find = find,
    .rescan = rescan,
    .members = members,
    .count = count_selected,
    .gather = gather,
    .weigh = weigh,
    .moments = sum_moments,
    .spread = spread,
    .estimate = estimate,
    .estimate_linear = estimate_linear,
    .score_bounds = score_bounds,
    .weights = store_weights,
    .library_exp = library_exp,
    .rounded_sum = rounded_sum,
    .count_shared = count_shared,
    .contrast = contrast,
    .variation = variation,
    .split_contrast = split_contrast,
};
