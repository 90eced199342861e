/* Turns a sweep's table into a chart: chooses the axes and the curves, and averages the seeds. */
#ifndef REPORT_SWEEP_PLOT_H
#define REPORT_SWEEP_PLOT_H

#include "report/chart.h"

#define NO_COLUMN SIZE_MAX

/* With neither kind of x, the plot chooses one. */
struct plot_choice {
    size_t x_flag;    /* a column of the layout, one past the last for the seed, or NO_COLUMN */
    size_t x_measure; /* or NO_COLUMN */
    struct measure_list y;
};

/* A zeroed one can be freed. */
struct plot {
    const struct sweep_table *table;
    struct chart *chart;
    size_t x_flag;
    size_t along[MOST_CURVES]; /* the column that each curve follows, or NO_COLUMN */
    uint16_t *rows;            /* for each chain, its row of the chart */
    size_t *counts;            /* of the values in each of the chart's spreads */
};

/* Refuses a table that cannot be drawn. It needs no values yet, and must outlive the plot. */
bool plot_init(struct plot *plot, const struct sweep_table *table, const struct plot_choice *choice,
               struct error *error);

/* Once, when the table has its values. */
void plot_draw(struct plot *plot, FILE *out);
void plot_free(struct plot *plot);

#endif
