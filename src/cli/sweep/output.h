/* Sends a sweep's results to stdout and a plot, or to a shard's file. */
#ifndef CLI_SWEEP_OUTPUT_H
#define CLI_SWEEP_OUTPUT_H

#include "cli/sweep/measures.h"
#include "cli/sweep/plot_file.h"
#include "cli/sweep/print.h"

/* A zeroed one can be freed. */
struct sweep_output {
    struct sweep_layout *layout;
    const struct pieces *pieces; /* the caller may set it, to add a column of texts to --per-row */
    bool live; /* the caller may set it: a terminal is then shown each row's lines at once */
    struct measure_info measures[MOST_MEASURES];
    struct sweep_table table;
    struct totals totals;
    struct printer printer;
    uint64_t next_show; /* a clock time */
    bool has_totals;    /* they have been printed */
    struct plot_file plot;
    struct outfile shard_file;
    struct shard shard;
    struct shard_extent extent; /* the caller fills it, except `layout_hash` */
};

/* Reads the options of the output, and refuses now what could not be done at the end. */
bool sweep_output_open(struct sweep_output *output, struct sweep_layout *layout,
                       const struct flags *flags, struct error *error);
bool sweep_output_add_row(struct sweep_output *output, const struct row_results *row,
                          struct error *error);

/* Whether every setting has met its stop token. */
bool sweep_output_has_stopped(const struct sweep_output *output);

/* If the run is not `whole`, prints the totals so far and writes no file. */
bool sweep_output_close(struct sweep_output *output, bool whole, struct error *error);
void sweep_output_free(struct sweep_output *output);

#endif
