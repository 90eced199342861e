/* Shows lines of TSV as aligned columns, for a table of any number of columns. */
#ifndef REPORT_TERMINAL_TABLE_H
#define REPORT_TERMINAL_TABLE_H

#include "base/error.h"

#include <stdio.h>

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

#endif
