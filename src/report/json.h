/* The JSON writer. It streams one object a line, with no white space.
 * Keys are written as they are; inside an array, the key is NULL. */
#ifndef REPORT_JSON_H
#define REPORT_JSON_H

#include "base/ids.h"
#include "base/pieces.h"

#include <stdio.h>

/* Significant digits of a measure. More would show the last bits, in which kernels differ. */
enum { REAL_DIGITS = 10 };

/* With only `out` set, it writes members of an object whose braces the caller writes. */
struct json_writer {
    FILE *out;
    const struct pieces *texts; /* of the tokens, or NULL */
    bool after_value;           /* the next member needs a comma */
    size_t depth;
    char closers[8];
};

/* Opens the line's object. */
struct json_writer json_begin(FILE *out, const struct pieces *texts);
void json_object(struct json_writer *json, const char *key);
void json_array(struct json_writer *json, const char *key);

/* Closes the innermost object or array. Closing the outermost also ends the line. */
void json_end(struct json_writer *json);

/* `value` must be valid JSON already. */
void json_raw(struct json_writer *json, const char *key, const char *value);
void json_null(struct json_writer *json, const char *key);
void json_bool(struct json_writer *json, const char *key, bool value);
void json_int(struct json_writer *json, const char *key, int64_t value);
void json_uint(struct json_writer *json, const char *key, uint64_t value);
void json_ids(struct json_writer *json, const char *key, const struct ids *ids);

/* These write null for a value that is not finite. json_real gives REAL_DIGITS digits. */
void json_real(struct json_writer *json, const char *key, double value);
void json_digits(struct json_writer *json, const char *key, double value, int digits);
void json_decimals(struct json_writer *json, const char *key, double value, int decimals);

/* Bytes that are not UTF-8 become U+FFFD. json_string writes null for NULL. */
void json_piece(struct json_writer *json, const char *key, struct piece value);
void json_string(struct json_writer *json, const char *key, const char *value);

/* The member `text`, unless there are no texts or the token is NO_TOKEN. */
void json_token_text(struct json_writer *json, int32_t token);

/* The members `token` and `text`. */
void json_token(struct json_writer *json, int32_t token);

/* An object of those two members, or null for NO_TOKEN. */
void json_token_object(struct json_writer *json, const char *key, int32_t token);

#endif
