/* Escapes text that came from users and models, for JSON, tables and terminals. */
#ifndef REPORT_ESCAPE_H
#define REPORT_ESCAPE_H

#include "base/pieces.h"
#include "base/utf8.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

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

#endif
