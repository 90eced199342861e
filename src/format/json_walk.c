#include "format/json_walk.h"

#include "format/reader.h"

#include <ctype.h>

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

cJSON *json_walk_value(struct json_walk *walk, struct error *error) {
    struct bytes text;
    if (!peek_value(walk->source, &text, error))
        return NULL;
    source_take(walk->source, text.count);
    cJSON *value = json_parse(text, error);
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
