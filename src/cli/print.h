/* Text that stays text, reports for people, and tables. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include "cli/cli.h"
#include "dump/json.h"

#include <math.h>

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

/* An element of SVG, with the text shortened to `most` bytes. `style` holds more attributes. */
void svg_text(FILE *out, double x, double y, const char *style, const char *text, size_t most);

/* Reports for people, on stdout: paragraphs, numbers in words and, at a terminal, colour. */

enum tone { TONE_PLAIN, TONE_STRONG, TONE_FAINT, TONE_GOOD, TONE_BAD, TONE_BAR };

struct page {
    const struct pieces *texts; /* of the tokens, or NULL */
    bool terminal, colour;
    bool started; /* a paragraph has been begun */
};

/* With the texts of the cursor's vocabulary. The cursor may be NULL. */
struct page page_of(const struct cursor *cursor);

/* Leaves an empty line, unless this is the first paragraph. */
void page_paragraph(struct page *page);
void page_say(const struct page *page, enum tone tone, const char *format, ...) PRINTF_LIKE(3, 4);

/* A paragraph with the name of a sequence, and the key for it. The first sequence gets neither. */
void page_sequence(struct page *page, const struct sequence *sequence);
void json_sequence(struct json_writer *json, const struct sequence *sequence);

/* Starts a line of the verdict: "ok" or "FAIL", in six columns. */
void page_mark(const struct page *page, bool failed);

/* The id, and its text in quotes if there is a vocabulary. */
void page_token(const struct page *page, int32_t token);

/* Only the text, after a space. */
void page_token_text(FILE *out, const struct page *page, int32_t token);

struct phrase {
    char text[80];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* A number in this format of printf, or "?" for NaN. */
#define KNOWN_PHRASE(format, value) (isnan(value) ? phrase_of("?") : phrase_of(format, value))

/* "1 row", "2 rows". */
struct phrase counted(uint64_t count, const char *noun);

/* Never 0% or 100% unless the share is exactly that. NaN gives "?". */
struct phrase percent(double share);

/* Tables for programs. */

enum table_format { TABLE_TSV, TABLE_CSV, TABLE_JSONL };

/* It streams a cell at a time. Set `out` and `format`, and zero the rest.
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

/* Empty if it is not finite. */
void table_real(struct table_writer *table, const char *key, double value);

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

/* Tables for people. Lines wait as TSV, and are printed in batches once their widths are known, so
 * a table may be of any length. It must not be moved once begun. Zeroed, it may be ended. */
struct aligned_table {
    FILE *out;
    enum tone tone; /* of the cells added from now on; each new line starts plain */

    /* A table that is wider than `width`, unless that is 0, is shown in parts, one below the other.
     * Each part starts with the first `key_columns`. */
    size_t width, key_columns;

    struct page *page;
    const char *layout;
    char *text;
    size_t length, cell_count, column_count;
    struct aligned_column *columns;
};

/* `layout` has a letter for each column: l or r for its alignment, b for bars, s for short bars.
 * `headings` are separated by `|`. A column with nothing under its heading is left out.
 *
 * If both are NULL, the caller writes TSV to `out`, the heading first. Then numbers go to the
 * right, an empty cell is a dash, and the heading is repeated whenever a column grows. */
void aligned_begin(struct aligned_table *table, struct page *page, const char *layout,
                   const char *headings);

/* Each fills the next cell. A line ends when it is full. */
void aligned_add(struct aligned_table *table, const char *format, ...) PRINTF_LIKE(2, 3);
void aligned_skip(struct aligned_table *table);
void aligned_token(struct aligned_table *table, int32_t token);
void aligned_bar(struct aligned_table *table, double share);

/* Prints the lines that wait. Columns only grow. */
void aligned_show(struct aligned_table *table);

/* Prints the last lines, and frees the table. */
void aligned_end(struct aligned_table *table);

#endif
