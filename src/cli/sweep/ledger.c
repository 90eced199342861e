#include "cli/sweep/ledger.h"

#include <strings.h>

static bool open_shard(struct ledger *ledger, const char *path, struct error *error) {
    if (!outfile_open(&ledger->shard, path, PARTIAL_START, error))
        return false;
    ledger->wire.file = ledger->shard.stream;
    wire_table(&ledger->wire, ledger->table);
    ledger->extent.table_hash = ledger->wire.hash;
    return true;
}

bool ledger_open(struct ledger *ledger, struct table *table, const struct flags *flags,
                 struct error *error) {
    const char *picture = flags_get(flags, "plot"), *shard = flags_get(flags, "partial");
    ledger->table = table;
    if (picture && table->per_row)
        return fail(error, "--plot draws the totals, which --per-row replaces");
    const char *suffix = picture ? strrchr(picture, '.') : NULL;
    if (picture && !(suffix && strcasecmp(suffix, ".svg") == 0))
        return fail(error, "--plot writes SVG, and '%s' does not end in .svg", picture);
    return flags_choice(flags, "format", SWEEP_FORMATS, &ledger->format, error) &&
           (table->per_row || totals_init(&ledger->totals, table, error)) &&
           (!picture || (plot_init(&ledger->plot, table, error) &&
                         outfile_open(&ledger->picture, picture, "<", error))) &&
           (!shard || open_shard(ledger, shard, error)) &&
           (shard || !table->per_row ||
            printer_begin(&ledger->printer, table, ledger->format, error));
}

bool ledger_add_row(struct ledger *ledger, const struct row_results *row, struct error *error) {
    if (!ledger->table->per_row) {
        totals_add_row(&ledger->totals, row);
        return true;
    }
    if (!ledger->shard.stream)
        return print_row(&ledger->printer, row, error);
    wire_row(&ledger->wire, ledger->table, (struct row_results *)row);
    return outfile_ok(&ledger->shard, error);
}

static bool close_shard(struct ledger *ledger, struct error *error) {
    if (!ledger->table->per_row)
        wire_totals(&ledger->wire, &ledger->totals);
    partial_end(&ledger->wire, &ledger->extent);
    return outfile_finish(&ledger->shard, error);
}

bool ledger_close(struct ledger *ledger, bool whole, struct error *error) {
    if (ledger->shard.stream)
        return !whole || close_shard(ledger, error);
    if (ledger->table->per_row || (!whole && ledger->extent.end == ledger->extent.first))
        return true;
    bool drawn = true;
    if (whole && ledger->picture.stream) {
        plot_draw(&ledger->plot, &ledger->totals, ledger->picture.stream);
        drawn = outfile_finish(&ledger->picture, error);
    }
    return printer_begin(&ledger->printer, ledger->table, ledger->format, error) &&
           print_totals(&ledger->printer, &ledger->totals, error) && drawn;
}

void ledger_free(struct ledger *ledger) {
    totals_free(&ledger->totals);
    printer_free(&ledger->printer);
    plot_free(&ledger->plot);
    outfile_free(&ledger->picture);
    outfile_free(&ledger->shard);
}
