/* Turns a sweep's totals into a chart: chooses the axes and the curves, and averages the seeds. */
#include "sweep/chart.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Two flags make curves if one has up to FEW_VALUES, and else a heat map. */
enum { FEW_VALUES = 6, MOST_CELLS = 10000 };

static struct chart chart;

static struct {
    size_t x_flag;
    size_t along[MOST_CURVES]; /* the column that each curve follows, or NO_COLUMN */
    uint16_t *rows;            /* for each chain, its row of the chart */
    size_t *counts;            /* of the values in each of the chart's spreads */
} plot;

static PRINTF_LIKE(3, 4) void append(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), size - strlen(text), format, arguments);
    va_end(arguments);
}

#define APPEND(array, ...) append(array, sizeof(array), __VA_ARGS__)

static const char *flag_name(size_t column) {
    return column < layout.columns.count ? layout.columns.at[column] : "seed";
}

static bool is_numeric(size_t column) {
    return column == layout.columns.count || param_is_number(param_named(flag_name(column)));
}

struct flag_value {
    const char *text;
    double order;
    bool is_default;
};

/* A larger top-k keeps more and 0 keeps all, so 0 goes last, as "off". So it is for any flag of
 * that kind. `--eps auto` drops nothing, and goes first. */
static struct flag_value value_of(size_t chain, size_t column) {
    const char *cell = cell_of(chain, column);
    struct error unreported;
    double number;
    if (!is_numeric(column))
        return (struct flag_value){*cell ? cell : "none", INFINITY, !*cell};
    if (!parse_real(cell, &number, &unreported))
        return (struct flag_value){cell, -INFINITY, false};
    const struct param_info *param = param_info(param_named(flag_name(column)));
    if (param->keeping == KEPT_FROM && param->initial <= 0 && number <= 0)
        return (struct flag_value){"off", INFINITY, true};
    return (struct flag_value){cell, number, number == param->initial};
}

static bool differs(size_t a, size_t b, size_t column) {
    return strcmp(cell_of(a, column), cell_of(b, column)) != 0;
}

static bool is_swept(size_t column) {
    for (size_t chain = 1; chain < layout.shown; chain++)
        if (differs(chain, 0, column))
            return true;
    return false;
}

/* How many columns other than `ignored` two chains differ in. Sets `last` to the last of them. */
static size_t differences(size_t a, size_t b, size_t ignored, size_t *last) {
    size_t count = 0;
    for (size_t column = 0; column < layout.columns.count; column++) {
        if (column != ignored && differs(a, b, column)) {
            count++;
            *last = column;
        }
    }
    return count;
}

static struct phrase seed_text(size_t chain, size_t seed) {
    return phrase_of("%" PRIu64, seed_of(chain, seed));
}

/* `count` if there is no such level. */
static size_t axis_find(const struct chart_axis *axis, const char *text) {
    size_t index = 0;
    while (index < axis->count && strcmp(axis->levels[index].text, text) != 0)
        index++;
    return index;
}

static void axis_add(struct chart_axis *axis, const char *text, double order) {
    if (axis_find(axis, text) < axis->count)
        return;
    if (axis->count == MOST_LEVELS)
        die("--plot draws at most %d values of --%s", MOST_LEVELS, axis->name);
    size_t index = axis->count++;
    for (; index && axis->levels[index - 1].order > order; index--)
        axis->levels[index] = axis->levels[index - 1];
    axis->levels[index] = (struct level){xprintf("%s", text), order};
}

static void axis_clear(struct chart_axis *axis) {
    while (axis->count)
        free(axis->levels[--axis->count].text);
}

static void add_levels(struct chart_axis *axis, size_t chain, size_t column) {
    axis->name = flag_name(column);
    axis->numeric = is_numeric(column);
    if (column < layout.columns.count) {
        struct flag_value value = value_of(chain, column);
        axis_add(axis, value.text, value.order);
        return;
    }
    for (size_t seed = 0; seed < layout.chains[chain].seed_count; seed++)
        axis_add(axis, seed_text(chain, seed).text, (double)seed_of(chain, seed));
}

static void make_axis(struct chart_axis *axis, size_t column) {
    for (size_t chain = 0; chain < layout.shown; chain++)
        add_levels(axis, chain, column);
}

/* Along a flag, a curve is the chains that differ in no other. Along a measure, it is chains that
 * follow each other in one line of --settings, and differ in one flag. False if there are too many.
 */
static bool find_curves(size_t x_flag, bool by_line) {
    size_t firsts[MOST_CURVES], count = 0, column = NO_COLUMN;
    for (size_t chain = 0; chain < layout.shown; chain++) {
        size_t curve = x_flag == NO_COLUMN ? count : 0;
        while (curve < count && differences(chain, firsts[curve], x_flag, &column))
            curve++;
        if (x_flag == NO_COLUMN && count &&
            (!by_line || layout.chains[chain].line == layout.chains[chain - 1].line)) {
            size_t *along = &plot.along[count - 1];
            column = *along;
            if (differences(chain, chain - 1, NO_COLUMN, &column) <= 1 &&
                (*along == NO_COLUMN || *along == column)) {
                *along = column;
                curve--;
            }
        }
        if (curve == MOST_CURVES)
            return false;
        if (curve == count) {
            firsts[count] = chain;
            plot.along[count++] = x_flag;
        }
        plot.rows[chain] = (uint16_t)curve;
    }
    chart.row_count = count;
    return true;
}

/* The one flag that the curves follow, or NO_COLUMN. A lone point has no place on its axis. */
static size_t common_flag(void) {
    for (size_t i = 1; i < chart.row_count; i++)
        if (plot.along[i] != plot.along[0])
            return NO_COLUMN;
    return plot.along[0];
}

/* A label leaves out flags that are the same for all curves, and those that are off. But where the
 * curves are the values of one flag, each has its value. */
static void label_curves(bool of_one_flag) {
    for (size_t index = 0, chain = 0; index < chart.row_count; index++) {
        struct curve *curve = &chart.curves[index];
        const struct chart_axis *along = &curve->along;
        while (plot.rows[chain] != index)
            chain++;
        if (along->count)
            APPEND(curve->label, along->numeric ? "--%s %s to %s" : "--%s", along->name,
                   along->levels[0].text, along->levels[along->count - 1].text);
        for (size_t column = 0; column < layout.columns.count; column++) {
            struct flag_value value = value_of(chain, column);
            if (column != plot.along[index] && (of_one_flag || !value.is_default) &&
                is_swept(column))
                APPEND(curve->label, "%s--%s %s", *curve->label ? " " : "", flag_name(column),
                       value.text);
        }
        if (!*curve->label)
            APPEND(curve->label, "defaults");
    }
}

static void make_curves(size_t swept, bool is_grid) {
    if (!find_curves(plot.x_flag, swept > 1))
        die("--plot draws at most %d curves, and these settings make more; give fewer "
            "values to the flags that a curve does not follow",
            MOST_CURVES);
    if (plot.x_flag != NO_COLUMN)
        make_axis(&chart.x, plot.x_flag);
    chart.row_length = chart.x.count ? chart.x.count : 1;
    for (size_t chain = 0; !chart.x.count && chain < layout.shown; chain++) {
        struct chart_axis *along = &chart.curves[plot.rows[chain]].along;
        size_t column = plot.along[plot.rows[chain]];
        if (column != NO_COLUMN)
            add_levels(along, chain, column);
        chart.row_length = along->count > chart.row_length ? along->count : chart.row_length;
    }
    label_curves(is_grid);
}

static void make_heat_map(size_t y_flag) {
    make_axis(&chart.x, plot.x_flag);
    make_axis(&chart.y, y_flag);
    for (size_t chain = 0; chain < layout.shown; chain++)
        plot.rows[chain] = (uint16_t)axis_find(&chart.y, value_of(chain, y_flag).text);
    chart.row_count = chart.y.count;
    chart.row_length = chart.x.count;
    if (chart.x.count * chart.y.count > MOST_CELLS)
        die("--plot draws at most %d cells, and this grid has %zu", MOST_CELLS,
            chart.x.count * chart.y.count);
}

/* The flags that vary. */
struct variety {
    size_t count, columns[3]; /* the first three */
    size_t values[2];         /* how many each of the first two has */
    bool is_grid;             /* every combination of their values is a setting */
};

static void find_variety(struct variety *variety) {
    double combinations = 1;
    for (size_t column = 0; column < layout.columns.count; column++) {
        if (!is_swept(column))
            continue;
        make_axis(&chart.x, column);
        if (variety->count < 2)
            variety->values[variety->count] = chart.x.count;
        if (variety->count < 3)
            variety->columns[variety->count] = column;
        APPEND(chart.title, "%s--%s", variety->count++ ? ", " : "A sweep of ", flag_name(column));
        combinations *= (double)chart.x.count;
        axis_clear(&chart.x);
    }
    variety->is_grid = combinations <= (double)layout.shown;
}

static void arrange_grid(const struct variety *variety) {
    const size_t *columns = variety->columns, *values = variety->values;
    if (variety->count > 2)
        die("--plot: --%s, --%s and --%s all vary; choose the x axis with --plot-x, and "
            "the other flags will make the curves",
            flag_name(columns[0]), flag_name(columns[1]), flag_name(columns[2]));
    plot.x_flag = variety->count ? columns[0] : layout.columns.count;
    if (variety->count < 2) {
        make_curves(variety->count, true);
        return;
    }
    /* Words make better curves than they make an axis. */
    size_t few = values[0] <= values[1] ? 0 : 1;
    if (is_numeric(columns[few]) && !is_numeric(columns[!few]) && values[!few] <= FEW_VALUES)
        few = !few;
    if (values[few] > FEW_VALUES) {
        make_heat_map(columns[1]);
    } else {
        plot.x_flag = columns[!few];
        make_curves(2, true);
    }
}

static void arrange(const struct plot_choice *choice) {
    struct variety variety = {0};
    find_variety(&variety);
    bool chosen = choice->has_x;
    if (!chosen && !variety.is_grid && find_curves(NO_COLUMN, true)) {
        size_t common = common_flag();
        plot.x_flag = common != NO_COLUMN && find_curves(common, true) ? common : NO_COLUMN;
    } else if (!chosen && (variety.is_grid || variety.count == 2)) {
        arrange_grid(&variety);
        return;
    }
    for (size_t i = 0; variety.count == 2 && i < 2; i++) {
        if (plot.x_flag == variety.columns[i] && variety.values[!i] > MOST_CURVES) {
            make_heat_map(variety.columns[!i]);
            return;
        }
    }
    make_curves(variety.count, variety.is_grid);
    if (chart.x.count == 1)
        die("--plot-x: --%s has only one value", flag_name(plot.x_flag));
}

void plot_arrange(const struct plot_choice *choice) {
    plot.x_flag = choice->x_flag;
    plot.rows = xcalloc(layout.shown, sizeof *plot.rows);
    arrange(choice);
    if (chart.x.count == 1)
        die("--plot needs a flag with a list or range, such as --temp 0.2:1.4:0.1");
}

static void make_panels(const struct plot_choice *choice) {
    chart.x_measure = choice->x_measure;
    for (size_t i = 0; chart.x_measure == NO_COLUMN; i++)
        chart.x_measure = sweep.measures[i].traits & IS_STRENGTH ? i : NO_COLUMN;
    for (size_t i = 0; i < choice->y.count; i++)
        if (chart.x.count || choice->y.at[i] != chart.x_measure || choice->y.count == 1)
            chart.panels.at[chart.panels.count++] = choice->y.at[i];
    size_t count = chart.row_count * chart.row_length * sweep.measure_count;
    chart.points = xcalloc(count, sizeof *chart.points);
    plot.counts = xcalloc(count, sizeof *plot.counts);
    for (size_t i = 0; i < count; i++)
        chart.points[i] = (struct spread){NAN, NAN, NAN};
}

static size_t point_of(size_t chain, size_t seed) {
    size_t row = plot.rows[chain], level = 0;
    size_t column = chart.x.count ? plot.x_flag : plot.along[row];
    const struct chart_axis *axis = chart.x.count ? &chart.x : &chart.curves[row].along;
    if (column == layout.columns.count)
        level = axis_find(axis, seed_text(chain, seed).text);
    else if (column != NO_COLUMN)
        level = axis_find(axis, value_of(chain, column).text);
    return row * chart.row_length + level;
}

/* Values always widen a point's band, and with `to_mean` they join its mean too. A seed
 * without a value leaves the point out: the seeds whose draws are known are no fair sample.
 * A score's band is its standard error instead. */
static void add_to_point(size_t point, const double *values, bool to_mean) {
    for (size_t i = 0; i < sweep.measure_count; i++) {
        size_t place = point * sweep.measure_count + i;
        struct spread *spread = &chart.points[place];
        double value = isfinite(values[i]) ? values[i] : NAN;
        double reach = sweep.measures[i].traits & IS_SCORE ? (to_mean ? values[i + 1] : NAN) : 0;
        spread->least = fmin(spread->least, value - reach);
        spread->most = fmax(spread->most, value + reach);
        if (to_mean && ++plot.counts[place] == 1)
            spread->value = value;
        else if (to_mean)
            spread->value += (value - spread->value) / (double)plot.counts[place];
    }
}

/* The caption lists what is the same for every point. */
static void set_caption(size_t seeds) {
    if (!*chart.title)
        APPEND(chart.title, "A sweep of --seed");
    uint64_t count = sweep.extent.end - sweep.extent.first;
    APPEND(chart.caption, "%s", counted(count, layout.of_texts ? "prompt" : "row").text);
    if (!layout.of_texts)
        APPEND(chart.caption, " of %u logits", layout.vocab_size);
    else if (layout.text_limit)
        APPEND(chart.caption, ", texts of up to %s", counted(layout.text_limit, "token").text);
    if (seeds > 1)
        APPEND(chart.caption, layout.of_texts ? ", %zu seeds" : ", mean of %zu seeds", seeds);
    size_t scores = 0;
    for (size_t i = 0; i < chart.panels.count; i++)
        scores += (sweep.measures[chart.panels.at[i]].traits & IS_SCORE) != 0;
    if (seeds > 1 && !chart.y.count && scores < chart.panels.count)
        APPEND(chart.caption, " (bands: lowest to highest)");
    if (scores && !chart.y.count)
        APPEND(chart.caption, " (a score's band: one standard error)");
    for (size_t i = 0, shown = 0; i < layout.columns.count; i++)
        if (!is_swept(i))
            APPEND(chart.caption, "%s --%s %s", shown++ ? "" : ", with", flag_name(i),
                   cell_of(0, i));
    char orders[sizeof chart.caption / 2] = "";
    orders_summarize(orders, sizeof orders);
    if (*orders)
        APPEND(chart.caption, ". Order: %s", orders);
}

void plot_draw(const struct plot_choice *choice, FILE *out) {
    make_panels(choice);
    bool of_seeds = plot.x_flag == layout.columns.count;
    double values[MOST_MEASURES];
    size_t seeds = 0;
    for (size_t chain = 0, point = 0; chain < layout.shown; chain++) {
        size_t count = layout.chains[chain].seed_count;
        for (size_t seed = 0; seed < count; seed++) {
            point = seed == 0 || of_seeds ? point_of(chain, seed) : point;
            sweep.kind->fill(chain, seed, values);
            add_to_point(point, values, of_seeds || !layout.of_texts);
        }
        if (layout.of_texts && !of_seeds) {
            sweep.kind->fill(chain, ALL_SEEDS, values);
            add_to_point(point, values, true);
        }
        seeds = count > seeds && !of_seeds ? count : seeds;
    }
    set_caption(seeds);
    chart_draw(&chart, out);
}
