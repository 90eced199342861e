/* Walks a stream of JSON documents without holding one whole, as a server's answer may be
 * gigabytes long or still under way. Text between them, such as `data:` or HTTP headers, is passed
 * over. The walk checks only that brackets and quotes close; cJSON parses the values that are
 * wanted. */
#ifndef FORMAT_JSON_WALK_H
#define FORMAT_JSON_WALK_H

#include "format/json.h"

/* What \u0000 becomes in a string, which would otherwise end there. It is not valid UTF-8. */
#define JSON_ZERO_BYTE "\xC0\x80"

enum { JSON_MAX_DEPTH = 32, JSON_KEY_SIZE = 40 };

enum json_event { JSON_END, JSON_OPEN, JSON_CLOSE, JSON_KEY };

/* Zero all but `source`. */
struct json_walk {
    struct source *source;
    unsigned depth; /* after the event */
    char brackets[JSON_MAX_DEPTH];
    char key[JSON_KEY_SIZE]; /* the latest, cut short, with its escapes */
    unsigned http_status;    /* of the latest headers, or 0 */
};

bool json_walk_next(struct json_walk *walk, enum json_event *event, struct error *error);

/* The first byte of the next value, or the bracket that closes the list; 0 at the end. */
bool json_walk_peek(struct json_walk *walk, char *byte, struct error *error);

/* Takes the next value whole, or fails with NULL. Python's Infinity is a number, and its NaN an
 * empty array, of which cJSON_GetNumberValue gives NaN. */
cJSON *json_walk_value(struct json_walk *walk, struct error *error);

#endif
