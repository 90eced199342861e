#include "cli/sweep/plot_file.h"

#include "cli/sweep/columns.h"

#include <errno.h>
#include <strings.h>

bool plot_file_open(struct plot_file *plot, const struct sweep_table *results,
                    const struct flags *flags, struct error *error) {
    const char *path = flags_get(flags, "plot"), *suffix = path ? strrchr(path, '.') : NULL;
    struct plot_choice choice;
    if (path && !(suffix && strcasecmp(suffix, ".svg") == 0))
        return fail(error, "--plot writes SVG, and '%s' does not end in .svg", path);
    return columns_plotted(results, flags, &choice, error) &&
           (!path || (plot_init(&plot->plot, results, &choice, error) &&
                      outfile_open(&plot->file, path, "<", error)));
}

bool plot_file_finish(struct plot_file *plot, bool printed, struct error *error) {
    if (!plot->file.stream || (!printed && errno != EPIPE))
        return printed;
    plot_draw(&plot->plot, plot->file.stream);
    return outfile_finish(&plot->file, error) && printed;
}

void plot_file_free(struct plot_file *plot) {
    plot_free(&plot->plot);
    outfile_free(&plot->file);
}
