/* The native dump, as the command, the preloaded library and Python write it. */
#ifndef DUMP_DUMP_H
#define DUMP_DUMP_H

#include "lib/base.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Little-endian numbers at any alignment. Rows are used in place, so the host must agree. */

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

/* Converts a row to another dtype, rounding to nearest, ties to even. */

/* Fails if a finite logit would become +inf, or all of them -inf. */
bool row_convert(void *into, enum dtype dtype, const struct row *row, struct error *error);

/* Byte planes: every logit's first byte, then every second byte, and so on. `width` is 2 or 4. */

void planes_split(unsigned char *planes, const unsigned char *values, size_t count, size_t width);
void planes_join(unsigned char *values, const unsigned char *planes, size_t count, size_t width);

/* Token ids are below 2^24, so their fourth plane is left out. */
#define ID_PLANES 3
void planes_split_ids(unsigned char *planes, const int32_t *ids, size_t count);
void planes_join_ids(int32_t *ids, const unsigned char *planes, size_t count);

#endif
