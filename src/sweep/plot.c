#include "sweep/sweep.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

/* Two flags make curves if one has up to FEW_VALUES, and else a heat map. */
enum { FEW_VALUES = 6, MOST_CELLS = 10000 };

static PRINTF_LIKE(3, 4) void append(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), size - strlen(text), format, arguments);
    va_end(arguments);
}

#define APPEND(array, ...) append(array, sizeof(array), __VA_ARGS__)

static const char *flag_name(const struct sweep_layout *layout, size_t column) {
    return column < layout->columns.count ? layout->columns.at[column] : "seed";
}

static bool is_numeric(const struct sweep_layout *layout, size_t column) {
    return column == layout->columns.count ||
           param_is_number(param_named(flag_name(layout, column)));
}

struct value {
    const char *text;
    double order;
    bool is_default;
};

/* A larger top-k keeps more and 0 keeps all, so 0 goes last, as "off". So it is for any flag of
 * that kind. `--eps auto` cuts nothing, and goes first. */
static struct value value_of(const struct sweep_layout *layout, size_t chain, size_t column) {
    const char *cell = layout_cell(layout, chain, column);
    struct error unreported;
    double number;
    if (!is_numeric(layout, column))
        return (struct value){*cell ? cell : "none", INFINITY, !*cell};
    if (!parse_real(cell, &number, &unreported))
        return (struct value){cell, -INFINITY, false};
    const struct param_info *param = param_info(param_named(flag_name(layout, column)));
    if (param->keeping == KEPT_FROM && param->initial <= 0 && number <= 0)
        return (struct value){"off", INFINITY, true};
    return (struct value){cell, number, number == param->initial};
}

static bool differs(const struct sweep_layout *layout, size_t a, size_t b, size_t column) {
    return strcmp(layout_cell(layout, a, column), layout_cell(layout, b, column)) != 0;
}

static bool is_swept(const struct sweep_layout *layout, size_t column) {
    for (size_t chain = 1; chain < layout->shown; chain++)
        if (differs(layout, chain, 0, column))
            return true;
    return false;
}

/* How many columns other than `ignored` two chains differ in. Sets `last` to the last of them. */
static size_t differences(const struct sweep_layout *layout, size_t a, size_t b, size_t ignored,
                          size_t *last) {
    size_t count = 0;
    for (size_t column = 0; column < layout->columns.count; column++) {
        if (column != ignored && differs(layout, a, b, column)) {
            count++;
            *last = column;
        }
    }
    return count;
}

static struct phrase seed_text(const struct sweep_layout *layout, size_t chain, size_t seed) {
    return phrase_of("%" PRIu64, layout->seeds.at[layout->chains[chain].first_seed + seed]);
}

static bool add_levels(struct chart_axis *axis, const struct sweep_layout *layout, size_t chain,
                       size_t column, struct error *error) {
    axis->name = flag_name(layout, column);
    axis->numeric = is_numeric(layout, column);
    if (column < layout->columns.count) {
        struct value value = value_of(layout, chain, column);
        return axis_add(axis, value.text, value.order, error);
    }
    for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
        struct phrase text = seed_text(layout, chain, seed);
        if (!axis_add(axis, text.text, strtod(text.text, NULL), error))
            return false;
    }
    return true;
}

static bool make_axis(struct chart_axis *axis, const struct sweep_layout *layout, size_t column,
                      struct error *error) {
    axis_free(axis);
    for (size_t chain = 0; chain < layout->shown; chain++)
        if (!add_levels(axis, layout, chain, column, error))
            return false;
    return true;
}

/* Along a flag, a curve is the chains that differ in no other. Along a measure, it is chains that
 * follow each other in one line of --settings, and differ in one flag. False if there are too many.
 */
static bool find_curves(struct plot *plot, size_t x_flag, bool by_line) {
    const struct sweep_layout *layout = plot->table->layout;
    size_t firsts[MOST_CURVES], count = 0, column = NO_COLUMN;
    for (size_t chain = 0; chain < layout->shown; chain++) {
        size_t curve = x_flag == NO_COLUMN ? count : 0;
        while (curve < count && differences(layout, chain, firsts[curve], x_flag, &column))
            curve++;
        if (x_flag == NO_COLUMN && count &&
            (!by_line || layout->chains[chain].line == layout->chains[chain - 1].line)) {
            size_t *along = &plot->along[count - 1];
            column = *along;
            if (differences(layout, chain, chain - 1, NO_COLUMN, &column) <= 1 &&
                (*along == NO_COLUMN || *along == column)) {
                *along = column;
                curve--;
            }
        }
        if (curve == MOST_CURVES)
            return false;
        if (curve == count) {
            firsts[count] = chain;
            plot->along[count++] = x_flag;
        }
        plot->rows[chain] = (uint16_t)curve;
    }
    plot->chart->row_count = count;
    return true;
}

/* The one flag that the curves follow, or NO_COLUMN. A lone point has no place on its axis. */
static size_t common_flag(const struct plot *plot) {
    for (size_t i = 1; i < plot->chart->row_count; i++)
        if (plot->along[i] != plot->along[0])
            return NO_COLUMN;
    return plot->along[0];
}

/* A label leaves out flags that are the same for all curves, and those that are off. But where the
 * curves are the values of one flag, each has its value. */
static void label_curves(struct plot *plot, bool of_one_flag) {
    const struct sweep_layout *layout = plot->table->layout;
    for (size_t index = 0, chain = 0; index < plot->chart->row_count; index++) {
        struct curve *curve = &plot->chart->curves[index];
        const struct chart_axis *along = &curve->along;
        while (plot->rows[chain] != index)
            chain++;
        if (along->count)
            APPEND(curve->label, along->numeric ? "--%s %s to %s" : "--%s", along->name,
                   along->levels[0].text, along->levels[along->count - 1].text);
        for (size_t column = 0; column < layout->columns.count; column++) {
            struct value value = value_of(layout, chain, column);
            if (column != plot->along[index] && (of_one_flag || !value.is_default) &&
                is_swept(layout, column))
                APPEND(curve->label, "%s--%s %s", *curve->label ? " " : "",
                       flag_name(layout, column), value.text);
        }
        if (!*curve->label)
            APPEND(curve->label, "defaults");
    }
}

static bool make_curves(struct plot *plot, size_t swept, bool is_grid, struct error *error) {
    const struct sweep_layout *layout = plot->table->layout;
    struct chart *chart = plot->chart;
    if (!find_curves(plot, plot->x_flag, swept > 1))
        return fail(error,
                    "--plot draws at most %d curves, and these settings make more; give fewer "
                    "values to the flags that a curve does not follow",
                    MOST_CURVES);
    if (plot->x_flag != NO_COLUMN && !make_axis(&chart->x, layout, plot->x_flag, error))
        return false;
    chart->row_length = chart->x.count ? chart->x.count : 1;
    for (size_t chain = 0; !chart->x.count && chain < layout->shown; chain++) {
        struct chart_axis *along = &chart->curves[plot->rows[chain]].along;
        size_t column = plot->along[plot->rows[chain]];
        if (column != NO_COLUMN && !add_levels(along, layout, chain, column, error))
            return false;
        chart->row_length = along->count > chart->row_length ? along->count : chart->row_length;
    }
    label_curves(plot, is_grid);
    return true;
}

static bool make_heat_map(struct plot *plot, size_t y_flag, struct error *error) {
    const struct sweep_layout *layout = plot->table->layout;
    struct chart *chart = plot->chart;
    if (!make_axis(&chart->x, layout, plot->x_flag, error) ||
        !make_axis(&chart->y, layout, y_flag, error))
        return false;
    for (size_t chain = 0; chain < layout->shown; chain++)
        plot->rows[chain] = (uint16_t)axis_find(&chart->y, value_of(layout, chain, y_flag).text);
    chart->row_count = chart->y.count;
    chart->row_length = chart->x.count;
    return chart->x.count * chart->y.count <= MOST_CELLS ||
           fail(error, "--plot draws at most %d cells, and this grid has %zu", MOST_CELLS,
                chart->x.count * chart->y.count);
}

/* The flags that vary. */
struct variety {
    size_t count, columns[3]; /* the first three */
    size_t values[2];         /* how many each of the first two has */
    bool is_grid;             /* every combination of their values is a setting */
};

static bool find_variety(struct plot *plot, struct variety *variety, struct error *error) {
    const struct sweep_layout *layout = plot->table->layout;
    double combinations = 1;
    for (size_t column = 0; column < layout->columns.count; column++) {
        if (!is_swept(layout, column))
            continue;
        if (!make_axis(&plot->chart->x, layout, column, error))
            return false;
        if (variety->count < 2)
            variety->values[variety->count] = plot->chart->x.count;
        if (variety->count < 3)
            variety->columns[variety->count] = column;
        APPEND(plot->chart->title, "%s--%s", variety->count++ ? ", " : "A sweep of ",
               flag_name(layout, column));
        combinations *= (double)plot->chart->x.count;
    }
    axis_free(&plot->chart->x);
    variety->is_grid = combinations <= (double)layout->shown;
    return true;
}

static bool arrange_grid(struct plot *plot, const struct variety *variety, struct error *error) {
    const struct sweep_layout *layout = plot->table->layout;
    const size_t *columns = variety->columns, *values = variety->values;
    if (variety->count > 2)
        return fail(error,
                    "--plot: --%s, --%s and --%s all vary; choose the x axis with --plot-x, and "
                    "the other flags will make the curves",
                    flag_name(layout, columns[0]), flag_name(layout, columns[1]),
                    flag_name(layout, columns[2]));
    plot->x_flag = variety->count ? columns[0] : layout->columns.count;
    if (variety->count < 2)
        return make_curves(plot, variety->count, true, error);
    /* Words make better curves than they make an axis. */
    size_t few = values[0] <= values[1] ? 0 : 1;
    if (is_numeric(layout, columns[few]) && !is_numeric(layout, columns[!few]) &&
        values[!few] <= FEW_VALUES)
        few = !few;
    if (values[few] > FEW_VALUES)
        return make_heat_map(plot, columns[1], error);
    plot->x_flag = columns[!few];
    return make_curves(plot, 2, true, error);
}

static bool arrange(struct plot *plot, const struct plot_choice *choice, struct error *error) {
    const struct sweep_layout *layout = plot->table->layout;
    struct variety variety = {0};
    if (!find_variety(plot, &variety, error))
        return false;
    bool chosen = choice->x_flag != NO_COLUMN || choice->x_measure != NO_COLUMN;
    if (!chosen && !variety.is_grid && find_curves(plot, NO_COLUMN, true)) {
        size_t common = common_flag(plot);
        plot->x_flag = common != NO_COLUMN && find_curves(plot, common, true) ? common : NO_COLUMN;
    } else if (!chosen && (variety.is_grid || variety.count == 2)) {
        return arrange_grid(plot, &variety, error);
    }
    for (size_t i = 0; variety.count == 2 && i < 2; i++)
        if (plot->x_flag == variety.columns[i] && variety.values[!i] > MOST_CURVES)
            return make_heat_map(plot, variety.columns[!i], error);
    return make_curves(plot, variety.count, variety.is_grid, error) &&
           (plot->chart->x.count != 1 ||
            fail(error, "--plot-x: --%s has only one value", flag_name(layout, plot->x_flag)));
}

bool plot_init(struct plot *plot, const struct sweep_table *table, const struct plot_choice *choice,
               struct error *error) {
    *plot = (struct plot){.table = table,
                          .chart = calloc(1, sizeof *plot->chart),
                          .x_flag = choice->x_flag,
                          .rows = calloc(table->layout->shown, sizeof *plot->rows)};
    struct chart *chart = plot->chart;
    if (!chart || !plot->rows)
        return fail_memory(error);
    if (!arrange(plot, choice, error))
        return false;
    if (chart->x.count == 1)
        return fail(error, "--plot needs a flag with a list or range, such as --temp 0.2:1.4:0.1");
    chart->measures = table->measures;
    chart->measure_count = table->measure_count;
    chart->x_measure = choice->x_measure == NO_COLUMN ? table->strength : choice->x_measure;
    for (size_t i = 0; i < choice->y.count; i++)
        if (chart->x.count || choice->y.at[i] != chart->x_measure || choice->y.count == 1)
            chart->panels.at[chart->panels.count++] = choice->y.at[i];
    size_t count = chart->row_count * chart->row_length * chart->measure_count;
    chart->points = calloc(count + 1, sizeof *chart->points);
    plot->counts = calloc(count + 1, sizeof *plot->counts);
    for (size_t i = 0; chart->points && i < count; i++)
        chart->points[i] = (struct spread){NAN, NAN, NAN};
    return (chart->points && plot->counts) || fail_memory(error);
}

static size_t point_of(const struct plot *plot, size_t chain, size_t seed) {
    const struct sweep_layout *layout = plot->table->layout;
    const struct chart *chart = plot->chart;
    size_t row = plot->rows[chain], level = 0;
    size_t column = chart->x.count ? plot->x_flag : plot->along[row];
    const struct chart_axis *axis = chart->x.count ? &chart->x : &chart->curves[row].along;
    if (column == layout->columns.count)
        level = axis_find(axis, seed_text(layout, chain, seed).text);
    else if (column != NO_COLUMN)
        level = axis_find(axis, value_of(layout, chain, column).text);
    return row * chart->row_length + level;
}

/* Values always widen a point's band, and with `to_mean` they join its mean too. A seed
 * without a value leaves the point out: the seeds whose draws are known are no fair sample. */
static void add_to_point(struct plot *plot, size_t point, const double *values, bool to_mean) {
    for (size_t i = 0; i < plot->chart->measure_count; i++) {
        size_t place = point * plot->chart->measure_count + i;
        struct spread *spread = &plot->chart->points[place];
        double value = isfinite(values[i]) ? values[i] : NAN;
        spread->least = fmin(spread->least, value);
        spread->most = fmax(spread->most, value);
        if (to_mean && ++plot->counts[place] == 1)
            spread->value = value;
        else if (to_mean)
            spread->value += (value - spread->value) / (double)plot->counts[place];
    }
}

/* The caption lists what is the same for every point. */
static void set_caption(struct plot *plot, size_t seeds) {
    const struct sweep_layout *layout = plot->table->layout;
    struct chart *chart = plot->chart;
    if (!*chart->title)
        APPEND(chart->title, "A sweep of --seed");
    APPEND(chart->caption, "%s", plot->table->caption);
    if (seeds > 1)
        APPEND(chart->caption, plot->table->pooled ? ", %zu seeds" : ", mean of %zu seeds", seeds);
    if (seeds > 1 && !chart->y.count)
        APPEND(chart->caption, " (bands: lowest to highest)");
    for (size_t i = 0, shown = 0; i < layout->columns.count; i++)
        if (!is_swept(layout, i))
            APPEND(chart->caption, "%s --%s %s", shown++ ? "" : ", with", flag_name(layout, i),
                   layout_cell(layout, 0, i));
}

void plot_draw(struct plot *plot, FILE *out) {
    const struct sweep_table *table = plot->table;
    const struct sweep_layout *layout = table->layout;
    bool of_seeds = plot->x_flag == layout->columns.count;
    double values[MOST_MEASURES];
    size_t seeds = 0;
    for (size_t chain = 0, point = 0; chain < layout->shown; chain++) {
        size_t count = layout->chains[chain].seed_count;
        for (size_t seed = 0; seed < count; seed++) {
            point = seed == 0 || of_seeds ? point_of(plot, chain, seed) : point;
            table->fill(table->source, chain, seed, values);
            add_to_point(plot, point, values, of_seeds || !table->pooled);
        }
        if (table->pooled && !of_seeds) {
            table->fill(table->source, chain, ALL_SEEDS, values);
            add_to_point(plot, point, values, true);
        }
        seeds = count > seeds && !of_seeds ? count : seeds;
    }
    set_caption(plot, seeds);
    chart_draw(plot->chart, out);
}

void plot_free(struct plot *plot) {
    if (plot->chart) {
        axis_free(&plot->chart->x);
        axis_free(&plot->chart->y);
        for (size_t i = 0; i < MOST_CURVES; i++)
            axis_free(&plot->chart->curves[i].along);
        free(plot->chart->points);
    }
    free(plot->chart);
    free(plot->rows);
    free(plot->counts);
}
