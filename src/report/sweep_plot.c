#include "report/sweep_plot.h"

#include "base/checked.h"
#include "base/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Levels are drawn to scale unless one gap between them is this many times another. */
#define MOST_UNEVEN 12

#define MOST_POINTS 10000

static const struct panel line_panels[] = {
    {"Mass lost",
     "% of the raw row's mass",
     100,
     false,
     {{MEASURE_LOST_MASS, "mean"}, {MEASURE_LOST_MASS_MAX, "worst row"}}},
    {"Tokens changed",
     "% of draws",
     100,
     false,
     {{MEASURE_CHANGED, "against the flag turned off"}}},
    {"Tokens kept",
     "tokens",
     1,
     true,
     {{MEASURE_KEPT_MEAN, "mean"}, {MEASURE_KEPT_MEDIAN, "median"}, {MEASURE_KEPT_MAX, "largest"}}},
    {"Mass kept", "% of the raw row's mass", 100, false, {{MEASURE_MASS, "mean"}}},
    {"Entropy and log-probability",
     "nats",
     1,
     false,
     {{MEASURE_ENTROPY, "entropy"}, {MEASURE_LOG_PROB, "log-probability of the draws"}}},
    {"Which token is drawn",
     "% of draws",
     100,
     false,
     {{MEASURE_TOP_SHARE, "the top token"}, {MEASURE_AGREEMENT, "the recorded token"}}},
};

static const struct panel heat_panels[] = {
    {"Mass lost, mean", "% of the raw row's mass", 100, false, {{MEASURE_LOST_MASS, ""}}},
    {"Tokens changed", "% of draws", 100, false, {{MEASURE_CHANGED, ""}}},
    {"Tokens kept, mean", "tokens", 1, true, {{MEASURE_KEPT_MEAN, ""}}},
    {"Mass kept, mean", "% of the raw row's mass", 100, false, {{MEASURE_MASS, ""}}},
    {"Entropy, mean", "nats", 1, false, {{MEASURE_ENTROPY, ""}}},
    {"Log-probability of the draws, mean", "nats", 1, false, {{MEASURE_LOG_PROB, ""}}},
    {"Draws that are the top token", "% of draws", 100, false, {{MEASURE_TOP_SHARE, ""}}},
    {"Draws that are the recorded token", "% of draws", 100, false, {{MEASURE_AGREEMENT, ""}}},
};

/* Both tables start with the panels of --cost. */
enum { COST_PANELS = 2 };

struct seed_text {
    char text[24];
};

static const char *level_text(const struct sweep_layout *layout, size_t column, size_t chain,
                              size_t seed, struct seed_text *buffer) {
    if (column < layout->columns.count)
        return layout_cell(layout, chain, column);
    snprintf(buffer->text, sizeof buffer->text, "%" PRIu64,
             layout->seeds.at[layout->chains[chain].first_seed + seed]);
    return buffer->text;
}

static size_t level_index(const struct chart_axis *axis, const char *text) {
    size_t index = 0;
    while (index < axis->level_count && strcmp(axis->levels[index], text) != 0)
        index++;
    return index;
}

/* The key that levels are sorted by. Text goes last, but `--eps auto` cuts nothing and goes first.
 */
static double level_number(const struct chart_axis *axis, const char *text) {
    struct error unreported;
    double value;
    if (axis->numeric && strcmp(text, "auto") == 0)
        return -INFINITY;
    return axis->numeric && parse_real(text, &value, &unreported) ? value : INFINITY;
}

static bool add_level(struct chart_axis *axis, const char *text, struct error *error) {
    if (level_index(axis, text) < axis->level_count)
        return true;
    if (axis->level_count == MOST_LEVELS)
        return fail(error, "--plot draws at most %d values of --%s", MOST_LEVELS, axis->name);
    char *copy = strdup(text);
    if (!copy)
        return fail_memory(error);
    size_t index = axis->level_count++;
    for (; index && level_number(axis, axis->levels[index - 1]) > level_number(axis, text); index--)
        axis->levels[index] = axis->levels[index - 1];
    axis->levels[index] = copy;
    return true;
}

static bool make_axis(const struct sweep_layout *layout, size_t column,
                      bool (*takes_number)(const char *), struct chart_axis *axis,
                      struct error *error) {
    bool of_seeds = column == layout->columns.count;
    axis->name = of_seeds ? "seed" : layout->columns.at[column];
    axis->numeric = of_seeds || takes_number(axis->name);
    for (size_t chain = 0; chain < layout->shown; chain++) {
        struct seed_text buffer;
        for (size_t seed = 0; seed < (of_seeds ? layout->chains[chain].seed_count : 1); seed++)
            if (!add_level(axis, level_text(layout, column, chain, seed, &buffer), error))
                return false;
    }
    double least = INFINITY, most = 0;
    for (size_t i = 1; i < axis->level_count; i++) {
        double next = level_number(axis, axis->levels[i]);
        double gap = isinf(next) ? next : next - level_number(axis, axis->levels[i - 1]);
        least = fmin(least, gap);
        most = fmax(most, gap);
    }
    /* Ticks have six digits, which must tell the ends apart. */
    axis->to_scale = isfinite(most) && most <= MOST_UNEVEN * least &&
                     least > 1e-4 * fabs(level_number(axis, axis->levels[0]));
    return true;
}

static bool is_swept(const struct sweep_layout *layout, size_t column) {
    for (size_t chain = 1; chain < layout->shown; chain++)
        if (strcmp(layout_cell(layout, chain, column), layout_cell(layout, 0, column)) != 0)
            return true;
    return false;
}

bool plot_init(struct plot *plot, const struct sweep_layout *layout,
               bool (*takes_number)(const char *flag), struct error *error) {
    struct chart *chart = &plot->chart;
    char *const *names = layout->columns.at;
    size_t swept = 0, unused = layout->cost ? 0 : COST_PANELS;
    *plot = (struct plot){
        .layout = layout, .x_column = layout->columns.count, .y_column = layout->columns.count};
    for (size_t column = 0; column < layout->columns.count; column++) {
        if (!is_swept(layout, column))
            continue;
        if (swept == 2)
            return fail(error,
                        "--plot draws one or two swept flags, and averages over seeds; but "
                        "--%s, --%s and --%s all vary",
                        names[plot->x_column], names[plot->y_column], names[column]);
        *(swept++ ? &plot->y_column : &plot->x_column) = column;
    }
    bool heat = swept == 2;
    if (!make_axis(layout, plot->x_column, takes_number, &chart->x, error) ||
        (heat && !make_axis(layout, plot->y_column, takes_number, &chart->y, error)))
        return false;
    if (chart->x.level_count < 2)
        return fail(error, "--plot needs a flag with a list or range, such as --temp 0.2:1.4:0.1");
    chart->point_count = chart->x.level_count * (heat ? chart->y.level_count : 1);
    if (chart->point_count > MOST_POINTS)
        return fail(error, "--plot draws at most %d cells, and this grid has %zu", MOST_POINTS,
                    chart->point_count);
    chart->panels = (heat ? heat_panels : line_panels) + unused;
    chart->panel_count = (heat ? COUNT_OF(heat_panels) : COUNT_OF(line_panels)) - unused;
    chart->measure_count = MEASURE_COUNT;
    chart->values = calloc(chart->point_count * MEASURE_COUNT, sizeof *chart->values);
    plot->counts = calloc(chart->point_count * MEASURE_COUNT, sizeof *plot->counts);
    return (chart->values && plot->counts) || fail_memory(error);
}

static size_t point_of(const struct plot *plot, size_t chain, size_t seed) {
    const struct chart *chart = &plot->chart;
    struct seed_text buffer;
    size_t x =
        level_index(&chart->x, level_text(plot->layout, plot->x_column, chain, seed, &buffer));
    size_t y =
        level_index(&chart->y, level_text(plot->layout, plot->y_column, chain, seed, &buffer));
    return y * chart->x.level_count + x;
}

/* A point has the mean over its settings, or for a count or a maximum the greatest value. */
static void add_to_point(struct plot *plot, size_t point, const double *values) {
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (isnan(values[measure]))
            continue;
        double *value = &plot->chart.values[point * MEASURE_COUNT + measure];
        size_t count = ++plot->counts[point * MEASURE_COUNT + measure];
        if (count == 1 || measure == MEASURE_ROWS || measure == MEASURE_KEPT_MAX ||
            measure == MEASURE_LOST_MASS_MAX)
            *value = fmax(*value, values[measure]);
        else
            *value += (values[measure] - *value) / (double)count;
    }
}

/* The subtitle lists what is the same for every point. */
static void set_titles(struct plot *plot) {
    const struct sweep_layout *layout = plot->layout;
    struct chart *chart = &plot->chart;
    double rows = 0;
    size_t seeds = 0;
    for (size_t i = MEASURE_ROWS; i < chart->point_count * MEASURE_COUNT; i += MEASURE_COUNT) {
        rows = fmax(rows, chart->values[i]);
        seeds = plot->counts[i] > seeds ? plot->counts[i] : seeds;
    }
    snprintf(chart->title, sizeof chart->title, "A sweep of --%s%s%s", chart->x.name,
             chart->y.name ? " and --" : "", chart->y.name ? chart->y.name : "");
    snprintf(chart->subtitle, sizeof chart->subtitle,
             seeds > 1 ? "%.0f rows of %u logits, mean of %zu seeds" : "%.0f rows of %u logits",
             rows, layout->vocab_size, seeds);
    for (size_t i = 0, shown = 0; i < layout->columns.count; i++) {
        size_t used = strlen(chart->subtitle);
        if (i != plot->x_column && i != plot->y_column)
            snprintf(chart->subtitle + used, sizeof chart->subtitle - used, "%s --%s %s",
                     shown++ ? "" : ", with", layout->columns.at[i], layout_cell(layout, 0, i));
    }
}

void plot_fill(struct plot *plot, const struct totals *totals) {
    const struct sweep_layout *layout = plot->layout;
    double values[MEASURE_COUNT];
    for (size_t i = 0; i < plot->chart.point_count * MEASURE_COUNT; i++)
        plot->chart.values[i] = NAN;
    for (size_t chain = 0, point = 0; chain < layout->shown; chain++) {
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
            if (seed == 0 || plot->x_column == layout->columns.count)
                point = point_of(plot, chain, seed);
            totals_measure(totals, chain, seed, values);
            add_to_point(plot, point, values);
        }
    }
    set_titles(plot);
}

void plot_free(struct plot *plot) {
    for (size_t i = 0; i < MOST_LEVELS; i++) {
        free(plot->chart.x.levels[i]);
        free(plot->chart.y.levels[i]);
    }
    free(plot->chart.values);
    free(plot->counts);
}
