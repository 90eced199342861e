#include "cli/analysis/page.h"

#include "base/row.h"
#include "cli/report.h"
#include "cli/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { BAR_WIDTH = 16, LONGEST_TEXT = 24, GUTTER = 2 };

struct page page_for(const struct vocab *vocab) {
    return (struct page){vocab, isatty(STDOUT_FILENO), use_colour(stdout), false};
}

void page_paragraph(struct page *page) {
    if (page->started)
        putchar('\n');
    page->started = true;
}

static void set_tone(const struct page *page, enum tone from, enum tone to) {
    static const char *const codes[] = {"0", "1", "2", "1;32", "1;31", "36"};
    if (page->colour && from != to)
        printf("\033[%sm", codes[to]);
}

void page_say(const struct page *page, enum tone tone, const char *format, ...) {
    set_tone(page, TONE_PLAIN, tone);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    set_tone(page, tone, TONE_PLAIN);
}

void page_mark(const struct page *page, bool failed) {
    page_say(page, failed ? TONE_BAD : TONE_GOOD, failed ? "FAIL  " : "ok    ");
}

/* Returns the columns taken; `out` may be NULL. */
static size_t quote_text(FILE *out, const struct page *page, int32_t token) {
    if (!page->vocab || token == NO_TOKEN || !vocab_has(page->vocab, token))
        return 0;
    struct piece text = vocab_piece(page->vocab, token);
    const char *close = "\"";
    if (text.length > LONGEST_TEXT) {
        close = "\"...";
        text.length = LONGEST_TEXT;
        while (text.length > LONGEST_TEXT - 3 && (text.bytes[text.length] & 0xC0) == 0x80)
            text.length--;
    }
    if (out)
        fputs(" \"", out);
    size_t columns = 2 + text_visible(out, text) + strlen(close);
    if (out)
        fputs(close, out);
    return columns;
}

void page_token(const struct page *page, int32_t token) {
    printf("%d", token);
    quote_text(stdout, page, token);
}

struct phrase phrase_of(const char *format, ...) {
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

struct phrase counted(uint64_t count, const char *noun) {
    return phrase_of("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

struct phrase percent(double share) {
    if (share == 0 || share >= 1)
        return phrase_of("%.0f%%", 100 * share);
    if (share < 1e-4)
        return phrase_of("%.2g%%", 100 * share);
    return share > 0.9999 ? phrase_of(">99.99%%") : phrase_of("%.2f%%", 100 * share);
}

void table_begin(struct table *table, struct page *page, const char *layout, const char *headings) {
    *table = (struct table){
        .page = page, .layout = layout, .columns = strlen(layout), .headed = headings};
    for (size_t i = 0; headings && i < table->columns; i++) {
        int length = (int)strcspn(headings, "|");
        table->headings[i] =
            (struct cell){phrase_of("%.*s", length, headings), NO_TOKEN, 0, TONE_FAINT};
        headings += length + (headings[length] == '|');
    }
}

/* Whole blocks and then eighths, where the locale has them. */
static size_t draw_bar(FILE *out, double share) {
    static const char *const blocks[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    long eighths = lround(fmin(share, 1) * BAR_WIDTH * 8);
    for (long left = eighths; out && left > 0; left -= 8)
        fputs(MB_CUR_MAX > 1 ? blocks[left < 8 ? left : 8] : "#", out);
    return (size_t)(eighths + 7) / 8;
}

static size_t cell_width(const struct table *table, const struct cell *cell) {
    return strlen(cell->phrase.text) + quote_text(NULL, table->page, cell->token) +
           draw_bar(NULL, cell->bar);
}

/* Blanks are owed until something follows them, so that no line ends in any. */
static void print_line(const struct table *table, const struct cell *cells) {
    size_t owed = 0;
    for (size_t i = 0; i < table->columns; i++) {
        const struct cell *cell = &cells[i];
        size_t width = table->widths[i] ? cell_width(table, cell) : 0;
        size_t spare = table->widths[i] - width;
        bool right = table->layout[i] == 'r';
        if (width) {
            printf("%*s", (int)(owed + (right ? spare : 0)), "");
            set_tone(table->page, TONE_PLAIN, cell->tone);
            fputs(cell->phrase.text, stdout);
            quote_text(stdout, table->page, cell->token);
            draw_bar(stdout, cell->bar);
            set_tone(table->page, cell->tone, TONE_PLAIN);
            owed = (right ? 0 : spare) + GUTTER;
        } else if (spare) {
            owed += spare + GUTTER;
        }
    }
    putchar('\n');
}

static void widen_for(struct table *table, size_t column, const struct cell *cell) {
    size_t width = cell_width(table, cell);
    table->widths[column] = width > table->widths[column] ? width : table->widths[column];
}

/* Ids end in one place, so that the texts after them start in one. */
static void align_tokens(struct table *table, size_t column) {
    int digits = 0;
    for (size_t i = column; i < table->cell_count; i += table->columns) {
        int length =
            table->cells[i].token == NO_TOKEN ? 0 : (int)strlen(table->cells[i].phrase.text);
        digits = length > digits ? length : digits;
    }
    for (size_t i = column; i < table->cell_count; i += table->columns)
        if (table->cells[i].token != NO_TOKEN)
            table->cells[i].phrase = phrase_of("%*d", digits, table->cells[i].token);
}

void table_end(struct table *table) {
    if (table->cell_count == 0)
        return;
    bool first = true;
    for (size_t column = 0; column < table->columns; column++) {
        first &= table->widths[column] == 0;
        align_tokens(table, column);
        for (size_t i = column; i < table->cell_count; i += table->columns)
            widen_for(table, column, &table->cells[i]);
        if (table->headed && table->widths[column])
            widen_for(table, column, &table->headings[column]);
    }
    if (first)
        page_paragraph(table->page);
    if (first && table->headed)
        print_line(table, table->headings);
    for (size_t i = 0; i < table->cell_count; i += table->columns)
        print_line(table, &table->cells[i]);
    table->cell_count = 0;
}

static struct cell *next_cell(struct table *table) {
    if (table->cell_count == TABLE_LINES * table->columns)
        table_end(table);
    struct cell *cell = &table->cells[table->cell_count++];
    *cell = (struct cell){.token = NO_TOKEN, .tone = table->tone};
    if (++table->column == table->columns) {
        table->column = 0;
        table->tone = TONE_PLAIN;
    }
    return cell;
}

void table_add(struct table *table, const char *format, ...) {
    struct phrase *phrase = &next_cell(table)->phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase->text, sizeof phrase->text, format, arguments);
    va_end(arguments);
}

void table_skip(struct table *table) {
    next_cell(table);
}

void table_token(struct table *table, int32_t token) {
    struct cell *cell = next_cell(table);
    cell->token = token;
    if (token != NO_TOKEN)
        cell->phrase = phrase_of("%d", token);
}

void table_bar(struct table *table, double share) {
    double length = table->layout[table->column] == 's' ? share / 2 : share;
    struct cell *cell = next_cell(table);
    cell->bar = table->page->terminal ? length : 0;
    cell->tone = cell->tone == TONE_PLAIN ? TONE_BAR : cell->tone;
}
