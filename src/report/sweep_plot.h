/* Turns a sweep's totals into a chart: lines if one flag varies, and heat maps if two do. */
#ifndef REPORT_SWEEP_PLOT_H
#define REPORT_SWEEP_PLOT_H

#include "analysis/sweep/totals.h"
#include "report/chart.h"

/* A zeroed one can be freed. */
struct plot {
    const struct sweep_layout *layout;
    struct chart chart;
    size_t x_column, y_column; /* of the layout; one past the last stands for the seed */
    size_t *counts;            /* of the settings that each of the chart's values is made from */
};

/* Chooses the axes, and refuses a layout that cannot be drawn. */
bool plot_init(struct plot *plot, const struct sweep_layout *layout,
               bool (*takes_number)(const char *flag), struct error *error);

/* Fills in the chart's values and titles. */
void plot_fill(struct plot *plot, const struct totals *totals);
void plot_free(struct plot *plot);

#endif
