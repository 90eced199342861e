/* Tables for programs and for people. */
#include "cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { BAR_WIDTH = 16, TABLE_GUTTER = 2 };

/* Writes what comes before a cell. Returns whether the cell is to be written as JSON. */
static bool begin_cell(struct table_writer *table) {
    bool json = table->format == TABLE_JSONL;
    if (json && !table->in_row)
        table->json = json_begin(table->out, NULL);
    if (!json && table->in_row)
        putc(table->format == TABLE_TSV ? '\t' : ',', table->out);
    table->in_row = true;
    return json;
}

void table_heading(struct table_writer *table, const char *name) {
    if (table->format != TABLE_JSONL)
        table_literal(table, NULL, name);
}

void table_literal(struct table_writer *table, const char *key, const char *value) {
    if (begin_cell(table))
        json_raw(&table->json, key, value ? value : "null");
    else if (value)
        fputs(value, table->out);
}

void table_int(struct table_writer *table, const char *key, int64_t value) {
    if (begin_cell(table))
        json_int(&table->json, key, value);
    else
        fputs(digits_of_int(value).text, table->out);
}

void table_uint(struct table_writer *table, const char *key, uint64_t value) {
    if (begin_cell(table))
        json_uint(&table->json, key, value);
    else
        fprintf(table->out, "%" PRIu64, value);
}

void table_real(struct table_writer *table, const char *key, double value) {
    if (begin_cell(table))
        json_real(&table->json, key, value);
    else if (isfinite(value))
        fputs(digits_of_probability(value).text, table->out);
}

static bool is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}

void table_text(struct table_writer *table, const char *key, struct piece text, bool quoted) {
    if (begin_cell(table)) {
        json_piece(&table->json, key, text);
        return;
    }
    bool csv = table->format == TABLE_CSV;
    for (size_t i = 0; i < text.length; i++)
        quoted |= is_one_of(text.bytes[i], csv ? "\",; " : "\"");
    fputs(quoted ? "\"" : "", table->out);
    /* A spreadsheet may drop spaces and quotes before it looks for the sign of a formula. */
    size_t sign = 0;
    while (sign < text.length && is_one_of(text.bytes[sign], " \"'"))
        sign++;
    bool is_formula = sign < text.length && is_one_of(text.bytes[sign], "=+-@");
    if (is_formula && csv) {
        putc('\'', table->out);
    } else if (is_formula) {
        text_in_cell(table->out, (struct piece){text.bytes, sign});
        write_escaped(table->out, text.bytes + sign, 1);
        text = (struct piece){text.bytes + sign + 1, text.length - sign - 1};
    }
    text_in_cell(table->out, text);
    fputs(quoted ? "\"" : "", table->out);
}

void table_end_row(struct table_writer *table) {
    if (table->in_row && table->format == TABLE_JSONL)
        json_end(&table->json);
    else if (table->in_row)
        putc('\n', table->out);
    table->in_row = false;
}

/* A prefix that has cells ends in a comma, which tells one empty cell from no cell. */
void table_end_prefix(struct table_writer *table) {
    if (table->in_row)
        putc(',', table->out);
    putc(0, table->out);
    table->in_row = false;
}

void table_prefix(struct table_writer *table, const char *prefix) {
    if (!*prefix)
        return;
    /* Beginning a line of JSON writes the brace that the prefix starts with. */
    size_t brace = begin_cell(table);
    fwrite(prefix + brace, 1, strlen(prefix) - brace - 1, table->out);
    table->json.after_value = true;
}

void aligned_begin(struct aligned_table *table, struct page *page, const char *layout,
                   const char *headings) {
    *table = (struct aligned_table){.page = page, .layout = layout, .columns = strlen(layout)};
    for (size_t i = 0; i < table->columns; i++) {
        int length = (int)strcspn(headings, "|");
        table->headings[i] =
            (struct aligned_cell){phrase_of("%.*s", length, headings), NO_TOKEN, 0, TONE_FAINT};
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

static size_t cell_width(const struct aligned_table *table, const struct aligned_cell *cell) {
    return strlen(cell->phrase.text) + page_token_text(NULL, table->page, cell->token) +
           draw_bar(NULL, cell->bar);
}

/* Spaces are written only before the next cell, so that no line ends in spaces. */
static void table_print_line(const struct aligned_table *table, const struct aligned_cell *cells) {
    size_t pending = 0;
    for (size_t i = 0; i < table->columns; i++) {
        const struct aligned_cell *cell = &cells[i];
        size_t width = table->widths[i] ? cell_width(table, cell) : 0;
        size_t spare = table->widths[i] - width;
        bool right = table->layout[i] == 'r';
        if (width) {
            printf("%*s", (int)(pending + (right ? spare : 0)), "");
            page_set_tone(table->page, TONE_PLAIN, cell->tone);
            fputs(cell->phrase.text, stdout);
            page_token_text(stdout, table->page, cell->token);
            draw_bar(stdout, cell->bar);
            page_set_tone(table->page, cell->tone, TONE_PLAIN);
            pending = (right ? 0 : spare) + TABLE_GUTTER;
        } else if (spare) {
            pending += spare + TABLE_GUTTER;
        }
    }
    putchar('\n');
}

static void widen_for(struct aligned_table *table, size_t column, const struct aligned_cell *cell) {
    size_t width = cell_width(table, cell);
    table->widths[column] = width > table->widths[column] ? width : table->widths[column];
}

/* Right-aligns the ids, so that the texts after them start in the same column. */
static void align_tokens(struct aligned_table *table, size_t column) {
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

void aligned_end(struct aligned_table *table) {
    if (table->cell_count == 0)
        return;
    bool first = true;
    for (size_t column = 0; column < table->columns; column++) {
        first &= table->widths[column] == 0;
        align_tokens(table, column);
        for (size_t i = column; i < table->cell_count; i += table->columns)
            widen_for(table, column, &table->cells[i]);
        if (table->widths[column])
            widen_for(table, column, &table->headings[column]);
    }
    if (first) {
        page_paragraph(table->page);
        table_print_line(table, table->headings);
    }
    for (size_t i = 0; i < table->cell_count; i += table->columns)
        table_print_line(table, &table->cells[i]);
    table->cell_count = 0;
}

static struct aligned_cell *table_next_cell(struct aligned_table *table) {
    if (table->cell_count == ALIGNED_LINES * table->columns)
        aligned_end(table);
    struct aligned_cell *cell = &table->cells[table->cell_count++];
    *cell = (struct aligned_cell){.token = NO_TOKEN, .tone = table->tone};
    if (table->cell_count % table->columns == 0)
        table->tone = TONE_PLAIN;
    return cell;
}

void aligned_add(struct aligned_table *table, const char *format, ...) {
    struct phrase *phrase = &table_next_cell(table)->phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase->text, sizeof phrase->text, format, arguments);
    va_end(arguments);
}

void aligned_skip(struct aligned_table *table) {
    table_next_cell(table);
}

void aligned_token(struct aligned_table *table, int32_t token) {
    struct aligned_cell *cell = table_next_cell(table);
    cell->token = token;
    if (token != NO_TOKEN)
        cell->phrase = phrase_of("%d", token);
}

void aligned_bar(struct aligned_table *table, double share) {
    double length = table->layout[table->cell_count % table->columns] == 's' ? share / 2 : share;
    struct aligned_cell *cell = table_next_cell(table);
    cell->bar = table->page->terminal ? length : 0;
    cell->tone = cell->tone == TONE_PLAIN ? TONE_BAR : cell->tone;
}

enum { TERMINAL_TABLE_GUTTER = 2 };

struct terminal_column {
    size_t width;
    bool has_text; /* so it is aligned to the left */
};

bool terminal_table_open(struct terminal_table *table, struct error *error) {
    return (table->lines = open_memstream(&table->text, &table->length)) || fail_memory(error);
}

void terminal_table_free(struct terminal_table *table) {
    if (table->lines)
        fclose(table->lines);
    free(table->text);
    free(table->heading);
    free(table->columns);
}

/* Moves `at` past the cell and its separator. An empty cell is shown as a dash. */
static struct piece terminal_table_next_cell(const char **at) {
    struct piece cell = {*at, strcspn(*at, "\t\n")};
    *at += cell.length + 1;
    return cell.length ? cell : (struct piece){"-", 1};
}

static size_t width_of(struct piece cell) {
    size_t width = 0;
    for (size_t i = 0; i < cell.length;) {
        struct utf8 character = utf8_next(cell.bytes + i, cell.length - i);
        int own = wcwidth((wchar_t)character.code);
        width += own < 0 ? 1 : (size_t)own;
        i += character.length;
    }
    return width;
}

/* Returns whether a column has grown. */
static bool fit(struct terminal_table *table, const char *at, const char *end, bool is_heading) {
    bool grown = false;
    for (size_t i = 0; at < end; i = (i + 1) % table->column_count) {
        struct terminal_column *column = &table->columns[i];
        struct piece cell = terminal_table_next_cell(&at);
        size_t width = width_of(cell);
        grown |= width > column->width;
        column->width = width > column->width ? width : column->width;
        column->has_text |= !is_heading && strspn(cell.bytes, "0123456789.e+-") < cell.length;
    }
    return grown;
}

/* Prints the key columns, and those from `first` to before `end`. Returns the next line. */
static const char *terminal_table_print_line(const struct terminal_table *table, const char *at,
                                             size_t first, size_t end) {
    size_t spaces = 0; /* written only before a cell, so that no line ends in spaces */
    for (size_t i = 0; i < table->column_count; i++) {
        const struct terminal_column *column = &table->columns[i];
        struct piece cell = terminal_table_next_cell(&at);
        if (i >= end || (i >= table->key_columns && i < first))
            continue;
        size_t spare = column->width - width_of(cell);
        printf("%*s%.*s", (int)(spaces + (column->has_text ? 0 : spare)), "", (int)cell.length,
               cell.bytes);
        spaces = TERMINAL_TABLE_GUTTER + (column->has_text ? spare : 0);
    }
    putchar('\n');
    return at;
}

/* Keys that take most of the width would leave a column to each part, so then there is one part. */
static size_t part_end(const struct terminal_table *table, size_t first) {
    size_t used = 0, end = first;
    for (size_t i = 0; i < table->key_columns; i++)
        used += table->columns[i].width + TERMINAL_TABLE_GUTTER;
    if (3 * used >= 2 * table->width)
        return table->column_count;
    while (end < table->column_count &&
           (end == first || used + table->columns[end].width <= table->width))
        used += table->columns[end++].width + TERMINAL_TABLE_GUTTER;
    return end;
}

static bool take_heading(struct terminal_table *table, const char **at, struct error *error) {
    size_t length = strcspn(*at, "\n") + 1;
    table->column_count = 1;
    for (size_t i = 0; i < length; i++)
        table->column_count += (*at)[i] == '\t';
    table->heading = strndup(*at, length);
    table->columns = calloc(table->column_count, sizeof *table->columns);
    *at += length;
    return (table->heading && table->columns) || fail_memory(error);
}

bool terminal_table_show(struct terminal_table *table, struct error *error) {
    if (fflush(table->lines) != 0 || ferror(table->lines))
        return fail_memory(error);
    const char *lines = table->text, *end = lines + table->length;
    if (lines == end)
        return true;
    if (!table->heading && !take_heading(table, &lines, error))
        return false;
    bool grown = fit(table, table->heading, strchr(table->heading, 0), true);
    grown |= fit(table, lines, end, false);
    for (size_t first = table->key_columns, last; first < table->column_count; first = last) {
        last = part_end(table, first);
        if (first > table->key_columns)
            putchar('\n');
        if (grown || first > table->key_columns || last < table->column_count)
            terminal_table_print_line(table, table->heading, first, last);
        for (const char *at = lines; at < end;)
            at = terminal_table_print_line(table, at, first, last);
    }
    table->length = 0; /* musl changes it only at a write */
    return fseek(table->lines, 0, SEEK_SET) == 0 || fail_memory(error);
}
