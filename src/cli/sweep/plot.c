/* Which flags a plot has for its axes, and its points. */
#include "cli/sweep/plot.h"

#include "base/number.h"
#include "cli/sweep/chart.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Levels are drawn to scale unless one gap between them is this many times another. */
#define MOST_UNEVEN 12

struct seed_text {
    char text[24];
};

static const char *level_text(const struct sweep_layout *layout, const struct factor *factor,
                              size_t chain, size_t seed, struct seed_text *room) {
    if (factor->column < layout->columns.count)
        return layout_cell(layout, chain, factor->column);
    snprintf(room->text, sizeof room->text, "%" PRIu64,
             layout->seeds.at[layout->chains[chain].first_seed + seed]);
    return room->text;
}

static size_t level_place(const struct factor *factor, const char *text) {
    size_t place = 0;
    while (place < factor->levels.count && strcmp(factor->levels.at[place], text) != 0)
        place++;
    return place;
}

/* Infinity for a level that is no number; but `--eps auto` cuts nothing, and so goes first. */
static double level_number(const struct factor *factor, const char *text) {
    enum param param = param_named(factor->name);
    struct error unreported;
    double value;
    if (param == PARAM_EPS && strcmp(text, "auto") == 0)
        return -INFINITY;
    return (param < PARAM_NUMBERS || param == PARAM_SEED) && parse_real(text, &value, &unreported)
               ? value
               : INFINITY;
}

static bool add_level(struct factor *factor, const char *text, struct error *error) {
    struct words *levels = &factor->levels;
    if (level_place(factor, text) < levels->count)
        return true;
    if (levels->count == MOST_LEVELS)
        return fail(error, "--plot draws at most %d values of --%s", MOST_LEVELS, factor->name);
    if (!words_add(levels, error, "%s", text))
        return false;
    char *added = levels->at[levels->count - 1];
    size_t place = levels->count - 1;
    for (; place && level_number(factor, levels->at[place - 1]) > level_number(factor, added);
         place--)
        levels->at[place] = levels->at[place - 1];
    levels->at[place] = added;
    return true;
}

static bool find_levels(const struct sweep_layout *layout, struct factor *factor,
                        struct error *error) {
    bool of_seeds = factor->column == layout->columns.count;
    factor->name = of_seeds ? "seed" : layout->columns.at[factor->column];
    for (size_t chain = 0; chain < layout->shown; chain++) {
        struct seed_text room;
        for (size_t seed = 0; seed < (of_seeds ? layout->chains[chain].seed_count : 1); seed++)
            if (!add_level(factor, level_text(layout, factor, chain, seed, &room), error))
                return false;
    }
    double least = INFINITY, most = 0;
    for (size_t i = 1; i < factor->levels.count; i++) {
        double next = level_number(factor, factor->levels.at[i]);
        double gap = isinf(next) ? next : next - level_number(factor, factor->levels.at[i - 1]);
        least = fmin(least, gap);
        most = fmax(most, gap);
    }
    /* Ticks have six digits, which must tell the ends apart. */
    factor->to_scale = isfinite(most) && most <= MOST_UNEVEN * least &&
                       least > 1e-4 * fabs(level_number(factor, factor->levels.at[0]));
    return true;
}

static bool is_swept(const struct sweep_layout *layout, size_t column) {
    for (size_t chain = 1; chain < layout->shown; chain++)
        if (strcmp(layout_cell(layout, chain, column), layout_cell(layout, 0, column)) != 0)
            return true;
    return false;
}

bool plot_init(struct plot *plot, const struct sweep_layout *layout, struct error *error) {
    *plot = (struct plot){.layout = layout, .x.column = layout->columns.count};
    size_t swept = 0;
    for (size_t column = 0; column < layout->columns.count; column++) {
        if (!is_swept(layout, column))
            continue;
        if (swept == 2)
            return fail(error,
                        "--plot draws one or two swept flags, and averages over seeds; but "
                        "--%s, --%s and --%s all vary",
                        layout->columns.at[plot->x.column], layout->columns.at[plot->y.column],
                        layout->columns.at[column]);
        (swept++ ? &plot->y : &plot->x)->column = column;
    }
    if (!find_levels(layout, &plot->x, error) ||
        (swept == 2 && !find_levels(layout, &plot->y, error)))
        return false;
    if (plot->x.levels.count < 2)
        return fail(error, "--plot needs a flag with a list or range, such as --temp 0.2:1.4:0.1");
    plot->point_count = plot->x.levels.count * (swept == 2 ? plot->y.levels.count : 1);
    if (plot->point_count > MOST_POINTS)
        return fail(error, "--plot draws at most %d cells, and this grid has %zu", MOST_POINTS,
                    plot->point_count);
    return (plot->points = calloc(plot->point_count, sizeof *plot->points)) || fail_memory(error);
}

static struct point *point_of(const struct plot *plot, size_t chain, size_t seed) {
    struct seed_text room;
    size_t x = level_place(&plot->x, level_text(plot->layout, &plot->x, chain, seed, &room));
    size_t y = plot->y.levels.count
                   ? level_place(&plot->y, level_text(plot->layout, &plot->y, chain, seed, &room))
                   : 0;
    return &plot->points[y * plot->x.levels.count + x];
}

static bool is_greatest(enum measure measure) {
    return measure == MEASURE_ROWS || measure == MEASURE_KEPT_MAX ||
           measure == MEASURE_LOST_MASS_MAX;
}

static void add_to_point(struct point *point, const double *values) {
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (isnan(values[measure]))
            continue;
        double *value = &point->value[measure];
        size_t count = ++point->count[measure];
        if (count == 1)
            *value = values[measure];
        else if (is_greatest(measure))
            *value = fmax(*value, values[measure]);
        else
            *value += (values[measure] - *value) / (double)count;
    }
}

void plot_draw(struct plot *plot, const struct totals *totals, FILE *out) {
    const struct sweep_layout *layout = plot->layout;
    double values[MEASURE_COUNT];
    for (size_t i = 0; i < plot->point_count; i++)
        for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
            plot->points[i].value[measure] = NAN;
    for (size_t chain = 0; chain < layout->shown; chain++) {
        struct point *point = NULL;
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
            if (!point || plot->x.column == layout->columns.count)
                point = point_of(plot, chain, seed);
            totals_measure(totals, chain, seed, values);
            add_to_point(point, values);
        }
    }
    chart_draw(plot, out);
}

void plot_free(struct plot *plot) {
    words_free(&plot->x.levels);
    words_free(&plot->y.levels);
    free(plot->points);
    *plot = (struct plot){0};
}
