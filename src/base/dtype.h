/* The number types that a row's logits may have. */
#ifndef BASE_DTYPE_H
#define BASE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum dtype { DTYPE_F32, DTYPE_F16, DTYPE_BF16 };

const char *dtype_name(enum dtype dtype);
bool dtype_parse(const char *name, enum dtype *dtype);

static inline size_t dtype_size(enum dtype dtype) {
    return dtype == DTYPE_F32 ? 4 : 2;
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

static inline float f16_to_float(uint16_t bits) {
    uint32_t shifted = (uint32_t)(bits & 0x7FFF) << 13;
    /* The product moves the exponent's bias from 15 to 127, and is exact for subnormals too. */
    uint32_t magnitude = shifted >= 0x0F800000 ? shifted | 0x7F800000
                                               : float_bits(float_from_bits(shifted) * 0x1p112F);
    return float_from_bits(magnitude | (uint32_t)(bits & 0x8000) << 16);
}

static inline float dtype_load(const void *values, enum dtype dtype, size_t index) {
    if (dtype == DTYPE_F32)
        return ((const float *)values)[index];
    uint16_t bits = ((const uint16_t *)values)[index];
    return dtype == DTYPE_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

#endif
