/* The one pass over a row. A part of loops.h. */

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
