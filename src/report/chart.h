/* Charts in SVG: a title, a legend, and a panel of curves or a heat map for each measure. */
#ifndef REPORT_CHART_H
#define REPORT_CHART_H

#include "report/chart_axis.h"
#include "report/sweep_table.h"

enum { MOST_CURVES = 12 };

/* One measure at one point: its value, and its range over the seeds. NaN where there is none. */
struct spread {
    double value, least, most;
};

struct curve {
    char label[160];
    struct chart_axis along; /* the values of its own flag, if the x axis is a measure */
};

struct chart {
    char title[128], caption[512];
    const struct measure_info *measures;
    size_t measure_count;
    struct measure_list panels; /* one without values is left out */

    struct chart_axis x, y; /* `x` has no levels if it is a measure, and `y` only in a heat map */
    size_t x_measure;
    struct curve curves[MOST_CURVES];

    /* A row for each curve, or for each level of `y`. Each point has `measure_count` spreads. */
    size_t row_count, row_length;
    struct spread *points;
};

void chart_draw(const struct chart *chart, FILE *out);

#endif
