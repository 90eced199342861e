#include "report/terminal_table.h"

#include "base/pieces.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { GUTTER = 2 };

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
static struct piece next_cell(const char **at) {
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
        struct piece cell = next_cell(&at);
        size_t width = width_of(cell);
        grown |= width > column->width;
        column->width = width > column->width ? width : column->width;
        column->has_text |= !is_heading && strspn(cell.bytes, "0123456789.e+-") < cell.length;
    }
    return grown;
}

/* Prints the key columns, and those from `first` to before `end`. Returns the next line. */
static const char *print_line(const struct terminal_table *table, const char *at, size_t first,
                              size_t end) {
    size_t spaces = 0; /* written only before a cell, so that no line ends in spaces */
    for (size_t i = 0; i < table->column_count; i++) {
        const struct terminal_column *column = &table->columns[i];
        struct piece cell = next_cell(&at);
        if (i >= end || (i >= table->key_columns && i < first))
            continue;
        size_t spare = column->width - width_of(cell);
        printf("%*s%.*s", (int)(spaces + (column->has_text ? 0 : spare)), "", (int)cell.length,
               cell.bytes);
        spaces = GUTTER + (column->has_text ? spare : 0);
    }
    putchar('\n');
    return at;
}

/* Keys that take most of the width would leave a column to each part, so then there is one part. */
static size_t part_end(const struct terminal_table *table, size_t first) {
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
            print_line(table, table->heading, first, last);
        for (const char *at = lines; at < end;)
            at = print_line(table, at, first, last);
    }
    table->length = 0; /* musl changes it only at a write */
    return fseek(table->lines, 0, SEEK_SET) == 0 || fail_memory(error);
}
