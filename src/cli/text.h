/* Writing text that came from users and models, so that it stays text. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "base/pieces.h"

#include <stdbool.h>
#include <stdio.h>

/* A JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD. */
void text_json(FILE *out, struct piece text);

/* One line for a terminal: control characters (tab and newline too) and bytes that
 * are not UTF-8 become backslash escapes, and a backslash is doubled. Returns the columns taken,
 * by LC_CTYPE's widths; `out` may be NULL. */
size_t text_visible(FILE *out, struct piece text);

/* The same for a cell of a table, with each double quote doubled; the caller puts the cell in
 * quotes. */
void text_in_cell(FILE *out, struct piece text);

/* One word for a POSIX shell, quoted only if it must be. */
void text_shell(FILE *out, const char *word);

/* Running text, a token at a time. A character split over tokens is held until it is whole. */
struct text_stream {
    FILE *out;
    bool terminal; /* escape control characters other than newline and tab */
    char held[4];
    size_t held_length;
};

void text_stream_write(struct text_stream *stream, struct piece piece);
void text_stream_end(struct text_stream *stream);

#endif
