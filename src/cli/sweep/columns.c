#include "cli/sweep/columns.h"

#include <ctype.h>
#include <stdio.h>

#define BLANKS " \t\r\n"

/* In lower case, and without leading dashes. */
static struct column_name identifier(const char *text, size_t length) {
    struct column_name name = {""};
    size_t dashes = strspn(text, "-") < length ? strspn(text, "-") : 0;
    for (size_t i = dashes; i < length && i - dashes < sizeof name.text - 1; i++)
        name.text[i - dashes] = (char)(text[i] == '-' ? '_' : tolower((unsigned char)text[i]));
    return name;
}

struct column_name column_of_flag(const char *flag) {
    const char *name = strcmp(flag, "as") == 0 ? "engine" : flag;
    return identifier(name, strlen(name));
}

/* The layout's column of that name, one past the last for the seed, or NO_COLUMN. */
static size_t find_flag(const struct sweep_layout *layout, const char *name) {
    for (size_t i = 0; i < layout->columns.count; i++)
        if (strcmp(column_of_flag(layout->columns.at[i]).text, column_of_flag(name).text) == 0)
            return i;
    return strcmp(name, "seed") == 0 ? layout->columns.count : NO_COLUMN;
}

static void add(struct measure_list *list, size_t measure) {
    if (!measure_list_has(list, measure))
        list->at[list->count++] = measure;
}

/* Adds the measures that this sweep can give, if their traits in `mask` are `traits`. */
static void add_those(const struct sweep_table *table, struct measure_list *list, unsigned mask,
                      unsigned traits) {
    for (size_t i = 0; i < table->measure_count; i++)
        if (!table->measures[i].needs && (table->measures[i].traits & mask) == traits)
            add(list, i);
}

static bool add_named(const struct sweep_table *table, struct measure_list *list, const char *name,
                      const char *expected, struct error *error) {
    char names[MOST_MEASURES * sizeof(struct column_name)] = "";
    for (size_t i = 0, length = 0; i < table->measure_count; i++) {
        const struct measure_info *measure = &table->measures[i];
        if (strcmp(measure->name, name) == 0) {
            add(list, i);
            return !measure->needs || fail(error, "%s needs %s", name, measure->needs);
        }
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   measure->name);
    }
    return fail(error, "'%s' is not %s; the measures are %s", name, expected, names);
}

/* The measures in `mask` and `traits` are the usual ones, which a list that starts with + adds to.
 * Columns that are always printed may be named too. */
static bool read_list(const struct sweep_table *table, const char *text, unsigned mask,
                      unsigned traits, struct measure_list *list, struct error *error) {
    if (!text || text[strspn(text, BLANKS)] == '+')
        add_those(table, list, mask, traits);
    while (text && *(text += strspn(text, ",;+" BLANKS))) {
        size_t length = strcspn(text, ",;" BLANKS);
        struct column_name name = identifier(text, length);
        bool is_key = find_flag(table->layout, name.text) != NO_COLUMN ||
                      (table->layout->per_row && strcmp(name.text, "row") == 0);
        if (strcmp(name.text, "all") == 0)
            add_those(table, list, 0, 0);
        else if (!is_key && !add_named(table, list, name.text, "a measure", error))
            return false;
        text += length;
    }
    return list->count || fail(error, "name at least one measure");
}

bool columns_printed(const struct sweep_table *table, const struct flags *flags,
                     struct measure_list *list, struct error *error) {
    const char *text = flags_get(flags, "columns");
    const struct layout_texts *stored = &table->layout->chosen;
    *list = (struct measure_list){0};
    if (!text && stored->count)
        text = stored->at[0];
    return read_list(table, text, IS_OPTIONAL, 0, list, error) || fail_in(error, "--columns");
}

static bool read_x(const struct sweep_table *table, const char *text, struct plot_choice *choice,
                   struct error *error) {
    struct column_name name = identifier(text, strlen(text));
    struct measure_list list = {0};
    if ((choice->x_flag = find_flag(table->layout, name.text)) != NO_COLUMN)
        return true;
    if (!add_named(table, &list, name.text, "a measure or a flag of this sweep", error))
        return fail_in(error, "--plot-x");
    choice->x_measure = list.at[0];
    return true;
}

bool columns_plotted(const struct sweep_table *table, const struct flags *flags,
                     struct plot_choice *choice, struct error *error) {
    const char *x = flags_get(flags, "plot-x"), *y = flags_get(flags, "plot-y");
    *choice = (struct plot_choice){.x_flag = NO_COLUMN, .x_measure = NO_COLUMN};
    if (!flags_get(flags, "plot"))
        return !(x || y) || fail(error, "--plot-%c needs --plot FILE.svg", x ? 'x' : 'y');
    if (table->layout->per_row)
        return fail(error, "--plot draws the totals, so it cannot be used with --per-row");
    if (x && !read_x(table, x, choice, error))
        return false;
    if (!y && (flags_get(flags, "columns") || table->layout->chosen.count))
        return columns_printed(table, flags, &choice->y, error);
    return read_list(table, y, IS_PLOTTED | IS_OPTIONAL, IS_PLOTTED, &choice->y, error) ||
           fail_in(error, "--plot-y");
}

bool columns_wanted(const struct sweep_table *table, const struct flags *flags,
                    struct measure_list *list, struct error *error) {
    struct plot_choice plotted;
    if (!columns_printed(table, flags, list, error) ||
        !columns_plotted(table, flags, &plotted, error))
        return false;
    for (size_t i = 0; i < plotted.y.count; i++)
        add(list, plotted.y.at[i]);
    if (plotted.y.count)
        add(list, plotted.x_measure == NO_COLUMN ? table->strength : plotted.x_measure);
    return true;
}
