/* Where a sweep's results end up: in lines on stdout and a plot, or in a shard's file. */
#ifndef CLI_SWEEP_LEDGER_H
#define CLI_SWEEP_LEDGER_H

#include "cli/sweep/outfile.h"
#include "cli/sweep/partial.h"
#include "cli/sweep/plot.h"
#include "cli/sweep/print.h"

/* Zeroed, it may be freed. */
struct ledger {
    struct table *table;
    int format;
    struct totals totals; /* unless the table is `per_row` */
    struct printer printer;
    struct plot plot;
    struct outfile picture, shard;
    struct wire wire;
    struct extent extent; /* the caller's to fill, but for `table_hash` */
};

/* Reads --format, --plot and --partial, and refuses now what could not be done at the end. */
bool ledger_open(struct ledger *ledger, struct table *table, const struct flags *flags,
                 struct error *error);
bool ledger_add_row(struct ledger *ledger, const struct row_results *row, struct error *error);

/* After a run that is not `whole`, the totals so far are printed, but no file appears. */
bool ledger_close(struct ledger *ledger, bool whole, struct error *error);
void ledger_free(struct ledger *ledger);

#endif
