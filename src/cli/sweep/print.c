#include "cli/sweep/print.h"

#include "base/checked.h"
#include "cli/report.h"
#include "cli/sweep/values.h"
#include "report/escape.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Readers of JSON round whole numbers from here on. */
#define JSON_LIMIT (UINT64_C(1) << 53)

struct column {
    const char *name;
    bool whole, of_cost;
};

/* On a good row only the last column can be empty, so awk's default splitting works. */
static const struct column total_columns[MEASURE_COUNT] = {
    [MEASURE_ROWS] = {"rows", true, false},
    [MEASURE_KEPT_MEAN] = {"kept_mean", false, false},
    [MEASURE_KEPT_MEDIAN] = {"kept_median", false, false},
    [MEASURE_KEPT_MAX] = {"kept_max", true, false},
    [MEASURE_MASS] = {"mass", false, false},
    [MEASURE_ENTROPY] = {"entropy", false, false},
    [MEASURE_TOP_SHARE] = {"top_share", false, false},
    [MEASURE_LOG_PROB] = {"log_prob", false, false},
    [MEASURE_LOST_MASS] = {"lost_mass", false, true},
    [MEASURE_LOST_MASS_MAX] = {"lost_mass_max", false, true},
    [MEASURE_CHANGED] = {"changed", false, true},
    [MEASURE_AGREEMENT] = {"agreement", false, false},
};

static const struct column row_columns[] = {
    {"token", true, false},     {"kept", true, false},   {"mass", false, false},
    {"entropy", false, false},  {"is_top", true, false}, {"log_prob", false, false},
    {"lost_mass", false, true}, {"changed", true, true}, {"agrees", true, false},
};

struct column_name {
    char text[48];
};

/* An identifier that pandas, SQL and jq take without quotes. */
static struct column_name name_of(const char *flag) {
    struct column_name name;
    snprintf(name.text, sizeof name.text, "%s", strcmp(flag, "as") == 0 ? "engine" : flag);
    for (char *dash = name.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return name;
}

static bool is_literal(const char *flag, const char *cell) {
    if (strcmp(flag, "ignore-eos") == 0)
        return strcmp(cell, "true") == 0 || strcmp(cell, "false") == 0;
    return flag_takes_number(flag) && !cell[strspn(cell, "0123456789.e+-")];
}

static bool make_prefixes(struct printer *printer, struct error *error) {
    const struct sweep_layout *layout = printer->layout;
    size_t length;
    struct table_writer table = {.out = open_memstream(&printer->prefixes, &length),
                                 .format = printer->table.format};
    for (size_t chain = 0; table.out && chain < layout->shown; chain++) {
        for (size_t i = 0; i < layout->columns.count; i++) {
            const char *flag = layout->columns.at[i], *cell = layout_cell(layout, chain, i);
            if (!*cell || is_literal(flag, cell))
                table_literal(&table, name_of(flag).text, *cell ? cell : NULL);
            else
                table_text(&table, name_of(flag).text, (struct piece){cell, strlen(cell)}, false);
        }
        table_end_prefix(&table);
    }
    return (table.out && !(ferror(table.out) | fclose(table.out))) || fail_memory(error);
}

static void print_heading(struct printer *printer) {
    const struct sweep_layout *layout = printer->layout;
    struct table_writer *table = &printer->table;
    const struct column *columns = layout->per_row ? row_columns : total_columns;
    size_t count = layout->per_row ? COUNT_OF(row_columns) : MEASURE_COUNT;
    for (size_t i = 0; i < layout->columns.count; i++)
        table_heading(table, name_of(layout->columns.at[i]).text);
    table_heading(table, "seed");
    if (layout->per_row)
        table_heading(table, "row");
    for (size_t i = 0; i < count; i++)
        if (layout->cost || !columns[i].of_cost)
            table_heading(table, columns[i].name);
    if (layout->per_row && printer->pieces)
        table_heading(table, "text");
    if (!layout->per_row && printer->uncertain_rows)
        table_heading(table, "uncertain");
    table_end_row(table);
}

bool printer_begin(struct printer *printer, const struct sweep_layout *layout,
                   enum table_format format, struct error *error) {
    printer->layout = layout;
    printer->table = (struct table_writer){.out = stdout, .format = format};
    for (size_t i = 0; format == TABLE_JSONL && i < layout->seeds.count; i++)
        printer->quote_seeds |= layout->seeds.at[i] >= JSON_LIMIT;
    if (!make_prefixes(printer, error))
        return false;
    print_heading(printer);
    return true;
}

void printer_free(struct printer *printer) {
    free(printer->prefixes);
}

static void print_seed(struct printer *printer, const struct sweep_chain *chain, size_t seed) {
    char text[24];
    snprintf(text, sizeof text, printer->quote_seeds ? "\"%" PRIu64 "\"" : "%" PRIu64,
             printer->layout->seeds.at[chain->first_seed + seed]);
    table_literal(&printer->table, "seed", chain->seedless ? NULL : text);
}

static void print_values(struct printer *printer, const struct column *columns,
                         const double *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (columns[i].of_cost && !printer->layout->cost)
            continue;
        if (columns[i].whole && isfinite(values[i]))
            table_int(&printer->table, columns[i].name, llround(values[i]));
        else
            table_real(&printer->table, columns[i].name, values[i]);
    }
}

static void print_outcome(struct printer *printer, const struct row_results *row,
                          struct outcome outcome) {
    if (outcome.uncertain)
        outcome.shape.mass = outcome.shape.entropy = outcome.lost_mass = NAN;
    double values[COUNT_OF(row_columns)] = {outcome.token,
                                            outcome.uncertain ? NAN : (double)outcome.shape.kept,
                                            outcome.shape.mass,
                                            outcome.shape.entropy,
                                            outcome.top,
                                            outcome.log_prob,
                                            outcome.lost_mass,
                                            outcome.changed,
                                            row->recorded == NO_TOKEN ? NAN
                                                                      : (float)outcome.agrees};
    for (size_t i = 1; outcome.token == NO_TOKEN && i < COUNT_OF(values); i++)
        values[i] = NAN;
    table_uint(&printer->table, "row", row->number);
    print_values(printer, row_columns, values, COUNT_OF(values));
    /* Always in quotes, because most tokens start with a space. */
    if (printer->pieces)
        table_text(&printer->table, "text", token_text(printer->pieces, outcome.token), true);
    if (printer->table.format == TABLE_JSONL)
        table_literal(&printer->table, "certain", outcome.uncertain ? "false" : "true");
}

static void print_uncertain_rows(struct printer *printer, size_t setting) {
    if (printer->uncertain_rows || printer->table.format == TABLE_JSONL)
        table_uint(&printer->table, "uncertain",
                   printer->uncertain_rows ? printer->uncertain_rows[setting] : 0);
}

bool print_lines(struct printer *printer, const struct row_results *row,
                 const struct totals *totals, struct error *error) {
    const struct sweep_layout *layout = printer->layout;
    const char *prefix = printer->prefixes;
    double values[MEASURE_COUNT];
    for (size_t chain = 0; chain < layout->shown; chain++, prefix += strlen(prefix) + 1) {
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
            table_prefix(&printer->table, prefix);
            print_seed(printer, &layout->chains[chain], seed);
            if (row) {
                print_outcome(printer, row, outcome_of(layout, row, chain, seed));
            } else {
                totals_measure(totals, chain, seed, values);
                print_values(printer, total_columns, values, MEASURE_COUNT);
                print_uncertain_rows(printer, layout->chains[chain].first_draw + seed);
            }
            table_end_row(&printer->table);
            if (!stdout_ok(error))
                return false;
        }
    }
    return true;
}
