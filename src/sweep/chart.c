/* Draws a chart in SVG. */
#include "sweep/chart.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_COLOUR "#222"
#define MIDDLE "text-anchor=\"middle\""

/* Roughly, in pixels. */
enum { GLYPH_WIDTH = 7 };

/* A value this near a tick, in steps, is on it. */
#define SLACK 1e-9

static void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour) {
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\"/>\n", x1, y1, x2, y2, colour);
}

/* Text that rises to the right by `degrees`. `anchor` is its text-anchor. */
static void svg_turned_text(FILE *out, double x, double y, int degrees, const char *anchor,
                            const char *text, size_t most) {
    char style[96];
    snprintf(style, sizeof style, "text-anchor=\"%s\" transform=\"rotate(-%d %.1f %.1f)\"", anchor,
             degrees, x, y);
    svg_text(out, x, y, style, text, most);
}

/* A tick and its text, below a horizontal axis at height `y`. */
static void svg_x_tick(FILE *out, double x, double y, const char *text) {
    svg_line(out, x, y, x, y + 4, TEXT_COLOUR);
    svg_text(out, x, y + 17, MIDDLE, text, 72);
}

/* Maps values from `low` to `high` to positions from `from` to `to`. */
struct chart_scale {
    double low, high, from, to;
    double step; /* between ticks; 0 if the scale is logarithmic, with a tick at each power of 10 */
};

/* A scale that covers the values. With `widen`, it is extended to end on ticks. */
static struct chart_scale scale_for(double least, double most, bool logarithmic, bool widen) {
    struct chart_scale scale = {.low = least, .high = most};
    if (logarithmic) {
        scale.low = widen ? pow(10, floor(log10(least))) : least;
        scale.high = widen ? pow(10, ceil(log10(most))) : most;
        return scale;
    }
    /* Ticks have six digits, so a narrower span would give them all one text. */
    double narrowest = most || least ? fmax(1e-4 * fmax(fabs(least), fabs(most)), 1e-300) : 1;
    scale.high = fmax(most, least + narrowest);
    double rough = (scale.high - least) / 6, power = pow(10, floor(log10(rough)));
    scale.step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    if (widen) {
        scale.low = floor(least / scale.step + SLACK) * scale.step;
        scale.high = ceil(scale.high / scale.step - SLACK) * scale.step;
    }
    return scale;
}

static double scale_place(const struct chart_scale *scale, double value) {
    double share = scale->step ? (value - scale->low) / (scale->high - scale->low)
                               : log(value / scale->low) / log(scale->high / scale->low);
    return scale->from + share * (scale->to - scale->from);
}

struct tick {
    double place;
    char text[24];
};

/* False past the last. */
static bool scale_tick(const struct chart_scale *scale, int index, struct tick *tick) {
    double value = scale->step ? (ceil(scale->low / scale->step - SLACK) + index) * scale->step
                               : pow(10, ceil(log10(scale->low) - SLACK) + index);
    tick->place = scale_place(scale, value);
    snprintf(tick->text, sizeof tick->text, "%g", value + 0.0);
    return value <= scale->high + SLACK * (scale->step ? scale->step : value);
}

/* Levels are drawn to scale unless one gap between them is this many times another. */
#define MOST_UNEVEN 12

/* An axis with more levels than this has round ticks. A label is cut at LONGEST_LABEL bytes. */
enum { MOST_NAMED = 12, LONGEST_LABEL = 72 };

/* The widest gap between these levels over the narrowest. Infinite if they cannot be on a scale. */
static double unevenness(const struct chart_axis *axis, size_t first, size_t end,
                         bool logarithmic) {
    const struct level *levels = axis->levels;
    double least = INFINITY, most = 0;
    for (size_t i = first + 1; i < end; i++) {
        double gap = logarithmic ? log(levels[i].order / levels[i - 1].order)
                                 : levels[i].order - levels[i - 1].order;
        least = fmin(least, gap);
        most = fmax(most, gap);
    }
    /* Ticks have six digits, which must tell the ends apart. */
    return most > 0 && (logarithmic || least > 1e-4 * fabs(levels[first].order)) ? most / least
                                                                                 : INFINITY;
}

/* Where the levels lie. Those from `first` to before `end` are on the scale, and the others have a
 * slot each, before and after it. */
struct axis_places {
    const struct chart_axis *axis;
    size_t first, end;
    struct chart_scale scale;
    double from, to, slot;
};

/* Without `to_scale`, every level has a slot. */
static struct axis_places axis_places_for(const struct chart_axis *axis, bool to_scale, double from,
                                          double to) {
    const struct level *levels = axis->levels;
    struct axis_places places = {.axis = axis, .end = axis->count, .from = from, .to = to};
    while (places.first < places.end && levels[places.first].order == -INFINITY)
        places.first++;
    while (places.first < places.end && levels[places.end - 1].order == INFINITY)
        places.end--;
    size_t positive = places.first + (places.first < places.end && !levels[places.first].order);
    double linear = unevenness(axis, places.first, places.end, false);
    bool logarithmic = positive + 2 < places.end && levels[positive].order > 0 &&
                       levels[places.end - 1].order >= 16 * levels[positive].order &&
                       unevenness(axis, positive, places.end, true) < fmin(linear, MOST_UNEVEN);
    if (!to_scale || !(logarithmic || linear <= MOST_UNEVEN)) {
        places.first = places.end = axis->count;
        places.slot = (to - from) / (double)axis->count;
        return places;
    }
    places.first = logarithmic ? positive : places.first;
    places.slot = (to - from) / fmin((double)axis->count, 8);
    places.scale =
        scale_for(levels[places.first].order, levels[places.end - 1].order, false, false);
    places.scale.step = logarithmic ? 0 : places.scale.step;
    size_t after = axis->count - places.end;
    places.scale.from = from + (places.first ? ((double)places.first + 0.5) * places.slot : 12);
    places.scale.to = to - (after ? ((double)after + 0.5) * places.slot : 12);
    return places;
}

static double axis_place(const struct axis_places *places, size_t level) {
    if (level < places->first)
        return places->from + ((double)level + 0.5) * places->slot;
    if (level >= places->end)
        return places->to - ((double)(places->axis->count - level) - 0.5) * places->slot;
    return scale_place(&places->scale, places->axis->levels[level].order);
}

/* In pixels. */
static double axis_widest_label(const struct chart_axis *axis) {
    size_t longest = 0;
    for (size_t i = 0; i < axis->count; i++)
        longest = strlen(axis->levels[i].text) > longest ? strlen(axis->levels[i].text) : longest;
    return fmin((double)longest, LONGEST_LABEL) * GLYPH_WIDTH;
}

/* The pixels that the labels take below an axis of this length, beyond one line of text. It is not
 * 0 for words that must be slanted to fit. */
static double axis_slant(const struct chart_axis *axis, double length) {
    double widest = axis_widest_label(axis);
    return !axis->numeric && (widest + GLYPH_WIDTH) * (double)axis->count > length ? widest * 0.7
                                                                                   : 0;
}

/* Draws the ticks and the name of a horizontal axis at height `y`. */
static void axis_draw(const struct axis_places *places, double y, bool to_scale, FILE *out) {
    const struct chart_axis *axis = places->axis;
    double slant = axis_slant(axis, places->to - places->from), named = -INFINITY;
    double room = slant ? 18 : axis_widest_label(axis) + GLYPH_WIDTH;
    bool scaled = places->first < places->end;
    bool round_ticks = places->end - places->first > MOST_NAMED;
    struct tick tick;
    for (int i = 0; round_ticks && scale_tick(&places->scale, i, &tick); i++)
        svg_x_tick(out, tick.place, y, tick.text);
    for (size_t i = 0; i < axis->count; i++) {
        double x = axis_place(places, i);
        bool is_off = axis->numeric && axis->levels[i].order == INFINITY;
        bool crowds_off = axis->numeric && axis->levels[axis->count - 1].order == INFINITY &&
                          axis_place(places, axis->count - 1) - x < room;
        if (!is_off && (x - named < room || crowds_off ||
                        (round_ticks && places->first <= i && i < places->end)))
            continue;
        svg_x_tick(out, named = x, y, slant ? "" : axis->levels[i].text);
        if (slant)
            svg_turned_text(out, x + 3, y + 13, 45, "end", axis->levels[i].text, LONGEST_LABEL);
    }
    char name[96];
    snprintf(name, sizeof name, "--%s%s", axis->name,
             scaled && !places->scale.step                             ? " (log scale)"
             : !scaled && to_scale && axis->numeric && axis->count > 2 ? " (not to scale)"
                                                                       : "");
    svg_text(out, (places->from + places->to) / 2, y + 36 + slant, MIDDLE, name, sizeof name);
}

#define GRID_COLOUR "#e3e3e3"

/* In pixels. A frame is the part of a panel inside its axes. */
enum { FRAME_WIDTH = 380, FRAME_HEIGHT = 240, MARGIN = 16, LINE_HEIGHT = 18, KEY_WIDTH = 34 };

/* Curves with more points have no markers, and their points no labels. */
enum { MOST_MARKED = 40 };

/* Okabe and Ito's colours. Dashes and markers tell the curves apart in grey. */
static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                      "#e69f00", "#56b4e9", "#000000"};
static const char *const dashes[] = {"none", "7 3", "2 2", "8 3 2 3"};
static const char *const markers[] = {"m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0 -6.4 0",
                                      "m-3 -3h6v6h-6z", "m0 -4l4 7h-8z", "m0 -4l4 4l-4 4l-4 -4z",
                                      "m0 4l4 -7h-8z"};

/* Points of viridis, whose lightness rises steadily under every kind of colour blindness. */
enum { RAMP_POINTS = 5 };
static const unsigned char ramp[RAMP_POINTS][3] = {
    {68, 1, 84}, {59, 82, 139}, {33, 145, 140}, {94, 201, 98}, {253, 231, 37}};

struct frame {
    const struct chart *chart;
    FILE *out;
    size_t measure;
    double left, right, top, bottom;
    struct chart_scale across, up; /* of measures */
    struct axis_places places;
};

struct spot {
    double x, y, low, high; /* in pixels; `low` and `high` are the band's */
    size_t level;
};

/* Shares are in percent. */
static struct spread spread_at(const struct chart *chart, size_t point, size_t measure) {
    struct spread spread = chart->points[point * sweep.measure_count + measure];
    double factor = sweep.measures[measure].traits & IS_SHARE ? 100 : 1;
    return (struct spread){factor * spread.value, factor * fmin(spread.least, spread.value),
                           factor * fmax(spread.most, spread.value)};
}

/* Its `least` is above its `most` if the measure has no value. Only curves have bands. */
static struct spread range_of(const struct chart *chart, size_t measure, bool bands) {
    struct spread range = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < chart->row_count * chart->row_length; i++) {
        struct spread spread = spread_at(chart, i, measure);
        range.least = fmin(range.least, bands ? spread.least : spread.value);
        range.most = fmax(range.most, bands ? spread.most : spread.value);
    }
    return range;
}

static struct chart_scale scale_of(const struct chart *chart, size_t measure, bool bands,
                                   double from, double to) {
    struct spread range = range_of(chart, measure, bands);
    bool logarithmic = sweep.measures[measure].traits & IS_WIDE && range.least > 0 &&
                       range.most > 30 * range.least;
    if (range.least == range.most ||
        (bands && !logarithmic && sweep.measures[measure].traits & IS_WIDE)) {
        range.least = fmin(range.least, 0);
        range.most = fmax(range.most, 0);
    }
    struct chart_scale scale = scale_for(range.least, range.most, logarithmic, !chart->y.count);
    scale.from = from;
    scale.to = to;
    return scale;
}

struct label {
    char text[96];
};

static struct label label_of(size_t measure, const struct chart_scale *scale) {
    const struct measure *info = &sweep.measures[measure];
    struct label label;
    snprintf(label.text, sizeof label.text, "%s%s%s", info->label,
             info->traits & IS_SHARE ? " (%)" : "", scale->step ? "" : ", log scale");
    return label;
}

static void mark_y(const struct frame *frame, double y, const char *text) {
    svg_line(frame->out, frame->left - 4, y, frame->left, y, TEXT_COLOUR);
    svg_text(frame->out, frame->left - 7, y + 4, "text-anchor=\"end\"", text, 72);
}

static void name_y(const struct frame *frame, double x, const char *text) {
    svg_turned_text(frame->out, x, (frame->top + frame->bottom) / 2, 90, "middle", text, 64);
}

static size_t find_spots(const struct frame *frame, size_t curve, struct spot *spots) {
    const struct chart *chart = frame->chart;
    size_t count = 0;
    for (size_t level = 0; level < chart->row_length; level++) {
        size_t point = curve * chart->row_length + level;
        struct spread y = spread_at(chart, point, frame->measure);
        double x = chart->x.count ? axis_place(&frame->places, level)
                                  : scale_place(&frame->across,
                                                spread_at(chart, point, chart->x_measure).value);
        if (!isnan(x + y.value))
            spots[count++] =
                (struct spot){x, scale_place(&frame->up, y.value), scale_place(&frame->up, y.least),
                              scale_place(&frame->up, y.most), level};
    }
    return count;
}

static const char *colour_of(size_t curve) {
    return colours[curve % COUNT_OF(colours)];
}

static void end_line(FILE *out, size_t curve) {
    fprintf(out, "\" fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\" stroke-dasharray=\"%s\"/>\n",
            colour_of(curve), dashes[curve % COUNT_OF(dashes)]);
}

static void draw_marker(FILE *out, size_t curve, double x, double y) {
    fprintf(out, "<path d=\"M%.1f %.1f%s\" fill=\"%s\"/>\n", x, y,
            markers[curve % COUNT_OF(markers)], colour_of(curve));
}

static void draw_band(FILE *out, size_t curve, const struct spot *spots, size_t count) {
    bool wide = false;
    for (size_t i = 0; i < count; i++)
        wide |= spots[i].low > spots[i].high;
    if (!wide)
        return;
    fputs("<polygon points=\"", out);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "%.1f,%.1f ", spots[i].x, spots[i].low);
    for (size_t i = count; i--;)
        fprintf(out, "%.1f,%.1f ", spots[i].x, spots[i].high);
    fprintf(out, "\" fill=\"%s\" fill-opacity=\"0.18\"/>\n", colour_of(curve));
}

/* Words have no order, so no line joins their points. `--eps auto` is such a word, and comes first.
 */
static void draw_curve(const struct frame *frame, size_t curve) {
    const struct chart *chart = frame->chart;
    const struct chart_axis *axis = chart->x.count ? &chart->x : &chart->curves[curve].along;
    struct spot spots[MOST_LEVELS];
    size_t count = find_spots(frame, curve, spots);
    size_t lone = count && axis->levels[spots->level].order == -INFINITY;
    lone = axis->numeric && count > lone + 1 ? lone : count;
    for (size_t i = 0; i < lone; i++)
        if (spots[i].low > spots[i].high)
            svg_line(frame->out, spots[i].x, spots[i].low, spots[i].x, spots[i].high,
                     colour_of(curve));
    draw_band(frame->out, curve, spots + lone, count - lone);
    for (size_t i = lone; i < count; i++)
        fprintf(frame->out, "%s%.1f %.1f", i > lone ? "L" : "<path d=\"M", spots[i].x, spots[i].y);
    if (lone < count)
        end_line(frame->out, curve);
    for (size_t i = 0; i < (count <= MOST_MARKED ? count : lone); i++)
        draw_marker(frame->out, curve, spots[i].x, spots[i].y);
}

/* Where a point's label may go: its middle and its width. */
struct box {
    double x, y, width;
};

static bool is_near(struct box box, double x, double y, double across, double up) {
    return fabs(box.x - x) < box.width / 2 + across && fabs(box.y - y) < 4 + up;
}

static bool covers_curve(const struct frame *frame, struct box box) {
    struct spot spots[MOST_MARKED];
    for (size_t curve = 0; curve < frame->chart->row_count; curve++) {
        for (size_t i = find_spots(frame, curve, spots); i--;) {
            struct spot from = spots[i], to = spots[i ? i - 1 : 0];
            int steps = (int)hypot(to.x - from.x, to.y - from.y) / 3;
            if (is_near(box, from.x, from.y, 4, 4))
                return true;
            for (int step = 1; step < steps; step++)
                if (is_near(box, from.x + (to.x - from.x) * step / steps,
                            from.y + (to.y - from.y) * step / steps, 0, 1))
                    return true;
        }
    }
    return false;
}

/* Writes the flag's value beside each point, where there is room. */
static void label_points(const struct frame *frame) {
    struct box taken[MOST_CURVES * MOST_MARKED];
    struct spot spots[MOST_MARKED];
    size_t count = 0;
    for (size_t curve = 0; curve < frame->chart->row_count; curve++) {
        const struct chart_axis *along = &frame->chart->curves[curve].along;
        char style[64];
        snprintf(style, sizeof style, MIDDLE " font-size=\"9\" fill=\"%s\"", colour_of(curve));
        for (size_t i = along->count > 1 ? find_spots(frame, curve, spots) : 0; i--;) {
            const char *text = along->levels[spots[i].level].text;
            double width = 5.5 * (double)strlen(text);
            bool fits = false;
            for (int corner = 0; !fits && corner < 4; corner++) {
                struct box box = {spots[i].x + (corner % 2 ? 1 : -1) * (width / 2 + 2),
                                  spots[i].y + (corner == 1 || corner == 2 ? 10 : -10), width};
                fits = box.x - width / 2 > frame->left && box.y + 4 < frame->bottom &&
                       box.x + width / 2 < frame->right + MARGIN && !covers_curve(frame, box);
                for (size_t k = 0; fits && k < count; k++)
                    fits = !is_near(box, taken[k].x, taken[k].y, taken[k].width / 2 + 3, 6);
                if (fits) {
                    svg_text(frame->out, box.x, box.y + 3, style, text, 72);
                    taken[count++] = box;
                }
            }
        }
    }
}

static void draw_curves(struct frame *frame) {
    const struct chart *chart = frame->chart;
    struct tick tick;
    frame->up = scale_of(chart, frame->measure, true, frame->bottom - 6, frame->top);
    for (int i = 0; scale_tick(&frame->up, i, &tick); i++) {
        svg_line(frame->out, frame->left, tick.place, frame->right, tick.place, GRID_COLOUR);
        mark_y(frame, tick.place, tick.text);
    }
    name_y(frame, frame->left - 58, label_of(frame->measure, &frame->up).text);
    if (chart->x.count) {
        frame->places = axis_places_for(&chart->x, true, frame->left, frame->right);
        axis_draw(&frame->places, frame->bottom, true, frame->out);
    } else {
        frame->across = scale_of(chart, chart->x_measure, false, frame->left + 8, frame->right - 8);
        for (int i = 0; scale_tick(&frame->across, i, &tick); i++)
            svg_x_tick(frame->out, tick.place, frame->bottom, tick.text);
        svg_text(frame->out, (frame->left + frame->right) / 2, frame->bottom + 36, MIDDLE,
                 label_of(chart->x_measure, &frame->across).text, 64);
    }
    for (size_t curve = 0; curve < chart->row_count; curve++)
        draw_curve(frame, curve);
    if (!chart->x.count && chart->row_length <= MOST_MARKED)
        label_points(frame);
}

static void fill_box(FILE *out, double x, double y, double width, double height, double share) {
    double along = fmin(fmax(share, 0), 1) * (RAMP_POINTS - 1.000001);
    const unsigned char *low = ramp[(size_t)along], *high = ramp[(size_t)along + 1];
    fprintf(out, "<rect x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\" fill=\"#", x, y, width,
            height);
    for (int i = 0; i < 3; i++)
        fprintf(out, "%02lx", lround(low[i] + (high[i] - low[i]) * (along - floor(along))));
    fputs("\"/>\n", out);
}

static void draw_colour_bar(const struct frame *frame, struct chart_scale scale) {
    enum { SHADES = 48 };
    double x = frame->right + 12, height = (frame->bottom - frame->top) / SHADES;
    struct tick tick;
    for (int i = 0; i < SHADES; i++)
        fill_box(frame->out, x, frame->bottom - (i + 1) * height, 14, height, (i + 0.5) / SHADES);
    scale.from = frame->bottom;
    scale.to = frame->top;
    for (int i = 0; scale_tick(&scale, i, &tick); i++) {
        svg_line(frame->out, x + 14, tick.place, x + 18, tick.place, TEXT_COLOUR);
        svg_text(frame->out, x + 21, tick.place + 4, "", tick.text, 10);
    }
}

static void draw_heat(const struct frame *frame) {
    const struct chart *chart = frame->chart;
    struct chart_scale shades = scale_of(chart, frame->measure, false, 0, 1);
    struct axis_places places = axis_places_for(&chart->x, false, frame->left, frame->right);
    double height = FRAME_HEIGHT / (double)chart->row_count;
    svg_text(frame->out, frame->left, frame->top - 8, "font-weight=\"bold\"",
             label_of(frame->measure, &shades).text, 64);
    fputs("<g shape-rendering=\"crispEdges\">\n", frame->out);
    for (size_t i = 0; i < chart->row_count * chart->row_length; i++) {
        size_t column = i % chart->row_length, row = i / chart->row_length;
        double value = spread_at(chart, i, frame->measure).value;
        if (!isnan(value))
            fill_box(frame->out, frame->left + (double)column * places.slot,
                     frame->bottom - (double)(row + 1) * height, places.slot, height,
                     scale_place(&shades, value));
    }
    draw_colour_bar(frame, shades);
    fputs("</g>\n", frame->out);
    axis_draw(&places, frame->bottom, false, frame->out);
    /* Counted from the last level, which may be "off". */
    for (size_t i = 0; i < chart->y.count; i += (size_t)ceil(16 / height))
        mark_y(frame, frame->top + ((double)i + 0.5) * height,
               chart->y.levels[chart->y.count - 1 - i].text);
    char name[48];
    snprintf(name, sizeof name, "--%s", chart->y.name);
    name_y(frame, frame->left - 20 - axis_widest_label(&chart->y), name);
}

/* Draws the title, the caption and the legend, unless `out` is NULL. Returns their height. */
static double draw_head(const struct chart *chart, double width, FILE *out) {
    size_t most = (size_t)((width - 2 * MARGIN) / GLYPH_WIDTH);
    double x = width, y = 26;
    if (out)
        svg_text(out, MARGIN, y, "font-size=\"15\" font-weight=\"bold\"", chart->title, most);
    for (const char *rest = chart->caption; *rest; rest += strspn(rest, " ")) {
        char line[sizeof chart->caption];
        size_t length = strlen(rest);
        for (size_t end = most; length > most && end; end--)
            length = rest[end] == ' ' ? end : length;
        snprintf(line, sizeof line, "%.*s", (int)length, rest);
        y += LINE_HEIGHT;
        if (out)
            svg_text(out, MARGIN, y, "", line, most);
        rest += length;
    }
    for (size_t i = 0; !chart->y.count && chart->row_count > 1 && i < chart->row_count; i++) {
        const char *label = chart->curves[i].label;
        double length = KEY_WIDTH + GLYPH_WIDTH * (double)strlen(label);
        if (x + length > width - MARGIN) {
            x = MARGIN;
            y += LINE_HEIGHT + (i ? 0 : 8);
        }
        if (out) {
            fprintf(out, "<path d=\"M%.1f %.1fh28", x, y - 4);
            end_line(out, i);
            draw_marker(out, i, x + 14, y - 4);
            svg_text(out, x + KEY_WIDTH, y, "", label, most - KEY_WIDTH / GLYPH_WIDTH);
        }
        x += length + MARGIN;
    }
    return y + 4;
}

static bool has_values(const struct chart *chart, size_t measure) {
    struct spread range = range_of(chart, measure, false);
    return range.least <= range.most;
}

void chart_draw(const struct chart *chart, FILE *out) {
    struct measure_list panels = {0};
    for (size_t i = 0; i < chart->panels.count; i++)
        if (has_values(chart, chart->panels.at[i]) &&
            (chart->x.count || has_values(chart, chart->x_measure)))
            panels.at[panels.count++] = chart->panels.at[i];
    double slant = axis_slant(&chart->x, FRAME_WIDTH);
    double left = fmax(fmax(80, slant), 44 + axis_widest_label(&chart->y));
    double panel_width = left + FRAME_WIDTH + (chart->y.count ? 90 : 24);
    double panel_height = 28 + FRAME_HEIGHT + 48 + slant;
    double width = panel_width * (panels.count > 1 ? 2 : 1), head = draw_head(chart, width, NULL);
    double height = head + fmax(ceil((double)panels.count / 2) * panel_height, 3 * LINE_HEIGHT);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%.0f\" height=\"%.0f\" "
            "viewBox=\"0 0 %.0f %.0f\" font-family=\"sans-serif\" font-size=\"12\" "
            "fill=\"" TEXT_COLOUR "\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
            width, height, width, height);
    draw_head(chart, width, out);
    if (!panels.count)
        svg_text(out, MARGIN, head + 28, "", "The chosen measures have no values.", 64);
    for (size_t i = 0; i < panels.count; i++) {
        size_t column = i % 2, row = i / 2;
        struct frame frame = {.chart = chart, .out = out, .measure = panels.at[i]};
        frame.left = (double)column * panel_width + left;
        frame.right = frame.left + FRAME_WIDTH;
        frame.top = head + (double)row * panel_height + 28;
        frame.bottom = frame.top + FRAME_HEIGHT;
        if (chart->y.count)
            draw_heat(&frame);
        else
            draw_curves(&frame);
        svg_line(out, frame.left, frame.top, frame.left, frame.bottom, TEXT_COLOUR);
        svg_line(out, frame.left, frame.bottom, frame.right, frame.bottom, TEXT_COLOUR);
    }
    fputs("</svg>\n", out);
}
