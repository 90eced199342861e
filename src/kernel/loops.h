/* The kernel, written once. The file of each instruction set includes this after it defines:
 *
 *   KERNEL, KERNEL_NAME       the table's symbol and its name
 *   floats, LANES             a vector of floats, and how many it holds
 *   doubles, WIDE             the same for doubles, with the operators + - *
 *   nan_flags                 a record of whether NaN was seen
 *   load(values, dtype)       LANES values as floats
 *   splat(x), larger(a, b), fused_floats(a, b, c)
 *   shift_in_floats(a, b)     the low 9 bits of b, moved to the top, added to a as integers
 *   fold(a, b, level)         one level of the tree that turns LANES vectors into their maxima
 *   no_nans(), flag_nans(flags, a, b), any_nans(flags)
 *   at_least(a, b)            a bit for each lane
 *   or_nothing(a, bits)       -inf in the lanes whose bit is clear
 *   widen(values)             WIDE floats as doubles
 *   splat_wide(x), larger_wide(a, b), fused(a, b, c)
 *   or_zero(a, bits)          0 in the lanes whose bit is clear
 *   two_to(y)                 2^y for y from -800 to 0, within a relative 1e-14
 */
#include "base/hash.h"
#include "base/sum.h"
#include "kernel/kernel.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

INLINE const void *value_at(const void *values, enum dtype dtype, size_t index) {
    return (const char *)values + index * dtype_size(dtype);
}

INLINE floats load_at(const void *values, enum dtype dtype, size_t index) {
    return load(value_at(values, dtype, index), dtype);
}

/* The pass over the row. */

INLINE floats lane_maxima(const void *block, enum dtype dtype, nan_flags *nans) {
    floats best = splat(-INFINITY);
    UNROLL for (int i = 0; i < BLOCK; i += 2 * LANES) {
        floats a = load_at(block, dtype, i);
        floats b = load_at(block, dtype, i + LANES);
        *nans = flag_nans(*nans, a, b);
        best = i == 0 ? larger(a, b) : larger(best, larger(a, b));
    }
    return best;
}

/* Stores the greatest lane of each of LANES vectors, which it overwrites. */
INLINE void store_maxima(floats *vectors, float *maxima) {
    UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
        UNROLL for (int i = 0; i < LANES >> (level + 1); i++) {
            vectors[i] = fold(vectors[2 * i], vectors[2 * i + 1], level);
        }
    }
    memcpy(maxima, vectors, sizeof *vectors);
}

INLINE float greatest_lane(floats vector) {
    UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
        vector = fold(vector, vector, level);
    }
    float first;
    memcpy(&first, &vector, sizeof first);
    return first;
}

INLINE bool scan_as(const void *values, enum dtype dtype, size_t count, float *maxima) {
    nan_flags nans = no_nans();
    size_t block = 0;
    for (; block + LANES <= count; block += LANES) {
        floats vectors[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            vectors[i] = lane_maxima(value_at(values, dtype, (block + i) * BLOCK), dtype, &nans);
        }
        store_maxima(vectors, maxima + block);
    }
    for (; block < count; block++)
        maxima[block] =
            greatest_lane(lane_maxima(value_at(values, dtype, block * BLOCK), dtype, &nans));
    return !any_nans(nans);
}

static bool scan(const void *values, enum dtype dtype, uint32_t count, float *maxima) {
    if (dtype == DTYPE_F16)
        return scan_as(values, DTYPE_F16, count, maxima);
    if (dtype == DTYPE_BF16)
        return scan_as(values, DTYPE_BF16, count, maxima);
    return scan_as(values, DTYPE_F32, count, maxima);
}

/* One block. */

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

/* Counting and finding. */

static uint32_t tally(const float *values, uint32_t count, float low) {
    uint32_t total = 0;
    for (size_t block = 0; block < count; block++)
        total += __builtin_popcountll(bits_at_least(values + block * BLOCK, low));
    return total;
}

static uint32_t find(const float *values, uint32_t count, float low, float high, uint32_t *places) {
    uint32_t *next = places;
    for (uint32_t first = 0; first < count * BLOCK; first += BLOCK) {
        uint64_t bits = bits_at_least(values + first, low);
        if (!bits)
            continue;
        bits &= ~bits_at_least(values + first, high);
        if (bits == UINT64_MAX) {
            for (uint32_t i = 0; i < BLOCK; i++)
                next[i] = first + i;
            next += BLOCK;
            continue;
        }
        for (; bits; bits &= bits - 1)
            *next++ = first + __builtin_ctzll(bits);
    }
    return (uint32_t)(next - places);
}

INLINE floats live_maxima(const struct blocks *blocks, uint32_t block) {
    _Alignas(64) float room[BLOCK];
    const float *logits = block_logits(blocks, block, room);
    uint64_t live = block_live(blocks, block);
    floats best = splat(-INFINITY);
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        best = larger(best, or_nothing(load_at(logits, DTYPE_F32, i), (unsigned)(live >> i)));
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
    struct walk walk;
    walk_start(&walk, blocks, span);
    return walk_to(&walk, block);
}

static uint32_t count(const struct selection *selection) {
    struct walk walk;
    walk_start(&walk, selection->blocks, selection->span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < selection->count; n++)
        total += __builtin_popcountll(walk_to(&walk, selection->list[n]));
    return total;
}

static uint32_t gather(const struct selection *selection, int32_t *tokens, float *logits) {
    struct walk walk;
    walk_start(&walk, selection->blocks, selection->span);
    uint32_t total = 0;
    for (uint32_t n = 0; n < selection->count; n++) {
        uint32_t block = selection->list[n];
        for (uint64_t bits = walk_to(&walk, block); bits; bits &= bits - 1) {
            int lane = __builtin_ctzll(bits);
            tokens[total] = (int32_t)(block * BLOCK + lane);
            logits[total++] = walk.logits[lane];
        }
    }
    return total;
}

/* Weighing. */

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

INLINE void empty_into(struct sum *sum, doubles *vector) {
    double lanes[WIDE];
    memcpy(lanes, vector, sizeof lanes);
    double total = 0;
    for (int i = 0; i < WIDE; i++)
        total += lanes[i];
    sum_add(sum, total);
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
    UNROLL for (int i = 0; i < BLOCK; i += WIDE) {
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

/* A Chebyshev fit of 2^r for |r| <= 1/2, within 4e-6, around the nearest whole number. */
INLINE floats rough_weight(floats depth, floats rate) {
    static const float terms[] = {0x1.3cbf6p-7F, 0x1.ca1ce2p-5F, 0x1.ebfa4cp-3F, 0x1.62e0c2p-1F, 1};
    const floats shifter = splat(0x1.8p23F);
    floats whole = fused_floats(depth, rate, shifter);
    floats r = fused_floats(depth, rate, shifter - whole);
    floats power = splat(terms[0]);
    UNROLL for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fused_floats(power, r, splat(terms[i]));
    }
    return shift_in_floats(power, whole);
}

INLINE double lane_sum(floats vector) {
    float lanes[LANES];
    memcpy(lanes, &vector, sizeof lanes);
    double total = 0;
    for (int i = 0; i < LANES; i++)
        total += lanes[i];
    return total;
}

struct guess {
    floats top, rate, deepest;
    floats weight, moment;
};

enum filter { TAKE_ALL, TAKE_FROM_LOW, TAKE_BITS };

INLINE void guess_block(struct guess *guess, bool moment, const float *logits, enum filter filter,
                        float low, uint64_t bits) {
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats values = load_at(logits, DTYPE_F32, i);
        if (filter != TAKE_ALL)
            values = or_nothing(values, filter == TAKE_BITS ? (unsigned)(bits >> i)
                                                            : at_least(values, splat(low)));
        floats depth = larger(values - guess->top, guess->deepest);
        floats weight = rough_weight(depth, guess->rate);
        guess->weight += weight;
        if (moment)
            guess->moment = fused_floats(weight, depth, guess->moment);
    }
}

INLINE struct mass estimate_as(const struct selection *selection, struct scale scale, bool moment) {
    struct walk walk;
    walk_start(&walk, selection->blocks, selection->span);
    struct guess guess = {.top = splat((float)scale.top),
                          .rate = splat((float)(scale.coldness * M_LOG2E)),
                          .deepest = splat((float)(-ROUGH_DEPTH / scale.coldness))};
    struct mass mass = {0};
    for (uint32_t first = 0; first < selection->count; first += LANES) {
        guess.weight = guess.moment = splat(0);
        for (uint32_t n = first; n < first + LANES && n < selection->count; n++) {
            uint32_t block = selection->list[n];
            if (selection->span.after || block == walk.last.block ||
                walk.blocks.flags[block] & BLOCK_MASKED) {
                uint64_t bits = walk_to(&walk, block);
                guess_block(&guess, moment, walk.logits, TAKE_BITS, 0, bits);
                continue;
            }
            const float *logits = block_logits(&walk.blocks, block, walk.room);
            if (selection->span.last == RANK_LAST)
                guess_block(&guess, moment, logits, TAKE_ALL, 0, 0);
            else
                guess_block(&guess, moment, logits, TAKE_FROM_LOW,
                            block < walk.last.block ? walk.last.logit : walk.last.above, 0);
        }
        mass.weight += lane_sum(guess.weight);
        mass.moment += moment ? lane_sum(guess.moment) : 0;
    }
    return mass;
}

static struct mass estimate(const struct selection *selection, struct scale scale, bool moment) {
    return moment ? estimate_as(selection, scale, true) : estimate_as(selection, scale, false);
}

/* The first arrival is at least (1 - u) / 64, and the bits of a float, read as an integer, bound
 * its log2 from below. Plain loops of a fixed length, which compilers turn into vectors. */
static void prospects(const float *restrict maxima, uint32_t total, struct scale scale,
                      uint64_t key, float *restrict result) {
    for (size_t first = 0; first < (size_t)total * BLOCK; first += BLOCK) {
        int32_t waits[BLOCK]; /* 1 - u, in units of 2^-31, rounded down */
        for (int i = 0; i < BLOCK; i++)
            waits[i] = (int32_t)(~draw_mix(key += HASH_STEP) >> 33);
        for (int i = 0; i < BLOCK; i++) {
            int32_t log2_wait = (int32_t)float_bits((float)waits[i]) - ((127 + 31 + 6) << 23);
            result[first + i] = (float)((maxima[first + i] - scale.top) * scale.coldness) -
                                (float)log2_wait * (float)(M_LN2 * 0x1p-23);
        }
    }
}

#include "kernel/pair_loops.h"

const struct kernel KERNEL = {
    .name = KERNEL_NAME,
    .scan = scan,
    .tally = tally,
    .find = find,
    .rescan = rescan,
    .members = members,
    .count = count,
    .gather = gather,
    .weigh = weigh,
    .moments = moments,
    .spread = spread,
    .estimate = estimate,
    .prospects = prospects,
    .weights = weights,
    .count_shared = count_shared,
    .contrast = contrast,
};
