#include "cli/sweep/print.h"

#include "cli/report.h"
#include "cli/sweep/columns.h"
#include "cli/sweep/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Readers of JSON round whole numbers from here on. */
#define JSON_LIMIT (UINT64_C(1) << 53)

/* At a terminal, this many lines are aligned at a time. */
enum { BATCH_LINES = 10000 };

static bool is_literal(const char *flag, const char *cell) {
    if (strcmp(flag, "ignore-eos") == 0)
        return strcmp(cell, "true") == 0 || strcmp(cell, "false") == 0;
    return flag_takes_number(flag) && !cell[strspn(cell, "0123456789.e+-")];
}

static bool make_prefixes(struct printer *printer, struct error *error) {
    const struct sweep_layout *layout = printer->results->layout;
    size_t length;
    struct table_writer table = {.out = open_memstream(&printer->prefix_text, &length),
                                 .format = printer->table.format};
    for (size_t chain = 0; table.out && chain < layout->shown; chain++) {
        for (size_t i = 0; i < layout->columns.count; i++) {
            const char *flag = layout->columns.at[i], *cell = layout_cell(layout, chain, i);
            struct column_name name = column_of_flag(flag);
            if (!*cell || is_literal(flag, cell))
                table_literal(&table, name.text, *cell ? cell : NULL);
            else
                table_text(&table, name.text, (struct piece){cell, strlen(cell)}, false);
        }
        table_end_prefix(&table);
    }
    if (!table.out || (ferror(table.out) | fclose(table.out)) ||
        !(printer->prefixes = calloc(layout->shown + 1, sizeof(char *))))
        return fail_memory(error);
    printer->prefixes[0] = printer->prefix_text;
    for (size_t chain = 1; chain < layout->shown; chain++)
        printer->prefixes[chain] = strchr(printer->prefixes[chain - 1], 0) + 1;
    return true;
}

bool printer_open(struct printer *printer, const struct sweep_table *results,
                  const struct flags *flags, struct error *error) {
    const struct sweep_layout *layout = results->layout;
    int format = TABLE_TSV;
    bool aligned = !flags_get(flags, "format") && isatty(STDOUT_FILENO);
    if (!flags_choice(flags, "format", SWEEP_FORMATS, &format, error) ||
        !columns_printed(results, flags, &printer->columns, error) ||
        (aligned && !terminal_table_open(&printer->terminal, error)))
        return false;
    printer->results = results;
    printer->table = (struct table_writer){.out = aligned ? printer->terminal.lines : stdout,
                                           .format = (enum table_format)format};
    for (size_t i = 0; format == TABLE_JSONL && i < layout->seeds.count; i++)
        printer->quote_seeds |= layout->seeds.at[i] >= JSON_LIMIT;
    return make_prefixes(printer, error);
}

void printer_free(struct printer *printer) {
    terminal_table_free(&printer->terminal);
    free(printer->prefix_text);
    free(printer->prefixes);
}

void printer_heading(struct printer *printer, const char *const *before, const char *const *after) {
    const struct sweep_table *results = printer->results;
    struct table_writer *table = &printer->table;
    for (size_t i = 0; i < results->layout->columns.count; i++)
        table_heading(table, column_of_flag(results->layout->columns.at[i]).text);
    if (!results->pooled)
        table_heading(table, "seed");
    while (*before)
        table_heading(table, *before++);
    for (size_t i = 0; i < printer->columns.count; i++)
        table_heading(table, results->measures[printer->columns.at[i]].name);
    while (*after)
        table_heading(table, *after++);
    table_end_row(table);
}

void printer_start_line(struct printer *printer, size_t index, size_t seed) {
    const struct sweep_layout *layout = printer->results->layout;
    const struct sweep_chain *chain = &layout->chains[index];
    char text[24];
    table_prefix(&printer->table, printer->prefixes[index]);
    if (seed == ALL_SEEDS)
        return;
    snprintf(text, sizeof text, printer->quote_seeds ? "\"%" PRIu64 "\"" : "%" PRIu64,
             layout->seeds.at[chain->first_seed + seed]);
    table_literal(&printer->table, "seed", chain->seedless ? NULL : text);
}

/* A value that is not 0 is never shown as 0. */
static struct phrase rounded(double value, int decimals) {
    double size = fabs(value);
    if (size >= 1e9 || (size > 0 && size < pow(10, -decimals) / 2))
        return phrase_of("%.0e", value);
    return phrase_of("%.*f", decimals, value + 0.0);
}

void printer_measures(struct printer *printer, const double *values) {
    for (size_t i = 0; i < printer->columns.count; i++) {
        const struct measure_info *measure = &printer->results->measures[printer->columns.at[i]];
        double value = values[printer->columns.at[i]];
        if (measure->traits & IS_WHOLE && isfinite(value))
            table_int(&printer->table, measure->name, llround(value));
        else if (printer->terminal.lines && isfinite(value))
            table_literal(&printer->table, measure->name, rounded(value, measure->decimals).text);
        else
            table_real(&printer->table, measure->name, value);
    }
}

bool printer_end_line(struct printer *printer, struct error *error) {
    table_end_row(&printer->table);
    return ++printer->waiting_lines < BATCH_LINES ? stdout_ok(error) : printer_show(printer, error);
}

bool printer_show(struct printer *printer, struct error *error) {
    printer->waiting_lines = 0;
    return (!printer->terminal.lines || terminal_table_show(&printer->terminal, error)) &&
           stdout_ok(error);
}

bool printer_all(struct printer *printer, const struct mark_total *marks, struct error *error) {
    const struct sweep_table *results = printer->results;
    const struct sweep_layout *layout = results->layout;
    double values[MOST_MEASURES];
    struct winsize window;
    if (printer->terminal.lines && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
        printer->terminal.width = window.ws_col;
    printer->terminal.key_columns = layout->columns.count + !results->pooled;
    printer_heading(printer, (const char *[]){NULL},
                    (const char *[]){marks ? "uncertain" : NULL, NULL});
    for (size_t chain = 0, line = 0; chain < layout->shown; chain++) {
        for (size_t i = 0; i < (results->pooled ? 1 : layout->chains[chain].seed_count); i++) {
            size_t seed = results->pooled ? ALL_SEEDS : i;
            results->fill(results->source, chain, seed, values);
            printer_start_line(printer, chain, seed);
            printer_measures(printer, values);
            if (marks)
                table_uint(&printer->table, "uncertain", marks[line++].uncertain_rows);
            if (!printer_end_line(printer, error))
                return false;
        }
    }
    return printer_show(printer, error) && (fflush(stdout) == 0 || stdout_ok(error));
}
