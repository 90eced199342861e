#include "format/narrow.h"

#include <inttypes.h>
#include <math.h>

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
