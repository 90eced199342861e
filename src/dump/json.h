/* Writes JSON, and other text that must stay text. */
#ifndef DUMP_JSON_H
#define DUMP_JSON_H

#include "lib/base.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Characters that a terminal does not draw, but that reorder or hide the text around them. */

/* Unicode's bidirectional controls, line separators, zero-width spaces and annotation marks. The
 * joiners U+200C and U+200D are not among them, as Persian and emoji need those. */
static inline bool is_invisible(uint32_t code) {
    return code == 0x061C || code == 0x200B || code == 0x200E || code == 0x200F ||
           (code >= 0x2028 && code <= 0x202E) || (code >= 0x2060 && code <= 0x206F) ||
           code == 0xFEFF || (code >= 0xFFF9 && code <= 0xFFFB);
}

/* They are escaped for people, and left as they are for programs. NULL and a memory stream stand
 * for standard output. */
static inline bool is_invisible_on(FILE *out, uint32_t code) {
    return is_invisible(code) &&
           (out == stderr || isatty(out && fileno(out) >= 0 ? fileno(out) : STDOUT_FILENO));
}

/* Numbers as text, for output that is written for every token. printf gives the same text, but
 * takes longer than it does to sample a short row. */

struct digits {
    char text[24];
};

struct digits digits_of_int(int64_t value);

/* As "%.10g". Fast for values from 1e-12 to 1. */
struct digits digits_of_probability(double value);

/* Escapes text that came from users and models, for JSON, tables and terminals. */

/* U+FFFD, which stands for bytes that are not UTF-8. */
#define REPLACEMENT "\xEF\xBF\xBD"

/* False if `texts` is NULL, and for NO_TOKEN and padding ids. Their text is empty. */
bool has_text(const struct pieces *texts, int32_t token);
struct piece token_text(const struct pieces *texts, int32_t token);

bool is_control(uint32_t code);
bool is_printable(struct utf8 character);

/* Writes every byte as a backslash escape. Returns the columns taken; `out` may be NULL. */
size_t write_escaped(FILE *out, const char *bytes, size_t length);

/* A JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD. */
void text_json(FILE *out, struct piece text);

/* One line for a terminal: control characters (tab and newline too) and bytes that
 * are not UTF-8 become backslash escapes, and a backslash is doubled. Returns the columns taken,
 * by LC_CTYPE's widths; `out` may be NULL. */
size_t text_visible(FILE *out, struct piece text);

/* The same for a cell of a table, with each double quote doubled; the caller puts the cell in
 * quotes. */
void text_in_cell(FILE *out, struct piece text);

/* The JSON writer. It streams one object a line, with no white space.
 * Keys are written as they are; inside an array, the key is NULL. */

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
