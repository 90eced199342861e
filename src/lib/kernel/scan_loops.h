/* The block-maximum scan: the one pass over a whole row. A part of loops.h. */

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
        *a = upper_halves(pairs);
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
