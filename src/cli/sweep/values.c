#include "cli/sweep/values.h"

#include "base/checked.h"
#include "base/number.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ranges are stepped in whole numbers, up to this, so no value drifts. */
#define MOST_DIGITS INT64_C(999999999999999999)

struct walk {
    enum param param;
    struct words *values; /* NULL while counting */
    uint64_t count;
    struct error *error;
};

/* digits * 10^exponent */
struct decimal {
    int64_t digits;
    int exponent;
};

bool flag_takes_number(const char *name) {
    return param_is_number(param_named(name));
}

static void count_more(struct walk *walk, uint64_t more) {
    if (!checked_add(walk->count, more, &walk->count))
        walk->count = UINT64_MAX;
}

static char *trimmed(char *text) {
    size_t length = strlen(text += strspn(text, " "));
    while (length && text[length - 1] == ' ')
        text[--length] = 0;
    return text;
}

static bool parse_decimal(const char *text, struct decimal *number, struct error *error) {
    double value;
    if (!parse_real(text, &value, error))
        return false;
    *number = (struct decimal){0};
    const char *c = text + (*text == '-' || *text == '+');
    for (bool point = false; isdigit((unsigned char)*c) || *c == '.'; c++) {
        if (number->digits > MOST_DIGITS / 10)
            return fail(error, "'%s' has more than 18 digits", text);
        number->digits = *c == '.' ? number->digits : 10 * number->digits + (*c - '0');
        number->exponent -= point;
        point |= *c == '.';
    }
    if (*c && *c != 'e' && *c != 'E')
        return fail(error, "'%s' is not a decimal number", text);
    number->exponent = value == 0 ? 0 : number->exponent + (*c ? (int)strtol(c + 1, NULL, 10) : 0);
    number->digits *= *text == '-' ? -1 : 1;
    return true;
}

/* Gives three numbers one exponent. False if one of them then has too many digits. */
static bool align(struct decimal numbers[3]) {
    int least = numbers[2].exponent;
    for (int i = 0; i < 3; i++)
        least = numbers[i].digits && numbers[i].exponent < least ? numbers[i].exponent : least;
    for (int i = 0; i < 3; i++) {
        for (; numbers[i].exponent > least; numbers[i].exponent--) {
            if (llabs(numbers[i].digits) > MOST_DIGITS / 10)
                return false;
            numbers[i].digits *= 10;
        }
        numbers[i].exponent = least;
    }
    return true;
}

/* A range with one value is refused too if it has more when read as FIRST:STEP:LAST, which is the
 * order of MATLAB and of seq(1). */
static bool misordered(struct error *error) {
    return fail(error, "its numbers seem to be in the wrong order; write FIRST:LAST:STEP, where "
                       "STEP leads from FIRST to LAST and is 1 if left out");
}

/* `prefix` is the id of a bias, or empty. */
static bool add_number(struct walk *walk, const char *prefix, const char *text) {
    double value = strtod(text, NULL);
    return words_add(walk->values, walk->error, "%s%s%s", prefix, *prefix && value >= 0 ? "+" : "",
                     real_text(value).text);
}

static bool step_decimals(struct walk *walk, const char *prefix, const char *const parts[3],
                          bool stepped) {
    struct decimal numbers[3];
    for (int i = 0; i < 3; i++)
        if (!parse_decimal(parts[i], &numbers[i], walk->error))
            return false;
    bool whole = numbers[0].exponent >= 0 && numbers[1].exponent >= 0;
    if (!align(numbers))
        return fail(walk->error, "its values would need more than 18 digits; list them instead");
    int64_t first = numbers[0].digits, last = numbers[1].digits, step = numbers[2].digits;
    int64_t span = last - first;
    if (!stepped && !whole && span)
        return fail(walk->error, "a range of decimals needs a step: FIRST:LAST:STEP");
    if (step == 0 || (span && (span < 0) != (step < 0)) ||
        (stepped && span / step == 0 && last && (step - first) / last > 0))
        return misordered(walk->error);
    count_more(walk, (uint64_t)(span / step) + 1);
    for (int64_t i = 0; walk->values && i <= span / step; i++) {
        char text[48];
        snprintf(text, sizeof text, "%" PRId64 "e%d", first + i * step, numbers[0].exponent);
        if (!add_number(walk, prefix, text))
            return false;
    }
    return true;
}

/* Values are rounded to 12 digits, so that 1e-5 times 10 is the 1e-4 that one would type. */
static bool step_by_factor(struct walk *walk, const char *prefix, const char *const parts[3]) {
    double first, last, factor;
    if (walk->param == PARAM_SEED)
        return fail(walk->error, "seeds take a step, not a factor");
    if (!parse_real(parts[0], &first, walk->error) || !parse_real(parts[1], &last, walk->error) ||
        !parse_real(parts[2] + 1, &factor, walk->error))
        return false;
    double span = log(last / first);
    if (!isfinite(span))
        return fail(walk->error, "with a factor, FIRST and LAST must be finite, have the same sign "
                                 "and not be 0; list 0 separately, as in 0,1e-5:1e-2:x10");
    double steps = span / log(factor);
    if (!(factor > 0 && steps >= 0 && isfinite(steps + factor)))
        return fail(walk->error,
                    "its factor does not lead from FIRST to LAST; x10 goes up, and x0.1 "
                    "goes down");
    uint64_t count = (uint64_t)(steps + 1e-9) + 1;
    count_more(walk, count);
    for (uint64_t i = 0; walk->values && i < count; i++) {
        char text[48];
        snprintf(text, sizeof text, "%.12g", first * pow(factor, (double)i));
        if (!add_number(walk, prefix, text))
            return false;
    }
    return true;
}

static bool step_seeds(struct walk *walk, const char *const parts[3], bool stepped) {
    uint64_t first, last, step;
    if (!parse_unsigned(parts[0], 0, UINT64_MAX, &first, walk->error) ||
        !parse_unsigned(parts[1], 0, UINT64_MAX, &last, walk->error) ||
        !parse_unsigned(parts[2], 1, UINT64_MAX, &step, walk->error))
        return false;
    if (last < first || (stepped && last && step >= last && step - last >= first))
        return misordered(walk->error);
    uint64_t steps = (last - first) / step;
    count_more(walk, steps + (steps < UINT64_MAX));
    for (uint64_t i = 0; walk->values && i <= steps; i++)
        if (!words_add(walk->values, walk->error, "%" PRIu64, first + i * step))
            return false;
    return true;
}

/* For a bias, the range is of the amount that follows the id. */
static bool add_range(struct walk *walk, char *text) {
    char id[16] = "";
    if (walk->param == PARAM_LOGIT_BIAS) {
        size_t length = strspn(text, "0123456789");
        if (length == 0 || length >= sizeof id || (text[length] != '+' && text[length] != '-'))
            return fail(walk->error,
                        "write an id and then a range with a sign, such as 13-2:2:0.5");
        memcpy(id, text, length);
        text += length;
    }
    const char *parts[3] = {"", "", "1"};
    int count = 0;
    while (text && count < 3)
        parts[count++] = trimmed(strsep(&text, ":"));
    if (text)
        return fail(walk->error, "write it as FIRST:LAST, FIRST:LAST:STEP or FIRST:LAST:xFACTOR");
    if (*parts[2] && strchr("xX*", *parts[2]))
        return step_by_factor(walk, id, parts);
    return walk->param == PARAM_SEED ? step_seeds(walk, parts, count == 3)
                                     : step_decimals(walk, id, parts, count == 3);
}

static bool add_item(struct walk *walk, const char *item) {
    bool steps = param_is_number(walk->param) || walk->param == PARAM_SEED ||
                 walk->param == PARAM_LOGIT_BIAS;
    if (steps && !*item)
        return fail(walk->error, "the list has an empty item; write it without spaces, as in "
                                 "0.8,0.9");
    if (!steps || !strchr(item, ':')) {
        count_more(walk, 1);
        return !walk->values || words_add(walk->values, walk->error, "%s", item);
    }
    char *copy = strdup(item);
    bool ok = copy ? add_range(walk, copy) : fail_memory(walk->error);
    free(copy);
    return ok || fail_in(walk->error, "the range %s", item);
}

/* Some values have commas of their own, and a breaker may hold any character. */
static const char *separator(enum param param) {
    if (param == PARAM_DRY_BREAKER)
        return "";
    return param_takes_ids(param) || param == PARAM_SAMPLERS ? "|" : ",";
}

static bool walk_list(struct walk *walk, const struct flag *flag) {
    char *copy = strdup(flag->value), *rest = copy;
    const char *between = separator(walk->param);
    bool ok = copy || fail_memory(walk->error);
    while (ok && rest) {
        char *item = strsep(&rest, between);
        ok = add_item(walk, *between ? trimmed(item) : item);
    }
    free(copy);
    return ok || fail_in(walk->error, "--%s", flag->name);
}

bool values_count(const struct flag *flag, uint64_t *count, struct error *error) {
    struct walk walk = {param_named(flag->name), NULL, 0, error};
    bool ok = walk_list(&walk, flag);
    *count = walk.count;
    return ok;
}

bool values_list(const struct flag *flag, struct words *values, struct error *error) {
    return walk_list(&(struct walk){param_named(flag->name), values, 0, error}, flag);
}
