/* A sweep's lines on stdout. */
#ifndef CLI_SWEEP_PRINT_H
#define CLI_SWEEP_PRINT_H

#include "cli/sweep/totals.h"

#define SWEEP_FORMATS "tsv|csv|jsonl"
enum sweep_format { SWEEP_TSV, SWEEP_CSV, SWEEP_JSONL };

/* Zeroed, it may be freed. */
struct printer {
    const struct sweep_layout *layout;
    enum sweep_format format;
    const struct pieces *pieces; /* or NULL; the caller sets it, for a last column of --per-row */
    bool quote_seeds;
    char *prefixes; /* for each chain, its lines up to the seed; each ends in a NUL */
};

/* Prints the heading line, if the format has one. */
bool printer_begin(struct printer *printer, const struct sweep_layout *layout,
                   enum sweep_format format, struct error *error);
void printer_free(struct printer *printer);

bool print_row(const struct printer *printer, const struct row_results *row, struct error *error);
bool print_totals(const struct printer *printer, const struct totals *totals, struct error *error);

#endif
