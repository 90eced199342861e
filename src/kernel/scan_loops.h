/* The one pass over a row. A part of loops.h. */

INLINE bool has_nan(floats vector) {
    return at_least(vector, vector) != (1U << LANES) - 1;
}

/* A sum of products is the cheapest way to notice NaN: one operation takes in two vectors. Several
 * sums hide its latency. Infinities and overflow can make a NaN too, so an alarm is checked. */
enum { ALARMS = 4 };

/* 2 * LANES values, in any order. Those of bf16 are the halves of one vector's lanes. */
INLINE void load_two(const void *values, enum dtype dtype, floats *a, floats *b) {
    if (dtype == DTYPE_BF16) {
        floats pairs = load(values, DTYPE_F32);
        *a = upper_halves(pairs);
        *b = shift_in_floats(splat(0), pairs, 16);
    } else {
        *a = load(values, dtype);
        *b = load_at(values, dtype, LANES);
    }
}

INLINE floats lane_maxima(const void *block, enum dtype dtype, floats *alarms, int turn) {
    floats best = splat(-INFINITY);
    UNROLL for (int i = 0; i < BLOCK; i += 2 * LANES) {
        floats a, b;
        load_two(value_at(block, dtype, i), dtype, &a, &b);
        floats *alarm = &alarms[(turn * BLOCK + i) / (2 * LANES) % ALARMS];
        *alarm = fused_floats(a, b, *alarm);
        best = i == 0 ? larger(a, b) : larger(best, larger(a, b));
    }
    return best;
}

INLINE bool are_numbers(const void *values, enum dtype dtype, size_t count, const floats *alarms) {
    if (__builtin_expect(!has_nan((alarms[0] + alarms[1]) + (alarms[2] + alarms[3])), 1))
        return true;
    bool nan = false;
    for (size_t i = 0; i < count; i += LANES)
        nan |= has_nan(load_at(values, dtype, i));
    return !nan;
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
    bool numbers = true;
    size_t block = 0;
    for (; block + LANES <= count; block += LANES) {
        const void *first = value_at(values, dtype, block * BLOCK);
        floats vectors[LANES], alarms[ALARMS] = {splat(0), splat(0), splat(0), splat(0)};
        UNROLL for (int i = 0; i < LANES; i++) {
            vectors[i] = lane_maxima(value_at(first, dtype, i * BLOCK), dtype, alarms, i);
        }
        store_maxima(vectors, maxima + block);
        numbers &= are_numbers(first, dtype, LANES * BLOCK, alarms);
    }
    for (; block < count; block++) {
        const void *first = value_at(values, dtype, block * BLOCK);
        floats alarms[ALARMS] = {splat(0), splat(0), splat(0), splat(0)};
        maxima[block] = greatest_lane(lane_maxima(first, dtype, alarms, 0));
        numbers &= are_numbers(first, dtype, BLOCK, alarms);
    }
    return numbers;
}

static bool scan(const void *values, enum dtype dtype, uint32_t count, float *maxima) {
    if (dtype == DTYPE_F16)
        return scan_as(values, DTYPE_F16, count, maxima);
    if (dtype == DTYPE_BF16)
        return scan_as(values, DTYPE_BF16, count, maxima);
    return scan_as(values, DTYPE_F32, count, maxima);
}

static void stripes(const float *values, uint32_t count, float *maxima) {
    for (uint32_t half = 0; half < STRIPES / BLOCK; half++) {
        floats best[BLOCK / LANES];
        UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
            best[i] = splat(-INFINITY);
        }
        for (size_t block = half; block < count; block += STRIPES / BLOCK) {
            UNROLL for (int i = 0; i < BLOCK / LANES; i++) {
                best[i] = larger(best[i], load_at(values, DTYPE_F32, block * BLOCK + i * LANES));
            }
        }
        memcpy(maxima + half * BLOCK, best, sizeof best);
    }
}
