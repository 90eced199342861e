#include "report/chart_axis.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Levels are drawn to scale unless one gap between them is this many times another. */
#define MOST_UNEVEN 12

/* An axis with more levels than this has round ticks. A label is cut at LONGEST_LABEL bytes. */
enum { MOST_NAMED = 12, LONGEST_LABEL = 72 };

size_t axis_find(const struct chart_axis *axis, const char *text) {
    size_t index = 0;
    while (index < axis->count && strcmp(axis->levels[index].text, text) != 0)
        index++;
    return index;
}

bool axis_add(struct chart_axis *axis, const char *text, double order, struct error *error) {
    if (axis_find(axis, text) < axis->count)
        return true;
    if (axis->count == MOST_LEVELS)
        return fail(error, "--plot draws at most %d values of --%s", MOST_LEVELS, axis->name);
    char *copy = strdup(text);
    if (!copy)
        return fail_memory(error);
    size_t index = axis->count++;
    for (; index && axis->levels[index - 1].order > order; index--)
        axis->levels[index] = axis->levels[index - 1];
    axis->levels[index] = (struct level){copy, order};
    return true;
}

void axis_free(struct chart_axis *axis) {
    while (axis->count)
        free(axis->levels[--axis->count].text);
}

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

struct axis_places axis_places_for(const struct chart_axis *axis, bool to_scale, double from,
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
        places.buffer = (to - from) / (double)axis->count;
        return places;
    }
    places.first = logarithmic ? positive : places.first;
    places.buffer = (to - from) / fmin((double)axis->count, 8);
    places.scale =
        scale_for(levels[places.first].order, levels[places.end - 1].order, false, false);
    places.scale.step = logarithmic ? 0 : places.scale.step;
    size_t after = axis->count - places.end;
    places.scale.from = from + (places.first ? ((double)places.first + 0.5) * places.buffer : 12);
    places.scale.to = to - (after ? ((double)after + 0.5) * places.buffer : 12);
    return places;
}

double axis_place(const struct axis_places *places, size_t level) {
    if (level < places->first)
        return places->from + ((double)level + 0.5) * places->buffer;
    if (level >= places->end)
        return places->to - ((double)(places->axis->count - level) - 0.5) * places->buffer;
    return scale_place(&places->scale, places->axis->levels[level].order);
}

double axis_widest_label(const struct chart_axis *axis) {
    size_t longest = 0;
    for (size_t i = 0; i < axis->count; i++)
        longest = strlen(axis->levels[i].text) > longest ? strlen(axis->levels[i].text) : longest;
    return fmin((double)longest, LONGEST_LABEL) * GLYPH_WIDTH;
}

double axis_slant(const struct chart_axis *axis, double length) {
    double widest = axis_widest_label(axis);
    return !axis->numeric && (widest + GLYPH_WIDTH) * (double)axis->count > length ? widest * 0.7
                                                                                   : 0;
}

void axis_draw(const struct axis_places *places, double y, bool to_scale, FILE *out) {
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
