#include "report/chart.h"

#include "base/checked.h"
#include "report/svg.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MIDDLE "text-anchor=\"middle\""
#define END "text-anchor=\"end\""
#define GRID_COLOUR "#e3e3e3"

/* In pixels. */
enum { PANEL_WIDTH = 480, PANEL_HEIGHT = 330, TITLE_HEIGHT = 64, GLYPH = 7 };

enum { NARROWEST_FRAME = 278, LINE_HEIGHT = 16, LONGEST_LABEL = 7 /* in glyphs */ };

/* Okabe and Ito's blue, vermilion and green. Dashes and markers tell the lines apart in grey. */
static const struct {
    const char *colour, *dashes, *marker;
} pens[MOST_SERIES] = {{"#0072b2", "none", "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0 -6.4 0"},
                       {"#d55e00", "7 4", "m-3 -3h6v6h-6z"},
                       {"#009e73", "2 3", "m0 -4l4 7h-8z"}};

/* Points of viridis, whose lightness rises steadily under every kind of colour blindness. */
enum { RAMP_POINTS = 5 };
static const unsigned char ramp[RAMP_POINTS][3] = {
    {68, 1, 84}, {59, 82, 139}, {33, 145, 140}, {94, 201, 98}, {253, 231, 37}};

struct frame {
    const struct chart *chart;
    const struct panel *panel;
    FILE *out;
    double left, right, top, bottom;
    double least, most; /* of the panel's values, in its unit; `least` > `most` if it has none */
};

static double value_at(const struct frame *frame, size_t point, size_t series) {
    const struct series *own = &frame->panel->series[series];
    return own->label ? frame->chart->values[point * frame->chart->measure_count + own->measure] *
                            frame->panel->factor
                      : NAN;
}

static struct frame frame_for(const struct chart *chart, const struct panel *panel, FILE *out) {
    struct frame frame = {
        .chart = chart, .panel = panel, .out = out, .least = INFINITY, .most = -INFINITY};
    for (size_t i = 0; i < chart->point_count * MOST_SERIES; i++) {
        frame.least = fmin(frame.least, value_at(&frame, i / MOST_SERIES, i % MOST_SERIES));
        frame.most = fmax(frame.most, value_at(&frame, i / MOST_SERIES, i % MOST_SERIES));
    }
    return frame;
}

static bool wants_logarithm(const struct frame *frame) {
    return frame->panel->logarithmic && frame->most > 30 * frame->least;
}

static void label_unit(const struct frame *frame, double x) {
    char text[64];
    snprintf(text, sizeof text, "%s%s", frame->panel->unit,
             wants_logarithm(frame) ? " (log scale)" : "");
    svg_vertical_text(frame->out, x, (frame->top + frame->bottom) / 2, text);
}

static const char *level_text(const struct chart_axis *axis, size_t level) {
    return *axis->levels[level] ? axis->levels[level] : "(none)";
}

static size_t longest_level(const struct chart_axis *axis) {
    size_t longest = 0;
    for (size_t i = 0; i < axis->level_count; i++)
        longest = strlen(level_text(axis, i)) > longest ? strlen(level_text(axis, i)) : longest;
    return longest;
}

/* Levels that are too long for the axis are numbered there, and listed below the panels. */
static bool is_numbered(const struct chart *chart, const struct chart_axis *axis) {
    size_t longest = longest_level(axis);
    bool fits_across = (axis->to_scale && !chart->y.level_count) ||
                       (longest + 1) * axis->level_count * GLYPH <= NARROWEST_FRAME;
    return longest > LONGEST_LABEL && !(axis == &chart->x && fits_across);
}

struct label {
    char text[NARROWEST_FRAME / GLYPH];
};

static struct label level_label(const struct chart_axis *axis, size_t level, bool numbered) {
    struct label label;
    if (numbered)
        snprintf(label.text, sizeof label.text, "#%zu", level + 1);
    else
        snprintf(label.text, sizeof label.text, "%s", level_text(axis, level));
    return label;
}

/* The axis is divided into equal slots, one for each level. */
static double slot_middle(const struct chart_axis *axis, size_t level, double from, double to) {
    return from + (to - from) * ((double)level + 0.5) / (double)axis->level_count;
}

static void mark_x(const struct frame *frame, double x, const char *text) {
    svg_line(frame->out, x, frame->bottom, x, frame->bottom + 4, TEXT_COLOUR);
    svg_text(frame->out, x, frame->bottom + 17, MIDDLE, text, sizeof(struct label));
}

static void mark_y(const struct frame *frame, double y, const char *text) {
    svg_line(frame->out, frame->left - 4, y, frame->left, y, TEXT_COLOUR);
    svg_text(frame->out, frame->left - 7, y + 4, END, text, sizeof(struct label));
}

/* Names as many levels as there is room for. */
static void mark_x_levels(const struct frame *frame) {
    const struct chart_axis *x = &frame->chart->x;
    bool numbered = is_numbered(frame->chart, x);
    double slot = (frame->right - frame->left) / (double)x->level_count;
    size_t every = (size_t)ceil((double)((numbered ? 4 : longest_level(x)) + 1) * GLYPH / slot);
    for (size_t i = 0; i < x->level_count; i += every)
        mark_x(frame, slot_middle(x, i, frame->left, frame->right),
               level_label(x, i, numbered).text);
}

static void label_x(const struct frame *frame, const char *remark) {
    char text[96];
    snprintf(text, sizeof text, "--%s%s", frame->chart->x.name, remark);
    svg_text(frame->out, (frame->left + frame->right) / 2, frame->bottom + 36, MIDDLE, text, 64);
}

static double level_value(const struct chart_axis *axis, size_t level) {
    return strtod(axis->levels[level], NULL);
}

static void draw_series(const struct frame *frame, size_t series, const struct scale *across,
                        const struct scale *up) {
    const struct chart_axis *x = &frame->chart->x;
    for (int markers = 0; markers <= (x->level_count <= 40); markers++) {
        bool joined = false;
        fputs("<path d=\"", frame->out);
        for (size_t i = 0; i < x->level_count; i++) {
            double value = value_at(frame, i, series);
            if (!isnan(value))
                fprintf(frame->out, "%c%.1f %.1f%s", joined && !markers ? 'L' : 'M',
                        x->to_scale ? scale_place(across, level_value(x, i))
                                    : slot_middle(x, i, frame->left, frame->right),
                        scale_place(up, value), markers ? pens[series].marker : "");
            joined = !isnan(value);
        }
        if (markers)
            fprintf(frame->out, "\" fill=\"%s\"/>\n", pens[series].colour);
        else
            fprintf(frame->out,
                    "\" fill=\"none\" stroke=\"%s\" stroke-width=\"2\" stroke-dasharray=\"%s\"/>\n",
                    pens[series].colour, pens[series].dashes);
    }
}

/* Returns where the next key starts. */
static double draw_key(const struct frame *frame, size_t series, double x) {
    const char *label = frame->panel->series[series].label;
    double y = frame->top - 14;
    fprintf(frame->out,
            "<path d=\"M%.1f %.1fh28\" stroke=\"%s\" stroke-width=\"2\" stroke-dasharray=\"%s\"/>\n"
            "<path d=\"M%.1f %.1f%s\" fill=\"%s\"/>\n",
            x, y, pens[series].colour, pens[series].dashes, x + 14, y, pens[series].marker,
            pens[series].colour);
    svg_text(frame->out, x + 33, y + 4, "", label, 40);
    return x + 46 + GLYPH * (double)strlen(label);
}

static bool has_series(const struct frame *frame, size_t series) {
    for (size_t i = 0; i < frame->chart->point_count; i++)
        if (!isnan(value_at(frame, i, series)))
            return true;
    return false;
}

static void draw_lines(const struct frame *frame) {
    const struct chart_axis *x = &frame->chart->x;
    bool logarithmic = wants_logarithm(frame);
    struct scale up = scale_for(logarithmic ? frame->least : fmin(frame->least, 0),
                                fmax(frame->most, 0), logarithmic, true);
    struct scale across = {0};
    struct tick tick;
    up.from = frame->bottom;
    up.to = frame->top;
    for (int i = 0; scale_tick(&up, i, &tick); i++) {
        svg_line(frame->out, frame->left, tick.place, frame->right, tick.place, GRID_COLOUR);
        mark_y(frame, tick.place, tick.text);
    }
    if (x->to_scale) {
        across = scale_for(level_value(x, 0), level_value(x, x->level_count - 1), false, false);
        across.from = frame->left + 12;
        across.to = frame->right - 12;
        for (int i = 0; scale_tick(&across, i, &tick); i++)
            mark_x(frame, tick.place, tick.text);
    } else {
        mark_x_levels(frame);
    }
    label_x(frame, x->to_scale || !x->numeric ? "" : " (not to scale)");
    label_unit(frame, frame->left - 58);
    double key = frame->left;
    for (size_t series = 0; series < MOST_SERIES; series++) {
        if (has_series(frame, series)) {
            draw_series(frame, series, &across, &up);
            key = draw_key(frame, series, key);
        }
    }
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

static void draw_colour_bar(const struct frame *frame, struct scale scale) {
    enum { SHADES = 48 };
    double x = frame->right + 12, height = (frame->bottom - frame->top) / SHADES;
    struct tick tick;
    for (int i = 0; i < SHADES; i++)
        fill_box(frame->out, x, frame->bottom - (i + 1) * height, 14, height, (i + 0.5) / SHADES);
    scale.from = frame->bottom;
    scale.to = frame->top;
    for (int i = 0; scale_tick(&scale, i, &tick); i++) {
        svg_line(frame->out, x + 14, tick.place, x + 18, tick.place, TEXT_COLOUR);
        svg_text(frame->out, x + 21, tick.place + 4, "", tick.text, 8);
    }
    label_unit(frame, x + 80);
}

static void draw_heat(const struct frame *frame) {
    const struct chart_axis *x = &frame->chart->x, *y = &frame->chart->y;
    struct scale colours = scale_for(frame->least, frame->most, wants_logarithm(frame), false);
    double width = (frame->right - frame->left) / (double)x->level_count;
    double height = (frame->bottom - frame->top) / (double)y->level_count;
    colours.to = 1;
    fputs("<g shape-rendering=\"crispEdges\">\n", frame->out);
    for (size_t i = 0; i < frame->chart->point_count; i++) {
        size_t column = i % x->level_count, row = i / x->level_count;
        if (!isnan(value_at(frame, i, 0)))
            fill_box(frame->out, frame->left + (double)column * width,
                     frame->bottom - (double)(row + 1) * height, width, height,
                     scale_place(&colours, value_at(frame, i, 0)));
    }
    draw_colour_bar(frame, colours);
    fputs("</g>\n", frame->out);
    mark_x_levels(frame);
    label_x(frame, "");
    for (size_t i = 0; i < y->level_count; i += (size_t)ceil(16 / height))
        mark_y(frame, slot_middle(y, i, frame->bottom, frame->top),
               level_label(y, i, is_numbered(frame->chart, y)).text);
    char name[48];
    snprintf(name, sizeof name, "--%s", y->name);
    svg_vertical_text(frame->out, frame->left - 58, (frame->top + frame->bottom) / 2, name);
}

static void draw_panel(struct frame *frame, size_t index) {
    size_t column = index % 2, row = index / 2;
    bool heat = frame->chart->y.level_count;
    double x = (double)column * PANEL_WIDTH, y = TITLE_HEIGHT + (double)row * PANEL_HEIGHT;
    frame->left = x + 90;
    frame->right = x + PANEL_WIDTH - (heat ? 112 : 20);
    frame->top = y + (heat ? 32 : 52);
    frame->bottom = y + PANEL_HEIGHT - 54;
    svg_text(frame->out, frame->left, y + 20, "font-size=\"14\" font-weight=\"bold\"",
             frame->panel->title, 48);
    (heat ? draw_heat : draw_lines)(frame);
    svg_line(frame->out, frame->left, frame->top, frame->left, frame->bottom, TEXT_COLOUR);
    svg_line(frame->out, frame->left, frame->bottom, frame->right, frame->bottom, TEXT_COLOUR);
}

/* Lists the numbered levels from `y` down, unless `out` is NULL. Returns where the list ends. */
static size_t list_levels(const struct chart *chart, size_t y, FILE *out) {
    const struct chart_axis *axes[] = {&chart->x, &chart->y};
    for (size_t which = 0; which < COUNT_OF(axes); which++) {
        const struct chart_axis *axis = axes[which];
        size_t count = is_numbered(chart, axis) ? axis->level_count : 0;
        for (size_t i = 0; i < count; i++, y += LINE_HEIGHT) {
            char text[256];
            snprintf(text, sizeof text, "--%s #%zu: %s", axis->name, i + 1, level_text(axis, i));
            if (out)
                svg_text(out, 16, (double)y + 8, "", text, 2 * PANEL_WIDTH / GLYPH);
        }
    }
    return y;
}

void chart_draw(const struct chart *chart, FILE *out) {
    size_t count = 0;
    for (size_t i = 0; i < chart->panel_count; i++) {
        struct frame frame = frame_for(chart, &chart->panels[i], out);
        count += frame.least <= frame.most;
    }
    size_t width = 2 * (size_t)PANEL_WIDTH, foot = TITLE_HEIGHT + (count + 1) / 2 * PANEL_HEIGHT;
    size_t height = list_levels(chart, foot, NULL);
    fprintf(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
        "viewBox=\"0 0 %zu %zu\" font-family=\"sans-serif\" font-size=\"12\" fill=\"" TEXT_COLOUR
        "\">\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
        width, height, width, height);
    svg_text(out, 16, 28, "font-size=\"18\" font-weight=\"bold\"", chart->title,
             sizeof chart->title);
    svg_text(out, 16, 48, "", chart->subtitle, 2 * PANEL_WIDTH / GLYPH);
    for (size_t i = 0, drawn = 0; i < chart->panel_count; i++) {
        struct frame frame = frame_for(chart, &chart->panels[i], out);
        if (frame.least <= frame.most)
            draw_panel(&frame, drawn++);
    }
    list_levels(chart, foot, out);
    fputs("</svg>\n", out);
}
