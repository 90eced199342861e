/* Sends a sweep's results to stdout and a plot, or to a shard's file. */
#ifndef CLI_SWEEP_OUTPUT_H
#define CLI_SWEEP_OUTPUT_H

#include "cli/flags.h"
#include "cli/sweep/outfile.h"
#include "cli/sweep/print.h"
#include "format/shard.h"
#include "report/sweep_plot.h"

/* A zeroed one can be freed. */
struct sweep_output {
    struct sweep_layout *layout;
    int format;
    struct totals totals;     /* unless the layout is `per_row` */
    uint64_t *uncertain_rows; /* for each setting; NULL until there is one */
    struct printer printer;
    struct plot plot;
    struct outfile plot_file, shard_file;
    struct shard shard;
    struct shard_extent extent; /* the caller fills it, except `layout_hash` */
};

/* Reads --format, --plot and --partial, and refuses now what could not be done at the end. */
bool sweep_output_open(struct sweep_output *output, struct sweep_layout *layout,
                       const struct flags *flags, struct error *error);
bool sweep_output_add_row(struct sweep_output *output, const struct row_results *row,
                          struct error *error);

/* If the run is not `whole`, prints the totals so far and writes no file. */
bool sweep_output_close(struct sweep_output *output, bool whole, struct error *error);
void sweep_output_free(struct sweep_output *output);

#endif
