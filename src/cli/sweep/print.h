/* A sweep's lines on stdout. */
#ifndef CLI_SWEEP_PRINT_H
#define CLI_SWEEP_PRINT_H

#include "analysis/sweep/totals.h"
#include "report/table.h"

/* In the order of enum table_format. */
#define SWEEP_FORMATS "tsv|csv|jsonl"

/* Start it zeroed. A zeroed one can be freed. */
struct printer {
    const struct pieces *pieces; /* the caller may set it, to add a column of texts to --per-row */
    const uint64_t *uncertain_rows; /* for each setting; NULL if there are none */
    const struct sweep_layout *layout;
    struct table_writer table;
    bool quote_seeds;
    char *prefixes; /* for each chain, its cells before the seed, ended by a NUL */
};

/* Prints the heading line, if the format has one. */
bool printer_begin(struct printer *printer, const struct sweep_layout *layout,
                   enum table_format format, struct error *error);
void printer_free(struct printer *printer);

/* Prints a line for each setting: of `row`, or if that is NULL of `totals`. */
bool print_lines(struct printer *printer, const struct row_results *row,
                 const struct totals *totals, struct error *error);

#endif
