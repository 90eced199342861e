/* Tables for programs and for people. */
#include "cli/print.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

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

/* Aligned tables. TSV has no other control characters, so a cell can start with some: first its
 * tone, unless that is plain, and then TOKEN_MARK if it starts with a token's id. */

enum { TOKEN_MARK = '\a', BAR_WIDTH = 16, GUTTER = 2, BATCH_LINES = 64 };

struct aligned_column {
    size_t width;
    size_t id_digits; /* ids are aligned to the right, so that the texts after them line up */
    bool to_left;
};

struct cell {
    struct piece text;
    enum tone tone;
    size_t id_digits, indent, width; /* the width includes the indent */
};

/* Moves `at` past the cell and its separator. */
static struct cell read_cell(const struct aligned_table *table, size_t column, const char **at) {
    struct cell cell = {0};
    uint8_t first = (uint8_t)(*at)[0];
    if (first <= TONE_BAR) {
        cell.tone = (enum tone)first;
        ++*at;
    }
    if (**at == TOKEN_MARK) {
        cell.id_digits = strspn(++*at, "0123456789");
        size_t most = table->columns[column].id_digits;
        cell.width = cell.indent = most > cell.id_digits ? most - cell.id_digits : 0;
    }
    cell.text = (struct piece){*at, strcspn(*at, "\t\n")};
    *at += cell.text.length + 1;
    if (!cell.text.length && !table->layout)
        cell.text = (struct piece){"-", 1};
    for (size_t i = 0; i < cell.text.length;) {
        struct utf8 character = utf8_next(cell.text.bytes + i, cell.text.length - i);
        int width = wcwidth((wchar_t)character.code);
        cell.width += width < 0 ? 1 : (size_t)width;
        i += character.length;
    }
    return cell;
}

/* Returns whether a column has grown. */
static bool fit(struct aligned_table *table, const char *at, const char *end) {
    bool grown = false, is_heading = at == table->text;
    for (size_t i = 0; at < end; i = (i + 1) % table->column_count) {
        struct aligned_column *column = &table->columns[i];
        struct cell cell = read_cell(table, i, &at);
        if (is_heading && table->layout && !column->width)
            continue;
        grown |= cell.width > column->width;
        column->width = cell.width > column->width ? cell.width : column->width;
        column->id_digits = cell.id_digits > column->id_digits ? cell.id_digits : column->id_digits;
        column->to_left |=
            table->layout
                ? table->layout[i] != 'r'
                : !is_heading && strspn(cell.text.bytes, "0123456789.e+-") < cell.text.length;
    }
    return grown;
}

/* Prints the key columns, and those from `first` to before `end`. Returns the next line. */
static const char *print_line(const struct aligned_table *table, const char *at, size_t first,
                              size_t end) {
    size_t spaces = 0; /* written only before a cell, so that no line ends in spaces */
    for (size_t i = 0; i < table->column_count; i++) {
        const struct aligned_column *column = &table->columns[i];
        struct cell cell = read_cell(table, i, &at);
        if (!column->width || i >= end || (i >= table->key_columns && i < first))
            continue;
        size_t spare = column->width - cell.width;
        spaces += column->to_left ? 0 : spare;
        if (cell.text.length) {
            printf("%*s", (int)spaces, "");
            page_say(table->page, cell.tone, "%*s%.*s", (int)cell.indent, "", (int)cell.text.length,
                     cell.text.bytes);
            spaces = 0;
        }
        spaces += GUTTER + (column->to_left ? spare : 0);
    }
    putchar('\n');
    return at;
}

/* Keys that take most of the width would leave a column to each part, so then there is one part. */
static size_t part_end(const struct aligned_table *table, size_t first) {
    size_t used = 0, end = first;
    for (size_t i = 0; i < table->key_columns; i++)
        used += table->columns[i].width + GUTTER;
    if (3 * used >= 2 * table->width)
        return table->column_count;
    while (end < table->column_count &&
           (end == first || used + table->columns[end].width <= table->width))
        used += table->columns[end++].width + GUTTER;
    return end;
}

/* The heading stays at the start of the text, and each batch of lines overwrites the last. */
void aligned_show(struct aligned_table *table) {
    must((fflush(table->out) == 0 && !ferror(table->out)) || fail_memory(&failure));
    const char *heading = table->text, *end = heading + ftell(table->out);
    if (heading == end || (table->layout && !table->cell_count))
        return;
    const char *lines = strchr(heading, '\n') + 1;
    bool is_first = !table->columns;
    if (is_first) {
        for (const char *at = heading; at < lines; at++)
            table->column_count += *at == '\t' || *at == '\n';
        table->columns = xcalloc(table->column_count, sizeof *table->columns);
        page_paragraph(table->page);
    }
    /* The ids' indents are known only after a first pass. */
    if (table->layout)
        fit(table, lines, end);
    bool grown = fit(table, lines, end);
    fit(table, heading, lines);
    for (size_t first = table->key_columns, last; first < table->column_count; first = last) {
        last = part_end(table, first);
        if (first > table->key_columns)
            putchar('\n');
        if (is_first || (grown && !table->layout) || first > table->key_columns ||
            last < table->column_count)
            print_line(table, heading, first, last);
        for (const char *at = lines; at < end;)
            at = print_line(table, at, first, last);
    }
    table->cell_count = 0;
    must(fseek(table->out, lines - heading, SEEK_SET) == 0 || fail_memory(&failure));
}

void aligned_begin(struct aligned_table *table, struct page *page, const char *layout,
                   const char *headings) {
    *table = (struct aligned_table){.page = page, .layout = layout};
    must((table->out = open_memstream(&table->text, &table->length)) || fail_memory(&failure));
    for (const char *column = layout; column && *column; column++) {
        int length = (int)strcspn(headings, "|");
        fprintf(table->out, "%c%.*s%c", TONE_FAINT, length, headings, column[1] ? '\t' : '\n');
        headings += length + (headings[length] == '|');
    }
}

void aligned_end(struct aligned_table *table) {
    if (!table->out)
        return;
    aligned_show(table);
    fclose(table->out);
    free(table->text);
    free(table->columns);
    table->out = NULL;
}

static void open_cell(struct aligned_table *table, enum tone if_plain) {
    if (table->cell_count == BATCH_LINES * strlen(table->layout))
        aligned_show(table);
    if (table->tone || if_plain)
        putc((int)(table->tone ? table->tone : if_plain), table->out);
}

static void close_cell(struct aligned_table *table) {
    bool ends_line = ++table->cell_count % strlen(table->layout) == 0;
    putc(ends_line ? '\n' : '\t', table->out);
    table->tone = ends_line ? TONE_PLAIN : table->tone;
}

void aligned_add(struct aligned_table *table, const char *format, ...) {
    open_cell(table, TONE_PLAIN);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(table->out, format, arguments);
    va_end(arguments);
    close_cell(table);
}

void aligned_skip(struct aligned_table *table) {
    aligned_add(table, "%s", "");
}

void aligned_token(struct aligned_table *table, int32_t token) {
    open_cell(table, TONE_PLAIN);
    if (token != NO_TOKEN) {
        fprintf(table->out, "%c%d", TOKEN_MARK, token);
        page_token_text(table->out, table->page, token);
    }
    close_cell(table);
}

/* Whole blocks and then eighths, where the locale has them. */
void aligned_bar(struct aligned_table *table, double share) {
    static const char *const blocks[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    bool is_short = table->layout[table->cell_count % strlen(table->layout)] == 's';
    long eighths = lround(fmin(is_short ? share / 2 : share, 1) * BAR_WIDTH * 8);
    open_cell(table, TONE_BAR);
    for (long left = table->page->terminal ? eighths : 0; left > 0; left -= 8)
        fputs(MB_CUR_MAX > 1 ? blocks[left < 8 ? left : 8] : "#", table->out);
    close_cell(table);
}
