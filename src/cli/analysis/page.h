/* Readable reports on stdout: sentences, aligned tables and, at a terminal, bars and colour. */
#ifndef CLI_ANALYSIS_PAGE_H
#define CLI_ANALYSIS_PAGE_H

#include "format/vocab.h"

#include <stdio.h>

enum tone { TONE_PLAIN, TONE_STRONG, TONE_FAINT, TONE_GOOD, TONE_BAD, TONE_BAR };

struct page {
    const struct vocab *vocab; /* or NULL */
    bool terminal, colour;
    bool started; /* a paragraph has been begun */
};

struct page page_for(const struct vocab *vocab);

/* Leaves an empty line, unless this is the first paragraph. */
void page_paragraph(struct page *page);
void page_say(const struct page *page, enum tone tone, const char *format, ...) PRINTF_LIKE(3, 4);

/* Starts a line of the verdict: "ok" or "FAIL", in six columns. */
void page_mark(const struct page *page, bool failed);

/* The id, and its text in quotes if there is a vocabulary. */
void page_token(const struct page *page, int32_t token);

struct phrase {
    char text[80];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* "1 row", "2 rows". */
struct phrase counted(uint64_t count, const char *noun);

/* Never 0% or 100% unless the share is exactly that. */
struct phrase percent(double share);

enum { TABLE_COLUMNS = 10, TABLE_LINES = 64 };

struct cell {
    struct phrase phrase;
    int32_t token; /* whose text follows the phrase, or NO_TOKEN */
    double bar;
    enum tone tone;
};

/* A table holds some lines back to find its widths, and then prints them: it may be of any length.
 * A column with nothing under its heading is left out. */
struct table {
    struct page *page;
    const char *layout;
    enum tone tone; /* of the cells added from now on; each new line starts plain */
    size_t columns, column, cell_count;
    size_t widths[TABLE_COLUMNS];
    bool headed;
    struct cell headings[TABLE_COLUMNS], cells[TABLE_LINES * TABLE_COLUMNS];
};

/* `layout` has a letter for each column: l and r align it, b holds bars, and s short ones.
 * `headings` has its words between `|`, or is NULL. */
void table_begin(struct table *table, struct page *page, const char *layout, const char *headings);

/* Each fills the next cell. */
void table_add(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);
void table_skip(struct table *table);
void table_token(struct table *table, int32_t token);
void table_bar(struct table *table, double share);

void table_end(struct table *table);

#endif
