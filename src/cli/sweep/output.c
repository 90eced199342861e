#include "cli/sweep/output.h"

#include "base/clock.h"
#include "report/escape.h"

#include <inttypes.h>
#include <math.h>

/* At a terminal, the lines of --per-row wait this long, so that they can be aligned together. */
#define SHOW_EVERY_NS 200000000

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
    const char *shard = flags_get(flags, "partial");
    output->layout = layout;
    output->next_show = clock_ns() + SHOW_EVERY_NS;
    measures_describe(layout, output->measures, &output->table);
    output->table.source = &output->totals;
    if (!totals_init(&output->totals, layout, error))
        return false;
    if (shard)
        return open_shard(output, shard, error);
    if (!printer_open(&output->printer, &output->table, flags, error) ||
        !plot_file_open(&output->plot, &output->table, flags, error))
        return false;
    if (layout->per_row)
        printer_heading(&output->printer, (const char *[]){"row", NULL},
                        (const char *[]){output->pieces ? "text" : NULL, NULL});
    return true;
}

static bool print_row(struct sweep_output *output, const struct row_results *row,
                      struct error *error) {
    const struct sweep_layout *layout = output->layout;
    struct printer *printer = &output->printer;
    double values[MOST_MEASURES];
    for (size_t chain = 0; chain < layout->shown; chain++) {
        if (totals_has_stopped(&output->totals, chain))
            continue;
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
            struct setting_result outcome = outcome_of(layout, row, chain, seed);
            measures_of_outcome(outcome, values);
            printer_start_line(printer, chain, seed);
            table_uint(&printer->table, "row", row->number);
            printer_measures(printer, values);
            /* Always in quotes, because most tokens start with a space. */
            if (output->pieces && outcome.marks & MARK_TOKEN_UNKNOWN)
                table_literal(&printer->table, "text", NULL);
            else if (output->pieces)
                table_text(&printer->table, "text", token_text(output->pieces, outcome.token),
                           true);
            if (printer->table.format == TABLE_JSONL)
                table_literal(&printer->table, "certain",
                              outcome.marks & MARKS_UNCERTAIN ? "false" : "true");
            if (!printer_end_line(printer, error))
                return false;
        }
    }
    if (!printer->terminal.lines || (!output->live && clock_ns() < output->next_show))
        return true;
    output->next_show = clock_ns() + SHOW_EVERY_NS;
    return printer_show(printer, error);
}

/* Only the first file's header says whether rows may be partial. */
static bool fits_shard(const struct sweep_layout *layout, const struct row_results *row) {
    bool known = !isnan(row->raw.log_weight);
    for (size_t i = 0; i < layout->draws; i++)
        known &= !layout_marks(layout, row)[i];
    return known || layout->extras & EXTRA_MARKS;
}

bool sweep_output_add_row(struct sweep_output *output, const struct row_results *row,
                          struct error *error) {
    bool to_shard = output->shard_file.stream, ok = true;
    if (to_shard && !fits_shard(output->layout, row))
        return fail(error,
                    "--partial: row %" PRIu64
                    " lists only its top tokens, and a shard that starts with full rows cannot "
                    "record what that leaves unknown; run the sweep without shards",
                    row->number);
    if (output->layout->per_row && to_shard) {
        shard_row(&output->shard, output->layout, (struct row_results *)row);
        ok = outfile_ok(&output->shard_file, error);
    } else if (output->layout->per_row) {
        ok = print_row(output, row, error);
    }
    totals_add_row(&output->totals, row);
    return ok;
}

bool sweep_output_has_stopped(const struct sweep_output *output) {
    bool stopped = output->layout;
    for (size_t i = 0; stopped && i < output->layout->shown; i++)
        stopped = totals_has_stopped(&output->totals, i);
    return stopped;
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
    if (output->layout->per_row)
        return !output->printer.terminal.lines || printer_show(&output->printer, error);
    if (!whole && output->extent.end == output->extent.first)
        return true;
    bool counts_uncertain = output->printer.table.format == TABLE_JSONL;
    for (size_t i = 0; i < output->layout->shown_draws; i++)
        counts_uncertain |= output->totals.marks[i].uncertain_rows > 0;
    bool printed =
        printer_all(&output->printer, counts_uncertain ? output->totals.marks : NULL, error);
    output->has_totals = true;
    snprintf(output->table.caption, sizeof output->table.caption, "%s of %u logits",
             counted(output->extent.end - output->extent.first, "row").text,
             output->layout->vocab_size);
    return whole ? plot_file_finish(&output->plot, printed, error) : printed;
}

void sweep_output_free(struct sweep_output *output) {
    totals_free(&output->totals);
    printer_free(&output->printer);
    plot_file_free(&output->plot);
    outfile_free(&output->shard_file);
}
