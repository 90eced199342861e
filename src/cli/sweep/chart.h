#ifndef CLI_SWEEP_CHART_H
#define CLI_SWEEP_CHART_H

#include "cli/sweep/plot.h"

/* Writes a plot whose points are filled in as an SVG document. */
void chart_draw(const struct plot *plot, FILE *out);

#endif
