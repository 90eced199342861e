#include "base/ids.h"

#include "base/array.h"
#include "base/row.h"

#include <ctype.h>
#include <stdlib.h>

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

bool id_set_parse(struct id_set *set, const char *text, struct error *error) {
    size_t before = set->count;
    while (*(text += strspn(text, separators))) {
        if (*text == '#') {
            text += strcspn(text, "\r\n");
            continue;
        }
        size_t length = strcspn(text, separators);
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
