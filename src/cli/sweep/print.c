#include "cli/sweep/print.h"

#include "base/checked.h"
#include "cli/report.h"
#include "cli/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Readers of JSON round whole numbers from here on. */
#define JSON_LIMIT (UINT64_C(1) << 53)

struct column {
    const char *name;
    bool whole, of_cost;
};

/* Only the last may be empty on a good row, so that awk's own splitting finds the others. */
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

static char separator(const struct printer *printer) {
    return printer->format == SWEEP_TSV ? '\t' : ',';
}

/* As an identifier that pandas, SQL and jq take without quotes. */
static void write_name(FILE *out, const char *flag) {
    for (const char *c = strcmp(flag, "as") == 0 ? "engine" : flag; *c; c++)
        fputc(*c == '-' ? '_' : *c, out);
}

static bool is_bare(const char *flag, const char *cell) {
    if (strcmp(flag, "ignore-eos") == 0)
        return strcmp(cell, "true") == 0 || strcmp(cell, "false") == 0;
    return param_named(flag) < PARAM_NUMBERS && !cell[strspn(cell, "0123456789.e+-")];
}

/* TSV is quoted as CSV is, since pandas and DuckDB read it so. In CSV, an apostrophe keeps a
 * spreadsheet from taking the cell for a formula. */
static void write_text(const struct printer *printer, FILE *out, const char *cell) {
    bool quoted = strchr(cell, '"') || (printer->format == SWEEP_CSV && strpbrk(cell, ",; "));
    fputs(quoted ? "\"" : "", out);
    if (printer->format == SWEEP_CSV && strspn(cell, "=+-@"))
        fputc('\'', out);
    text_in_cell(out, (struct piece){cell, strlen(cell)});
    fputs(quoted ? "\"" : "", out);
}

static void write_opening(const struct printer *printer, FILE *out, size_t chain) {
    const struct sweep_layout *layout = printer->layout;
    bool json = printer->format == SWEEP_JSONL;
    fputs(json ? "{\"" : "", out);
    for (size_t i = 0; i < layout->columns.count; i++) {
        const char *flag = layout->columns.at[i], *cell = layout_cell(layout, chain, i);
        if (json) {
            write_name(out, flag);
            fputs("\":", out);
        }
        if (!*cell)
            fputs(json ? "null" : "", out);
        else if (is_bare(flag, cell))
            fputs(cell, out);
        else if (json)
            text_json(out, (struct piece){cell, strlen(cell)});
        else
            write_text(printer, out, cell);
        fprintf(out, "%c%s", separator(printer), json ? "\"" : "");
    }
    fprintf(out, "%s%c", json ? "seed\":" : "", 0);
}

static void print_heading(const struct printer *printer) {
    const struct sweep_layout *layout = printer->layout;
    const struct column *columns = layout->per_row ? row_columns : total_columns;
    size_t count = layout->per_row ? COUNT_OF(row_columns) : MEASURE_COUNT;
    for (size_t i = 0; i < layout->columns.count; i++) {
        write_name(stdout, layout->columns.at[i]);
        putchar(separator(printer));
    }
    printf(layout->per_row ? "seed%crow" : "seed", separator(printer));
    for (size_t i = 0; i < count; i++)
        if (layout->cost || !columns[i].of_cost)
            printf("%c%s", separator(printer), columns[i].name);
    if (printer->pieces)
        printf("%ctext", separator(printer));
    putchar('\n');
}

bool printer_begin(struct printer *printer, const struct sweep_layout *layout,
                   enum sweep_format format, struct error *error) {
    *printer = (struct printer){
        .layout = layout, .format = format, .pieces = layout->per_row ? printer->pieces : NULL};
    for (size_t i = 0; format == SWEEP_JSONL && i < layout->seeds.count; i++)
        printer->quote_seeds |= layout->seeds.at[i] >= JSON_LIMIT;
    size_t length;
    FILE *out = open_memstream(&printer->prefixes, &length);
    for (size_t chain = 0; out && chain < layout->shown; chain++)
        write_opening(printer, out, chain);
    if (!out || ferror(out) | fclose(out))
        return fail_memory(error);
    if (format != SWEEP_JSONL)
        print_heading(printer);
    return true;
}

void printer_free(struct printer *printer) {
    free(printer->prefixes);
    printer->prefixes = NULL;
}

static void print_setting(const struct printer *printer, const char *opening,
                          const struct sweep_chain *chain, size_t seed) {
    fputs(opening, stdout);
    if (chain->seedless)
        fputs(printer->format == SWEEP_JSONL ? "null" : "", stdout);
    else
        printf(printer->quote_seeds ? "\"%" PRIu64 "\"" : "%" PRIu64,
               printer->layout->seeds.at[chain->first_seed + seed]);
}

static void begin_cell(const struct printer *printer, const char *name) {
    putchar(separator(printer));
    if (printer->format == SWEEP_JSONL)
        printf("\"%s\":", name);
}

/* Always in quotes, since most tokens start with a space. */
static void print_token_text(const struct printer *printer, int32_t token) {
    const struct pieces *pieces = printer->pieces;
    bool known = (uint32_t)token < pieces->count && pieces->at[token].length;
    struct piece text = known ? pieces->at[token] : (struct piece){"", 0};
    begin_cell(printer, "text");
    if (printer->format == SWEEP_JSONL) {
        text_json(stdout, text);
        return;
    }
    fputs(printer->format == SWEEP_CSV && known && *text.bytes && strchr("=+-@", *text.bytes)
              ? "\"'"
              : "\"",
          stdout);
    text_in_cell(stdout, text);
    putchar('"');
}

static bool print_values(const struct printer *printer, const struct column *columns,
                         const double *values, size_t count, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        if (columns[i].of_cost && !printer->layout->cost)
            continue;
        begin_cell(printer, columns[i].name);
        if (!isfinite(values[i]))
            fputs(printer->format == SWEEP_JSONL ? "null" : "", stdout);
        else if (columns[i].whole)
            printf("%lld", llround(values[i]));
        else
            printf(REAL, values[i]);
    }
    if (printer->pieces)
        print_token_text(printer, (int32_t)values[0]);
    fputs(printer->format == SWEEP_JSONL ? "}\n" : "\n", stdout);
    return stdout_ok(error);
}

static bool print_outcome(const struct printer *printer, const struct row_results *row,
                          struct outcome outcome, struct error *error) {
    double values[COUNT_OF(row_columns)] = {
        outcome.token,
        outcome.shape.kept,
        outcome.shape.mass,
        outcome.shape.entropy,
        outcome.top,
        outcome.log_prob,
        outcome.lost_mass,
        outcome.changed,
        row->recorded == NO_TOKEN ? NAN : (float)outcome.agrees};
    for (size_t i = 1; outcome.token == NO_TOKEN && i < COUNT_OF(values); i++)
        values[i] = NAN;
    begin_cell(printer, "row");
    printf("%" PRIu64, row->number);
    return print_values(printer, row_columns, values, COUNT_OF(values), error);
}

/* A line for each setting: of a row, or else of the totals. */
static bool print_lines(const struct printer *printer, const struct row_results *row,
                        const struct totals *totals, struct error *error) {
    const struct sweep_layout *layout = printer->layout;
    const char *opening = printer->prefixes;
    double values[MEASURE_COUNT];
    for (size_t chain = 0; chain < layout->shown; chain++, opening += strlen(opening) + 1) {
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
            print_setting(printer, opening, &layout->chains[chain], seed);
            if (!row)
                totals_measure(totals, chain, seed, values);
            if (!(row ? print_outcome(printer, row, outcome_of(layout, row, chain, seed), error)
                      : print_values(printer, total_columns, values, MEASURE_COUNT, error)))
                return false;
        }
    }
    return true;
}

bool print_row(const struct printer *printer, const struct row_results *row, struct error *error) {
    return print_lines(printer, row, NULL, error);
}

bool print_totals(const struct printer *printer, const struct totals *totals, struct error *error) {
    return print_lines(printer, NULL, totals, error);
}
