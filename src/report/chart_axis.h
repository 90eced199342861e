/* An axis over the values of a flag. */
#ifndef REPORT_CHART_AXIS_H
#define REPORT_CHART_AXIS_H

#include "base/error.h"
#include "report/svg.h"

enum { MOST_LEVELS = 1000 };

/* A zeroed one can be freed. */
struct chart_axis {
    const char *name; /* without dashes */
    bool numeric;
    size_t count;
    struct level {
        char *text;   /* owned */
        double order; /* its number; infinite for a word, which goes at an end of the axis */
    } levels[MOST_LEVELS];
};

/* Keeps the levels in order, each once. */
bool axis_add(struct chart_axis *axis, const char *text, double order, struct error *error);

/* `count` if there is no such level. */
size_t axis_find(const struct chart_axis *axis, const char *text);
void axis_free(struct chart_axis *axis);

/* Where the levels lie. Those from `first` to before `end` are on the scale, and the others have a
 * slot each, before and after it. */
struct axis_places {
    const struct chart_axis *axis;
    size_t first, end;
    struct chart_scale scale;
    double from, to, buffer;
};

/* Without `to_scale`, every level has a slot. */
struct axis_places axis_places_for(const struct chart_axis *axis, bool to_scale, double from,
                                   double to);
double axis_place(const struct axis_places *places, size_t level);

/* In pixels. */
double axis_widest_label(const struct chart_axis *axis);

/* The pixels that the labels take below an axis of this length, beyond one line of text. It is not
 * 0 for words that must be slanted to fit. */
double axis_slant(const struct chart_axis *axis, double length);

/* Draws the ticks and the name of a horizontal axis at height `y`. */
void axis_draw(const struct axis_places *places, double y, bool to_scale, FILE *out);

#endif
