#include "cli/sweep/output.h"

#include "cli/report.h"
#include "cli/sweep/values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

static bool open_shard(struct sweep_output *output, const char *path, struct error *error) {
    if (!outfile_open(&output->shard_file, path, SHARD_START, error))
        return false;
    output->shard.file = output->shard_file.stream;
    shard_layout(&output->shard, output->layout);
    output->extent.layout_hash = output->shard.hash;
    return true;
}

bool sweep_output_open(struct sweep_output *output, struct sweep_layout *layout,
                       const struct flags *flags, struct error *error) {
    const char *plot_file = flags_get(flags, "plot"), *shard = flags_get(flags, "partial");
    output->layout = layout;
    if (plot_file && layout->per_row)
        return fail(error, "--plot draws the totals, which --per-row replaces");
    const char *suffix = plot_file ? strrchr(plot_file, '.') : NULL;
    if (plot_file && !(suffix && strcasecmp(suffix, ".svg") == 0))
        return fail(error, "--plot writes SVG, and '%s' does not end in .svg", plot_file);
    return flags_choice(flags, "format", SWEEP_FORMATS, &output->format, error) &&
           (layout->per_row || totals_init(&output->totals, layout, error)) &&
           (!plot_file || (plot_init(&output->plot, layout, flag_takes_number, error) &&
                           outfile_open(&output->plot_file, plot_file, "<", error))) &&
           (!shard || open_shard(output, shard, error)) &&
           (shard || !layout->per_row ||
            printer_begin(&output->printer, layout, output->format, error));
}

static bool count_uncertain(struct sweep_output *output, const struct row_results *row,
                            struct error *error) {
    const struct sweep_layout *layout = output->layout;
    if (!output->uncertain_rows &&
        !(output->uncertain_rows = calloc(layout->shown_draws, sizeof(uint64_t))))
        return fail_memory(error);
    output->printer.uncertain_rows = output->uncertain_rows;
    for (size_t chain = 0; chain < layout->shown; chain++)
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++)
            output->uncertain_rows[layout->chains[chain].first_draw + seed] +=
                outcome_of(layout, row, chain, seed).uncertain;
    return true;
}

bool sweep_output_add_row(struct sweep_output *output, const struct row_results *row,
                          struct error *error) {
    if (output->shard_file.stream && (row->uncertain || isnan(row->raw.log_weight)))
        return fail(error,
                    "--partial: %s row %" PRIu64
                    " is not known, because only leading tokens are listed, and a shard cannot "
                    "record that; run the sweep in one piece",
                    row->uncertain ? "a setting's result in" : "the missing mass of", row->number);
    if (row->uncertain && !count_uncertain(output, row, error))
        return false;
    if (!output->layout->per_row) {
        totals_add_row(&output->totals, row);
        return true;
    }
    if (!output->shard_file.stream)
        return print_lines(&output->printer, row, NULL, error);
    shard_row(&output->shard, output->layout, (struct row_results *)row);
    return outfile_ok(&output->shard_file, error);
}

static bool close_shard(struct sweep_output *output, struct error *error) {
    if (!output->layout->per_row)
        totals_transfer(&output->totals, &output->shard);
    shard_end(&output->shard, &output->extent);
    return outfile_finish(&output->shard_file, error);
}

bool sweep_output_close(struct sweep_output *output, bool whole, struct error *error) {
    if (output->shard_file.stream)
        return !whole || close_shard(output, error);
    if (output->layout->per_row || (!whole && output->extent.end == output->extent.first))
        return true;
    bool printed = printer_begin(&output->printer, output->layout, output->format, error) &&
                   print_lines(&output->printer, NULL, &output->totals, error) &&
                   (fflush(stdout) == 0 || stdout_ok(error));
    /* A failed run leaves an old plot alone. But a reader such as head(1) may stop early. */
    if (!whole || !output->plot_file.stream || (!printed && errno != EPIPE))
        return printed;
    plot_fill(&output->plot, &output->totals);
    chart_draw(&output->plot.chart, output->plot_file.stream);
    return outfile_finish(&output->plot_file, error) && printed;
}

void sweep_output_free(struct sweep_output *output) {
    totals_free(&output->totals);
    free(output->uncertain_rows);
    printer_free(&output->printer);
    plot_free(&output->plot);
    outfile_free(&output->plot_file);
    outfile_free(&output->shard_file);
}
