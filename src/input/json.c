/* Reads JSON, whole or as a stream. */
#include "input/format.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

/* cJSON takes some 80 bytes for a value, however short its text: this keeps it under 200 MB. */
#define MAX_VALUES (1U << 21)

bool json_fits(struct bytes text) {
    size_t count = 0;
    for (size_t i = 0; i < text.count; i++)
        count += text.at[i] == ',' || text.at[i] == '[' || text.at[i] == '{';
    return count <= MAX_VALUES;
}

cJSON *json_parse(struct bytes text, struct error *error) {
    if (!json_fits(text)) {
        error_set(error, "its JSON is past the limit of 2^21 values");
        return NULL;
    }
    const char *start = (const char *)text.at, *end = start;
    cJSON *value = cJSON_ParseWithLengthOpts(start, text.count, &end, false);
    size_t used = (size_t)(end - start);
    while (value && used < text.count && isspace(text.at[used]))
        used++;
    if (value && used == text.count)
        return value;
    cJSON_Delete(value);
    error_set(error, "its JSON is not valid at byte %zu", used + 1);
    return NULL;
}

const cJSON *json_get(const cJSON *object, const char *key) {
    const cJSON *item =
        cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
    return cJSON_IsNull(item) ? NULL : item;
}

const cJSON *json_any(const cJSON *object, const char *const *keys) {
    const cJSON *item = NULL;
    while (!item && *keys)
        item = json_get(object, *keys++);
    return item;
}

const char *json_text(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(json_get(object, key));
    return text ? text : "";
}

const cJSON *json_items(const cJSON *object, const char *key) {
    const cJSON *list = json_get(object, key);
    return list && cJSON_IsArray(list) ? list->child : NULL;
}

bool json_whole(const cJSON *item, uint64_t limit, uint64_t *value) {
    double number = item && cJSON_IsNumber(item) ? item->valuedouble : -1;
    if (!(number >= 0 && number <= (double)limit && number == floor(number)))
        return false;
    *value = (uint64_t)number;
    return true;
}

#define CUT_OFF "the JSON is cut off"

/* Shows the string, scalar or whole container that starts at the next byte. */
static bool peek_value(struct source *source, struct bytes *value, struct error *error) {
    bool in_string = false, escaped = false;
    size_t depth = 0;
    *value = (struct bytes){0};
    for (size_t i = 0; i < MAX_HEADER_BYTES; i++) {
        if (i == value->count && !source_peek(source, i + 1, value, error))
            return false;
        if (i == value->count)
            return fail(error, CUT_OFF);
        unsigned char byte = value->at[i];
        bool closes = in_string ? byte == '"' && !escaped : byte == '}' || byte == ']';
        if (!in_string && !depth && (closes || byte == ',')) {
            value->count = i;
            return true;
        }
        depth += !in_string && (byte == '{' || byte == '[' || byte == '"');
        in_string ^= byte == '"' && !escaped;
        escaped = in_string && byte == '\\' && !escaped;
        if (closes && !--depth) {
            value->count = i + 1;
            return true;
        }
    }
    return fail(error, "a JSON value is longer than the limit of 64 MiB");
}

/* Parses a copy in which what cJSON cannot take is replaced by something no longer. */
static cJSON *parse_respelled(struct bytes text, struct error *error) {
    static const struct {
        bool in_string;
        const char *from, *to;
    } spellings[] = {{false, "Infinity", "1e999"},
                     {false, "NaN", "[]"},
                     {true, "\\u0000", JSON_ZERO_BYTE},
                     {true, "\\\\", "\\\\"},
                     {true, "\\\"", "\\\""}};
    unsigned char *copy = malloc(text.count + 1);
    size_t length = 0;
    bool in_string = false;
    for (size_t at = 0; copy && at < text.count;) {
        size_t i = 0;
        while (i < COUNT_OF(spellings) &&
               !(spellings[i].in_string == in_string &&
                 bytes_start_with(bytes_from(text, at), spellings[i].from)))
            i++;
        if (i == COUNT_OF(spellings)) {
            in_string ^= text.at[at] == '"';
            copy[length++] = text.at[at++];
            continue;
        }
        for (const char *to = spellings[i].to; *to; to++)
            copy[length++] = (unsigned char)*to;
        at += strlen(spellings[i].from);
    }
    cJSON *value = copy ? json_parse((struct bytes){copy, length}, error) : NULL;
    free(copy);
    return value;
}

cJSON *json_walk_value(struct json_walk *walk, struct error *error) {
    struct bytes text;
    if (!peek_value(walk->source, &text, error))
        return NULL;
    source_take(walk->source, text.count);
    cJSON *value = memmem(text.at, text.count, "\\u0000", 6) ? NULL : json_parse(text, error);
    if (!value)
        value = parse_respelled(text, error);
    if (!value)
        error_set(error, "the JSON is not valid near '%.*s'",
                  text.count < 60 ? (int)text.count : 60, (const char *)text.at);
    return value;
}

bool json_walk_peek(struct json_walk *walk, char *byte, struct error *error) {
    for (struct bytes view;; source_take(walk->source, 1)) {
        if (!source_peek(walk->source, 1, &view, error))
            return false;
        *byte = (char)(view.count ? *view.at : 0);
        if (view.count && !*byte)
            return fail(error, "a zero byte: this is not JSON");
        if (!isspace((unsigned char)*byte) && *byte != ',')
            return *byte || !walk->depth || fail(error, CUT_OFF);
    }
}

static bool take_string(struct json_walk *walk, struct error *error) {
    struct bytes text;
    if (!peek_value(walk->source, &text, error))
        return false;
    size_t length = text.count - 2 < JSON_KEY_SIZE ? text.count - 2 : JSON_KEY_SIZE - 1;
    memcpy(walk->key, text.at + 1, length);
    walk->key[length] = 0;
    source_take(walk->source, text.count);
    return true;
}

/* Passes over the headers that `curl -i` prints, which may hold brackets, up to an empty line. */
static bool skip_headers(struct json_walk *walk, struct error *error) {
    struct bytes view;
    unsigned line_ends = 0, spaces = 0;
    for (walk->http_status = 0; line_ends < 2; source_take(walk->source, 1)) {
        if (!source_peek(walk->source, 1, &view, error))
            return false;
        if (!view.count || (line_ends && (*view.at == '{' || *view.at == '[')))
            break;
        spaces += isspace(*view.at) != 0;
        if (spaces == 1 && isdigit(*view.at) && walk->http_status < 100)
            walk->http_status = 10 * walk->http_status + (unsigned)(*view.at - '0');
        line_ends = *view.at == '\n' ? line_ends + 1 : *view.at == '\r' ? line_ends : 0;
    }
    return true;
}

bool json_walk_next(struct json_walk *walk, enum json_event *event, struct error *error) {
    for (char byte;;) {
        if (!json_walk_peek(walk, &byte, error))
            return false;
        *event = !byte                ? JSON_END
                 : strchr("{[", byte) ? JSON_OPEN
                 : byte == ':'        ? JSON_KEY
                                      : JSON_CLOSE;
        if (!byte)
            return true;
        bool headers = false;
        if (byte == 'H' && !walk->depth &&
            (!source_starts_with(walk->source, "HTTP/", &headers, error) ||
             (headers && !skip_headers(walk, error))))
            return false;
        if (headers)
            continue;
        if (byte == '"' && walk->depth) {
            if (!take_string(walk, error))
                return false;
            continue;
        }
        source_take(walk->source, 1);
        if (*event == JSON_OPEN) {
            if (walk->depth == JSON_MAX_DEPTH)
                return fail(error, "the JSON is nested more than %d deep", JSON_MAX_DEPTH);
            walk->brackets[walk->depth++] = byte == '{' ? '}' : ']';
            return true;
        }
        if (walk->depth && (byte == '}' || byte == ']'))
            return byte == walk->brackets[--walk->depth] ||
                   fail(error, "the JSON's brackets do not match");
        if (walk->depth && byte == ':')
            return true;
    }
}
