/* Charts in SVG: a title, a legend, and a panel of curves or a heat map for each measure. */
#ifndef SWEEP_CHART_H
#define SWEEP_CHART_H

#include "sweep/sweep.h"

enum { MOST_LEVELS = 1000, MOST_CURVES = 12 };

/* An axis over the values of a flag. Its levels are in order, each once. */
struct chart_axis {
    const char *name; /* without dashes */
    bool numeric;
    size_t count;
    struct level {
        char *text;   /* owned */
        double order; /* its number; infinite for a word, which goes at an end of the axis */
    } levels[MOST_LEVELS];
};

/* One measure at one point: its value, and its range over the seeds. NaN where there is none. */
struct spread {
    double value, least, most;
};

struct curve {
    char label[160];
    struct chart_axis along; /* the values of its own flag, if the x axis is a measure */
};

struct chart {
    char title[128], caption[2048];
    struct measure_list panels; /* one without values is left out */

    struct chart_axis x, y; /* `x` has no levels if it is a measure, and `y` only in a heat map */
    size_t x_measure;
    struct curve curves[MOST_CURVES];

    /* A row for each curve, or for each level of `y`. Each point has a spread for each measure. */
    size_t row_count, row_length;
    struct spread *points;
};

void chart_draw(const struct chart *chart, FILE *out);

#endif
