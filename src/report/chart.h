/* Charts in SVG: a title, and panels of lines over one axis or of heat maps over two. */
#ifndef REPORT_CHART_H
#define REPORT_CHART_H

#include <stdbool.h>
#include <stdio.h>

enum { MOST_LEVELS = 1000, MOST_SERIES = 3 };

/* A flag, and the values that it takes. */
struct chart_axis {
    const char *name; /* without dashes */
    char *levels[MOST_LEVELS];
    size_t level_count;
    bool numeric;
    bool to_scale; /* the levels are numbers, and evenly enough spaced for a linear axis */
};

/* A heat map has one series. A panel without values is left out. */
struct panel {
    const char *title, *unit;
    double factor;    /* converts a value to that unit */
    bool logarithmic; /* if its values span a wide range */
    struct series {
        size_t measure;    /* which of a point's values */
        const char *label; /* NULL past the last */
    } series[MOST_SERIES];
};

struct chart {
    char title[256], subtitle[256];
    struct chart_axis x, y; /* `y` has no levels in a chart of lines */
    const struct panel *panels;
    size_t panel_count;

    /* `measure_count` values for each point, NaN where there is none. The points are ordered by
     * their level of y, and then of x. */
    double *values;
    size_t point_count, measure_count;
};

void chart_draw(const struct chart *chart, FILE *out);

#endif
