/* Messages, reports for people, tables and SVG. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include "dump/json.h"

#include <stdbool.h>
#include <stdio.h>

/* Whether `out` is a terminal that NO_COLOR and TERM leave free for colour. */
bool use_colour(FILE *out);

/* Writing text that came from users and models, so that it stays text. */

/* One word that sh, bash and zsh all read back as it is. It is quoted only if it must be. */
void text_shell(FILE *out, const char *word);

/* Running text, a token at a time. A character split over tokens is held until it is whole. */
struct text_stream {
    FILE *out;
    bool terminal; /* escape control and invisible characters, except newline and tab */
    char held[4];
    size_t held_length;
};

void text_stream_write(struct text_stream *stream, struct piece piece);
void text_stream_end(struct text_stream *stream);

/* Reports for people, on stdout: paragraphs, numbers in words and, at a terminal, colour. */

enum tone { TONE_PLAIN, TONE_STRONG, TONE_FAINT, TONE_GOOD, TONE_BAD, TONE_BAR };

struct page {
    const struct pieces *texts; /* of the tokens, or NULL */
    bool terminal, colour;
    bool started; /* a paragraph has been begun */
};

/* Leaves an empty line, unless this is the first paragraph. */
void page_paragraph(struct page *page);
void page_set_tone(const struct page *page, enum tone from, enum tone to);
void page_say(const struct page *page, enum tone tone, const char *format, ...) PRINTF_LIKE(3, 4);

/* Starts a line of the verdict: "ok" or "FAIL", in six columns. */
void page_mark(const struct page *page, bool failed);

/* The id, and its text in quotes if there is a vocabulary. */
void page_token(const struct page *page, int32_t token);

/* Only the text, after a space. Returns the columns taken; `out` may be NULL. */
size_t page_token_text(FILE *out, const struct page *page, int32_t token);

struct phrase {
    char text[80];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* "1 row", "2 rows". */
struct phrase counted(uint64_t count, const char *noun);

/* Never 0% or 100% unless the share is exactly that. NaN gives "?". */
struct phrase percent(double share);

/* The table writer: TSV, CSV and JSON lines for programs, and aligned columns for people. */

enum table_format { TABLE_TSV, TABLE_CSV, TABLE_JSONL };

/* Tables for programs are streamed a cell at a time. Set `out` and `format`, and zero the rest.
 * Only JSON lines use a cell's `key`. */
struct table_writer {
    FILE *out;
    enum table_format format;
    bool in_row;
    struct json_writer json;
};

/* A cell of the heading row. JSON lines have none, so there it writes nothing. */
void table_heading(struct table_writer *table, const char *name);

/* A number, true or false, written as it is. NULL gives an empty cell, or null. */
void table_literal(struct table_writer *table, const char *key, const char *value);
void table_int(struct table_writer *table, const char *key, int64_t value);
void table_uint(struct table_writer *table, const char *key, uint64_t value);
void table_real(struct table_writer *table, const char *key,
                double value); /* empty if not finite */

/* Text, escaped, and in quotes if it needs them or if `quoted`. TSV is quoted as CSV is, because
 * pandas and DuckDB read it that way. Text that starts like a formula stays text in a spreadsheet:
 * TSV escapes the sign, and CSV puts an apostrophe first. */
void table_text(struct table_writer *table, const char *key, struct piece text, bool quoted);

/* Does nothing if the row has no cell. */
void table_end_row(struct table_writer *table);

/* For many rows that start with the same cells. Write those cells once, with another writer whose
 * `out` is a memory stream, and call table_end_prefix, which adds a NUL. Then start each row with
 * table_prefix. */
void table_end_prefix(struct table_writer *table);
void table_prefix(struct table_writer *table, const char *prefix);

enum { ALIGNED_COLUMNS = 10, ALIGNED_LINES = 64 };

struct aligned_cell {
    struct phrase phrase;
    int32_t token; /* whose text follows the phrase, or NO_TOKEN */
    double bar;
    enum tone tone;
};

/* Tables for people go to a page. Lines are printed in batches, once their widths are known, so a
 * table may be of any length. A column with nothing under its heading is left out. */
struct aligned_table {
    struct page *page;
    const char *layout;
    enum tone tone; /* of the cells added from now on; each new line starts plain */
    size_t columns, cell_count;
    size_t widths[ALIGNED_COLUMNS];
    struct aligned_cell headings[ALIGNED_COLUMNS], cells[ALIGNED_LINES * ALIGNED_COLUMNS];
};

/* `layout` has a letter for each column: l or r for its alignment, b for bars, s for short bars.
 * `headings` are separated by `|`. */
void aligned_begin(struct aligned_table *table, struct page *page, const char *layout,
                   const char *headings);

/* Each fills the next cell. A line ends when it is full. */
void aligned_add(struct aligned_table *table, const char *format, ...) PRINTF_LIKE(2, 3);
void aligned_skip(struct aligned_table *table);
void aligned_token(struct aligned_table *table, int32_t token);
void aligned_bar(struct aligned_table *table, double share);

void aligned_end(struct aligned_table *table);

/* Shows lines of TSV as aligned columns, for a table of any number of columns. */

/* A zeroed one can be freed. It must not be moved once open. */
struct terminal_table {
    FILE *lines; /* write TSV here, the heading first */

    /* A table that is wider than `width`, unless that is 0, is shown in parts, one below the other.
     * Each part starts with the first `key_columns`. */
    size_t width, key_columns;

    char *text, *heading;
    size_t length, column_count;
    struct terminal_column *columns;
};

bool terminal_table_open(struct terminal_table *table, struct error *error);
void terminal_table_free(struct terminal_table *table);

/* Prints the lines written so far. Columns only grow, and the heading is repeated when one does. */
bool terminal_table_show(struct terminal_table *table, struct error *error);

/* The parts of a chart: text, and axes with round ticks. */

#define TEXT_COLOUR "#222"
#define MIDDLE "text-anchor=\"middle\""

/* Roughly, in pixels. */
enum { GLYPH_WIDTH = 7 };

/* `style` holds more attributes, such as text-anchor. */
void svg_text(FILE *out, double x, double y, const char *style, const char *text, size_t most);

/* Text that rises to the right by `degrees`. `anchor` is its text-anchor. */
void svg_turned_text(FILE *out, double x, double y, int degrees, const char *anchor,
                     const char *text, size_t most);

/* A tick and its text, below a horizontal axis at height `y`. */
void svg_x_tick(FILE *out, double x, double y, const char *text);
void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour);

/* Maps values from `low` to `high` to positions from `from` to `to`. */
struct chart_scale {
    double low, high, from, to;
    double step; /* between ticks; 0 if the scale is logarithmic, with a tick at each power of 10 */
};

/* A scale that covers the values. With `widen`, it is extended to end on ticks. */
struct chart_scale scale_for(double least, double most, bool logarithmic, bool widen);
double scale_place(const struct chart_scale *scale, double value);

struct tick {
    double place;
    char text[24];
};

/* False past the last. */
bool scale_tick(const struct chart_scale *scale, int index, struct tick *tick);

#endif
