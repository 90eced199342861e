/* The bytes of a row. */
#include "dump/dump.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static uint16_t float_to_bf16(float value) {
    uint32_t bits = float_bits(value);
    if (isnan(value))
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static uint16_t float_to_f16(float value) {
    uint32_t sign = float_bits(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    uint32_t bits = float_bits(magnitude);
    if (!(magnitude < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7E00 : 0x7C00));
    /* Floats near 0.5 are 2^-24 apart, as f16's subnormals are, so the sum does the rounding. */
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (float_bits(magnitude + 0.5F) - float_bits(0.5F)));
    return (uint16_t)(sign | (bits - ((127U - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13);
}

bool row_convert(void *into, enum dtype dtype, const struct row *row, struct error *error) {
    bool had_finite = false, has_finite = false;
    for (uint32_t token = 0; token < row->size; token++) {
        float value = row_logit(row, token);
        if (dtype == DTYPE_F32)
            ((float *)into)[token] = value;
        else
            ((uint16_t *)into)[token] =
                dtype == DTYPE_F16 ? float_to_f16(value) : float_to_bf16(value);
        float stored = dtype_load(into, dtype, token);
        if (stored == INFINITY && value < INFINITY)
            return fail(error, "row %" PRIu64 ": token %u's logit, %g, is too large for %s",
                        row->number, token, value, dtype_name(dtype));
        had_finite |= isfinite(value);
        has_finite |= isfinite(stored);
    }
    return has_finite || !had_finite ||
           fail(error, "row %" PRIu64 ": every logit is too low for %s", row->number,
                dtype_name(dtype));
}

/* The compiler's own vectors: these shuffles are single instructions in SSE2 and in NEON. */
enum { LANES = 16 };
typedef unsigned char vector __attribute__((vector_size(LANES)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vector){__VA_ARGS__})
#endif

static vector load(const unsigned char *at) {
    vector value;
    memcpy(&value, at, sizeof value);
    return value;
}

static vector zip_low(vector a, vector b) {
    return SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

static vector zip_high(vector a, vector b) {
    return SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

static void store_zipped(unsigned char *at, vector a, vector b) {
    vector low = zip_low(a, b), high = zip_high(a, b);
    memcpy(at, &low, sizeof low);
    memcpy(at + LANES, &high, sizeof high);
}

/* Joins a vector of each of three planes, which lie `count` apart, and a fourth. */
static inline void store_four(unsigned char *at, const unsigned char *planes, size_t count,
                              vector d) {
    vector a = load(planes), b = load(planes + count), c = load(planes + 2 * count);
    store_zipped(at, zip_low(a, c), zip_low(b, d));
    store_zipped(at + 2 * (size_t)LANES, zip_high(a, c), zip_high(b, d));
}

void planes_join(unsigned char *values, const unsigned char *planes, size_t count, size_t width) {
    size_t i = 0;
    for (; width == 2 && i + LANES <= count; i += LANES)
        store_zipped(values + 2 * i, load(planes + i), load(planes + count + i));
    for (; width == 4 && i + LANES <= count; i += LANES)
        store_four(values + 4 * i, planes + i, count, load(planes + 3 * count + i));
    for (; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            values[width * i + byte] = planes[byte * count + i];
}

void planes_split(unsigned char *planes, const unsigned char *values, size_t count, size_t width) {
    for (size_t byte = 0; byte < width; byte++)
        for (size_t i = 0; i < count; i++)
            planes[byte * count + i] = values[width * i + byte];
}

void planes_split_ids(unsigned char *planes, const int32_t *ids, size_t count) {
    for (size_t byte = 0; byte < ID_PLANES; byte++)
        for (size_t i = 0; i < count; i++)
            planes[byte * count + i] = (unsigned char)(ids[i] >> 8 * byte);
}

void planes_join_ids(int32_t *ids, const unsigned char *planes, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_four((unsigned char *)(ids + i), planes + i, count, (vector){0});
    for (; i < count; i++)
        ids[i] = planes[i] | planes[count + i] << 8 | planes[2 * count + i] << 16;
}
