/* --plot, --plot-x and --plot-y. */
#ifndef CLI_SWEEP_PLOT_FILE_H
#define CLI_SWEEP_PLOT_FILE_H

#include "cli/flags.h"
#include "io/outfile.h"
#include "report/sweep_plot.h"

/* A zeroed one can be freed. */
struct plot_file {
    struct plot plot;
    struct outfile file;
};

/* Refuses now what could not be drawn at the end. Without --plot it opens nothing. */
bool plot_file_open(struct plot_file *plot, const struct sweep_table *results,
                    const struct flags *flags, struct error *error);

/* Comes after the lines of a run that was complete, and returns false if `printed` is. A failed
 * write to stdout leaves an old plot alone, unless the reader only stopped early, as head(1) does.
 */
bool plot_file_finish(struct plot_file *plot, bool printed, struct error *error);
void plot_file_free(struct plot_file *plot);

#endif
