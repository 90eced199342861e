/* The table writer: TSV, CSV and JSON lines for programs, and aligned columns for people. */
#ifndef REPORT_TABLE_H
#define REPORT_TABLE_H

#include "report/json.h"
#include "report/page.h"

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

#endif
