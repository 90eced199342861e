#include "base/number.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool parse_unsigned(const char *text, uint64_t low, uint64_t high, uint64_t *value,
                    struct error *error) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || *value < low || *value > high)
        return fail(error, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, low,
                    high);
    return true;
}

bool parse_integer(const char *text, int64_t low, int64_t high, int64_t *value,
                   struct error *error) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end == text || *end || errno || *value < low || *value > high)
        return fail(error, "'%s' is not a whole number from %" PRId64 " to %" PRId64, text, low,
                    high);
    return true;
}

bool parse_real(const char *text, double *value, struct error *error) {
    char *end;
    errno = 0;
    *value = strtod(text, &end);
    if (end == text || *end || isnan(*value))
        return fail(error, "'%s' is not a number%s", text,
                    *end == ',' ? "; decimals take a point, and lists need `sample sweep`" : "");
    if (errno == ERANGE && (*value == 0 || isinf(*value)))
        return fail(error, "'%s' is too %s for a double", text, *value == 0 ? "small" : "large");
    return true;
}

struct real_text real_text(double value) {
    struct real_text result;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(result.text, sizeof result.text, "%.*g", digits, value);
        if (strtod(result.text, NULL) == value)
            break;
    }
    return result;
}
