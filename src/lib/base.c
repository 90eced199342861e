/* Errors, arrays, numbers and token ids. */
#include "lib/base.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool array_reserve(void *items, size_t *capacity, size_t needed, size_t item_size,
                   struct error *error) {
    if (needed <= *capacity)
        return true;
    size_t wanted = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *old;
    memcpy(&old, items, sizeof old);
    uint64_t bytes;
    void *grown = checked_mul(wanted, item_size, &bytes) ? realloc(old, bytes) : NULL;
    if (!grown)
        return fail_memory(error);
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}

static const char *const dtype_names[] = {"f32", "f16", "bf16"};

const char *dtype_name(enum dtype dtype) {
    return dtype_names[dtype];
}

bool dtype_parse(const char *name, enum dtype *dtype) {
    for (size_t i = 0; i < COUNT_OF(dtype_names); i++) {
        if (strcasecmp(name, dtype_names[i]) == 0) {
            *dtype = (enum dtype)i;
            return true;
        }
    }
    return false;
}

#define NO_MEMORY "out of memory"

void error_set(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
}

void error_set_memory(struct error *error) {
    error_set(error, NO_MEMORY);
}

/* A context only ever comes before the message. */
bool error_is_memory(const struct error *error) {
    size_t length = strlen(error->text), wanted = strlen(NO_MEMORY);
    return length >= wanted && strcmp(error->text + length - wanted, NO_MEMORY) == 0;
}

void error_prefix(struct error *error, const char *format, ...) {
    struct error cause = *error;
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.text, sizeof context.text, format, arguments);
    va_end(arguments);
    error_set(error, "%s: %s", context.text, cause.text);
}

static const char id_separators[] = ",; \t\r\n[]()\"";

bool ids_push(struct ids *ids, int32_t id, struct error *error) {
    if (!array_grow(ids, 1, error))
        return false;
    ids->at[ids->count++] = id;
    return true;
}

bool id_set_push(struct id_set *set, struct id_range range, struct error *error) {
    if (!array_grow(set, 1, error))
        return false;
    set->at[set->count++] = range;
    return true;
}

static bool parse_range(const char *word, int length, struct id_range *range, struct error *error) {
    char *end;
    unsigned long first = strtoul(word, &end, 10);
    unsigned long last = first;
    bool open = *end == '-' && !isdigit((unsigned char)end[1]);
    if (open)
        end++;
    else if (*end == '-')
        last = strtoul(end + 1, &end, 10);
    if (!isdigit((unsigned char)*word) || end != word + length)
        return fail(error, "'%.*s' is not a token id or a range such as 10-20", length, word);
    if (first >= MAX_VOCAB_SIZE || last >= MAX_VOCAB_SIZE)
        return fail(error, "'%.*s' is past the limit of 2^24 tokens", length, word);
    if (last < first)
        return fail(error, "the range '%.*s' runs backwards", length, word);
    *range = (struct id_range){(int32_t)first, open ? ID_RANGE_OPEN : (int32_t)last};
    return true;
}

bool id_set_parse(struct id_set *set, const char *text, struct error *error) {
    size_t before = set->count;
    while (*(text += strspn(text, id_separators))) {
        if (*text == '#') {
            text += strcspn(text, "\r\n");
            continue;
        }
        size_t length = strcspn(text, id_separators);
        struct id_range range;
        if (!parse_range(text, (int)length, &range, error) || !id_set_push(set, range, error)) {
            set->count = before;
            return false;
        }
        text += length;
    }
    return true;
}

static bool push_range(struct ids *ids, struct id_range range, struct error *error) {
    if (range.last == ID_RANGE_OPEN)
        return fail(error, "the range '%d-' needs an end here", range.first);
    if (ids->count + (size_t)(range.last - range.first) >= MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 ids");
    for (int32_t id = range.first; id <= range.last; id++)
        if (!ids_push(ids, id, error))
            return false;
    return true;
}

bool ids_push_ranges(struct ids *ids, const struct id_set *set, struct error *error) {
    for (size_t i = 0; i < set->count; i++)
        if (!push_range(ids, set->at[i], error))
            return false;
    return true;
}

bool id_set_has(const struct id_set *set, int32_t id) {
    for (size_t i = 0; i < set->count; i++)
        if (set->at[i].first <= id && id <= set->at[i].last)
            return true;
    return false;
}

void ids_free(struct ids *ids) {
    free(ids->at);
    *ids = (struct ids){0};
}

void id_set_free(struct id_set *set) {
    free(set->at);
    *set = (struct id_set){0};
}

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

/* Unicode's table 3-7. libc's mbrtowc needs a locale, and does not tell how many bytes one
 * U+FFFD stands for, on which agreeing with tokenizers depends. */
struct utf8 utf8_next(const char *bytes, size_t available) {
    uint8_t lead = (uint8_t)bytes[0];
    if (lead < 0x80)
        return (struct utf8){UTF8_WHOLE, lead, 1};
    if (lead < 0xC2 || lead > 0xF4)
        return (struct utf8){UTF8_BROKEN, 0, 1};
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xBF) {
        if (i == available)
            return (struct utf8){UTF8_CUT_SHORT, 0, i};
        uint8_t byte = (uint8_t)bytes[i];
        if (byte < low || byte > high)
            return (struct utf8){UTF8_BROKEN, 0, i};
        code = code << 6 | (byte & 0x3FU);
    }
    return (struct utf8){UTF8_WHOLE, code, length};
}
