/* One line of JSON on stdout, member by member. A key is NULL inside an array. */
#ifndef CLI_ANALYSIS_JSON_H
#define CLI_ANALYSIS_JSON_H

#include "format/vocab.h"

struct json_line {
    const struct vocab *vocab; /* or NULL */
    bool after_value;
    size_t depth;
    char closers[8];
};

struct json_line line_begin(const struct vocab *vocab);
void line_object(struct json_line *line, const char *key);
void line_array(struct json_line *line, const char *key);

/* Ends the innermost object or array; ending the outermost ends the line. */
void line_end(struct json_line *line);

void line_null(struct json_line *line, const char *key);
void line_bool(struct json_line *line, const char *key, bool value);
void line_count(struct json_line *line, const char *key, uint64_t value);
void line_real(struct json_line *line, const char *key, double value); /* null if not finite */
void line_string(struct json_line *line, const char *key, const char *value); /* or NULL */

/* `token`, and `text` if there is a vocabulary. */
void line_token(struct json_line *line, int32_t token);

/* An object of those two, or null for NO_TOKEN. */
void line_token_object(struct json_line *line, const char *key, int32_t token);

#endif
