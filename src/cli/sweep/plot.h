/* --plot: the totals against one swept flag as lines, or against two as heat maps. */
#ifndef CLI_SWEEP_PLOT_H
#define CLI_SWEEP_PLOT_H

#include "cli/sweep/totals.h"

#include <stdio.h>

enum { MOST_LEVELS = 1000, MOST_POINTS = 10000 };

/* A flag that is swept. */
struct factor {
    const char *name;
    size_t column;       /* of the layout; past the last for the seed */
    struct words levels; /* its values: numbers rising, and then any others as they came */
    bool to_scale;       /* they are all numbers, and even enough for a linear axis */
};

/* Zeroed, it may be freed. */
struct plot {
    const struct sweep_layout *layout;
    struct factor x, y; /* `y` has no levels if one flag is swept */

    /* For each level of y, one for each of x: the mean over its seeds, or NaN. */
    struct point {
        double value[MEASURE_COUNT];
        size_t count[MEASURE_COUNT];
    } * points;
    size_t point_count;
};

/* Refuses a layout that cannot be drawn. */
bool plot_init(struct plot *plot, const struct sweep_layout *layout, struct error *error);
void plot_draw(struct plot *plot, const struct totals *totals, FILE *out);
void plot_free(struct plot *plot);

#endif
