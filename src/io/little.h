/* Little-endian numbers at any alignment. Rows are used in place, so the host must agree. */
#ifndef IO_LITTLE_H
#define IO_LITTLE_H

#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "needs a little-endian machine");

/* `size` is at most 8. */
static inline uint64_t little_unsigned(const void *at, size_t size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    return value;
}

static inline int64_t little_signed(const void *at, size_t size) {
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    return (int64_t)((little_unsigned(at, size) ^ sign) - sign);
}

#endif
