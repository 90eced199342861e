/* The parts of a chart: text, and axes with round ticks. */
#ifndef REPORT_SVG_H
#define REPORT_SVG_H

#include <stdbool.h>
#include <stdio.h>

#define TEXT_COLOUR "#222"
#define MIDDLE "text-anchor=\"middle\""

/* Roughly, in pixels. */
enum { GLYPH_WIDTH = 7 };

/* Escapes text for an element's content, and cuts it to `most` bytes. */
void svg_escape(FILE *out, const char *text, size_t most);

/* `style` holds more attributes, such as text-anchor. */
void svg_text(FILE *out, double x, double y, const char *style, const char *text, size_t most);

/* Text that rises to the right by `degrees`. `anchor` is its text-anchor. */
void svg_turned_text(FILE *out, double x, double y, int degrees, const char *anchor,
                     const char *text, size_t most);

/* A tick and its text, below a horizontal axis at height `y`. */
void svg_x_tick(FILE *out, double x, double y, const char *text);
void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour);

/* Maps values from `low` to `high` to positions from `from` to `to`. */
struct chart_scale {
    double low, high, from, to;
    double step; /* between ticks; 0 if the scale is logarithmic, with a tick at each power of 10 */
};

/* A scale that covers the values. With `widen`, it is extended to end on ticks. */
struct chart_scale scale_for(double least, double most, bool logarithmic, bool widen);
double scale_place(const struct chart_scale *scale, double value);

struct tick {
    double place;
    char text[24];
};

/* False past the last. */
bool scale_tick(const struct chart_scale *scale, int index, struct tick *tick);

#endif
