#include "format/decimal.h"

#include "base/checked.h"
#include "format/reader.h"

#include <ctype.h>
#include <stdlib.h>

/* Up to 19 digits, with or without a point, as `*digits` times ten to the `*exponent`. */
static const unsigned char *scan_digits(const unsigned char *at, const unsigned char *end,
                                        uint64_t *digits, int *exponent) {
    const unsigned char *start = at, *point = NULL;
    for (*digits = 0; at < end && (isdigit(*at) || (*at == '.' && !point)); at++) {
        if (*at == '.')
            point = at;
        else
            *digits = 10 * *digits + (*at - '0');
    }
    ptrdiff_t count = at - start - (point != NULL);
    *exponent = point ? (int)(point + 1 - at) : 0;
    return count > 0 && count <= 19 ? at : NULL;
}

/* Ten times faster than strtod. Three roundings leave the double within four steps of strtod's, so
 * both give the same float unless it lies that near the midpoint of two. */
static bool plain_decimal(struct bytes word, float *value) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23,
                                    1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30};
    const unsigned char *end = word.at + word.count;
    uint64_t digits, bits;
    int exponent;
    const unsigned char *at = scan_digits(word.at + (*word.at == '-'), end, &digits, &exponent);
    if (at && end - at == 4 && *at == 'e' && (at[1] == '+' || at[1] == '-') && isdigit(at[2]) &&
        isdigit(at[3])) {
        exponent += (at[1] == '-' ? -1 : 1) * (10 * (at[2] - '0') + at[3] - '0');
        at = end;
    }
    if (at != end || exponent > 0 || -exponent >= (int)COUNT_OF(powers))
        return false;
    double number = (double)digits / powers[-exponent];
    memcpy(&bits, &number, sizeof bits);
    *value = (float)(*word.at == '-' ? -number : number);
    return (bits - (1 << 28) + 8) % (1 << 29) > 16;
}

/* Word processors and web pages spell these their own way. */
static void respell(struct bytes word, char *text) {
    static const char *const spellings[][2] = {{"\u2212", "-"}, {"\u2013", "-"}, {"\u221E", "inf"}};
    for (size_t i = 0; i < word.count;) {
        size_t k = word.at[i] < 0x80 ? COUNT_OF(spellings) : 0;
        struct bytes rest = {word.at + i, word.count - i};
        while (k < COUNT_OF(spellings) && match_magic(rest, spellings[k][0]) != MATCH_YES)
            k++;
        if (k < COUNT_OF(spellings)) {
            text = stpcpy(text, spellings[k][1]);
            i += strlen(spellings[k][0]);
        } else {
            *text++ = (char)word.at[i++];
        }
    }
    *text = 0;
}

bool decimal_parse(struct bytes word, float *value) {
    if (!word.count || word.count > MAX_DECIMAL)
        return false;
    if (plain_decimal(word, value))
        return true;
    char text[MAX_DECIMAL + 1], *end;
    respell(word, text);
    *value = (float)strtod(text, &end);
    return end != text && (!*end || strcmp(end, "f") == 0); /* as C spells a float */
}
