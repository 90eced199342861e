/* The measures that --columns, --plot-x and --plot-y name. */
#ifndef CLI_SWEEP_COLUMNS_H
#define CLI_SWEEP_COLUMNS_H

#include "cli/flags.h"
#include "report/sweep_plot.h"

struct column_name {
    char text[48];
};

/* A flag as an identifier that pandas, SQL and jq take without quotes. */
struct column_name column_of_flag(const char *flag);

/* What --columns chooses, or else the usual measures. */
bool columns_printed(const struct sweep_table *table, const struct flags *flags,
                     struct measure_list *list, struct error *error);

/* What --plot-x and --plot-y choose. Without --plot they are refused, and nothing is chosen. */
bool columns_plotted(const struct sweep_table *table, const struct flags *flags,
                     struct plot_choice *choice, struct error *error);

/* Every measure that is printed or plotted. Others need not be computed. */
bool columns_wanted(const struct sweep_table *table, const struct flags *flags,
                    struct measure_list *list, struct error *error);

#endif
