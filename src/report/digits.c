#include "report/digits.h"

#include "report/json.h"

#include <math.h>
#include <string.h>

_Static_assert(REAL_DIGITS == 10, "the bounds in digits_of_probability are for ten digits");

struct digits digits_of_int(int64_t value) {
    char reversed[20];
    size_t count = 0;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        reversed[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    struct digits digits = {"-"};
    for (char *next = digits.text + (value < 0); count;)
        *next++ = reversed[--count];
    return digits;
}

/* `figures` are the significant digits, and the first has the weight 10^-places. */
static struct digits lay_out(struct digits figures, int places) {
    struct digits digits = {"0.000"};
    size_t count = REAL_DIGITS;
    while (figures.text[count - 1] == '0')
        count--;
    if (places <= 4) {
        memcpy(digits.text + 1 + places, figures.text, count);
        digits.text[1 + places + count] = 0;
        return digits;
    }
    digits.text[0] = figures.text[0];
    memcpy(digits.text + 2, figures.text + 1, count - 1);
    const char exponent[] = {'e', '-', (char)('0' + places / 10), (char)('0' + places % 10), 0};
    memcpy(digits.text + count + (count > 1), exponent, sizeof exponent);
    return digits;
}

/* Powers of ten are exact up to 1e22, so `scaled` has one rounding error, of under 1e-6. Where that
 * could change the last digit or the number of places, printf decides. */
struct digits digits_of_probability(double value) {
    if (value >= 1e-12 && value < 1) {
        int places = 1;
        double scale = 1e10;
        for (; value * scale < 1e9; places++)
            scale *= 10;
        double scaled = value * scale;
        int64_t rounded = (int64_t)(scaled + 0.5);
        if (scaled > 1e9 + 1 && scaled < 1e10 - 1 && fabs(scaled - (double)rounded) < 0.4999)
            return lay_out(digits_of_int(rounded), places);
    }
    struct digits digits;
    snprintf(digits.text, sizeof digits.text, "%.*g", REAL_DIGITS, value);
    return digits;
}
