/* The measures of a sweep of dumps: their names, and their values on a line of --per-row. */
#ifndef CLI_SWEEP_MEASURES_H
#define CLI_SWEEP_MEASURES_H

#include "analysis/sweep/totals.h"
#include "cli/flags.h"
#include "report/sweep_table.h"

/* Describes the totals, or the lines of --per-row, in `table` and the `measures` that it points to.
 * A measure needs the layout's `extras` to have its bit. */
void measures_describe(const struct sweep_layout *layout,
                       struct measure_info measures[MOST_MEASURES], struct sweep_table *table);

/* Sets the layout's `extras` and `chosen` from --columns and the plot's flags. */
bool measures_choose(struct sweep_layout *layout, const struct flags *flags, struct error *error);

void measures_of_outcome(struct setting_result outcome, double values[MOST_MEASURES]);

#endif
