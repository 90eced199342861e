/* Numbers as flags spell them: the whole text must be the number. */
#ifndef BASE_NUMBER_H
#define BASE_NUMBER_H

#include "base/error.h"

#include <stdint.h>

bool parse_unsigned(const char *text, uint64_t low, uint64_t high, uint64_t *value,
                    struct error *error);
bool parse_integer(const char *text, int64_t low, int64_t high, int64_t *value,
                   struct error *error);

/* Takes infinities, but not NaN, nor a number that a double cannot hold. */
bool parse_real(const char *text, double *value, struct error *error);

struct real_text {
    char text[32];
};

/* The fewest digits that read back as `value`. */
struct real_text real_text(double value);

#endif
