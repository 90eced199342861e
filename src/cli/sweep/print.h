/* A sweep's lines on stdout: each has a setting's flags, and then the chosen measures. */
#ifndef CLI_SWEEP_PRINT_H
#define CLI_SWEEP_PRINT_H

#include "cli/flags.h"
#include "format/shard.h"
#include "report/sweep_table.h"
#include "report/table.h"
#include "report/terminal_table.h"

/* In the order of enum table_format. */
#define SWEEP_FORMATS "tsv|csv|jsonl"

/* Start it zeroed. A zeroed one can be freed. It must not be moved once open. */
struct printer {
    const struct sweep_table *results;
    struct measure_list columns;
    struct table_writer table;
    struct terminal_table terminal; /* open if stdout is a terminal and --format is not given */
    size_t waiting_lines;
    bool quote_seeds;
    char *prefix_text;     /* for each chain, its cells before the seed, ended by a NUL */
    const char **prefixes; /* where each starts */
};

/* Reads --format and --columns, and prints nothing. `results` must outlive the printer. */
bool printer_open(struct printer *printer, const struct sweep_table *results,
                  const struct flags *flags, struct error *error);
void printer_free(struct printer *printer);

/* Prints the heading and every line of the results. Unless `marks` is NULL, a last column counts
 * each line's uncertain rows. */
bool printer_all(struct printer *printer, const struct mark_total *marks, struct error *error);

/* For lines that are printed as they come. `before` and `after` name the caller's own columns on
 * each side of the measures; each ends with NULL. */
void printer_heading(struct printer *printer, const char *const *before, const char *const *after);

/* A line is: printer_start_line, the caller's cells (written to `table`), printer_measures, more
 * cells, and printer_end_line. */
void printer_start_line(struct printer *printer, size_t chain, size_t seed);
void printer_measures(struct printer *printer, const double *values);
bool printer_end_line(struct printer *printer, struct error *error);

/* At a terminal, lines wait to be aligned until this is called. Elsewhere it does nothing. */
bool printer_show(struct printer *printer, struct error *error);

#endif
