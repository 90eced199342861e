#include "base/ids.h"

#include "base/array.h"
#include "base/row.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Room for every id of the largest vocabulary, a line each. */
#define MAX_FILE_MIB 256

static const char separators[] = ",; \t\r\n[]()\"";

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

static bool parse_ranges(struct id_set *set, const char *text, struct error *error) {
    while (*(text += strspn(text, separators))) {
        if (*text == '#') {
            text += strcspn(text, "\r\n");
            continue;
        }
        size_t length = strcspn(text, separators);
        struct id_range range;
        if (!parse_range(text, (int)length, &range, error) || !id_set_push(set, range, error))
            return false;
        text += length;
    }
    return true;
}

struct text {
    char *at;
    size_t count, capacity;
};

static bool read_text(FILE *file, struct text *text, struct error *error) {
    enum { STEP = 1 << 16 };
    size_t got;
    do {
        if (!array_grow(text, STEP + 1, error))
            return false;
        got = fread(text->at + text->count, 1, STEP, file);
        if (memchr(text->at + text->count, 0, got))
            return fail(error, "not plain text (binary, or UTF-16); save the ids as UTF-8");
        text->count += got;
        if (text->count > (size_t)MAX_FILE_MIB << 20)
            return fail(error, "larger than the limit of %d MiB", MAX_FILE_MIB);
    } while (got == STEP);
    text->at[text->count] = 0;
    return !ferror(file) || fail(error, "%s", strerror(errno));
}

/* A first line that starts with a letter is a title or a column's heading. */
static const char *past_title(const char *text) {
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    text += strspn(text, separators);
    size_t line = strcspn(text, "\r\n");
    bool more_follows = text[line + strspn(text + line, separators)] != 0;
    return isalpha((unsigned char)*text) && more_follows ? text + line : text;
}

bool id_set_parse(struct id_set *set, const char *text, struct error *error) {
    if (*text != '@')
        return parse_ranges(set, text, error);
    const char *path = text + 1;
    FILE *file = fopen(path, "r");
    if (!file)
        return fail(error, "%s: %s", path, strerror(errno));
    struct text content = {0};
    bool ok = read_text(file, &content, error) && parse_ranges(set, past_title(content.at), error);
    fclose(file);
    free(content.at);
    return ok || fail_in(error, "%s", path);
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

bool ids_parse(struct ids *ids, const char *text, struct error *error) {
    struct id_set set = {0};
    bool ok = id_set_parse(&set, text, error);
    for (size_t i = 0; ok && i < set.count; i++)
        ok = push_range(ids, set.at[i], error);
    id_set_free(&set);
    return ok;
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
