/* Where a sweep's results go. */
#include "sweep/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Refuses now what could not be drawn at the end. Without --plot it opens nothing. */
static bool plot_file_open(struct plot_file *plot, const struct sweep_table *results,
                           const struct flags *flags, struct error *error) {
    const char *path = flags_get(flags, "plot"), *suffix = path ? strrchr(path, '.') : NULL;
    struct plot_choice choice;
    if (path && !(suffix && strcasecmp(suffix, ".svg") == 0))
        return fail(error, "--plot writes SVG, and '%s' does not end in .svg", path);
    return columns_plotted(results, flags, &choice, error) &&
           (!path || (plot_init(&plot->plot, results, &choice, error) &&
                      outfile_open(&plot->file, path, "<", error)));
}

/* Comes after the lines of a run that was complete, and returns false if `printed` is. A failed
 * write to stdout leaves an old plot alone, unless the reader only stopped early, as head(1) does.
 */
static bool plot_file_finish(struct plot_file *plot, bool printed, struct error *error) {
    if (!plot->file.stream || (!printed && errno != EPIPE))
        return printed;
    plot_draw(&plot->plot, plot->file.stream);
    return outfile_finish(&plot->file, error) && printed;
}

static void plot_file_free(struct plot_file *plot) {
    plot_free(&plot->plot);
    outfile_free(&plot->file);
}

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

/* Reads --format and --columns, and prints nothing. `results` must outlive the printer. */
static bool printer_open(struct printer *printer, const struct sweep_table *results,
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

static void printer_free(struct printer *printer) {
    terminal_table_free(&printer->terminal);
    free(printer->prefix_text);
    free(printer->prefixes);
}

/* For lines that are printed as they come. `before` and `after` name the caller's own columns on
 * each side of the measures; each ends with NULL. */
static void printer_heading(struct printer *printer, const char *const *before,
                            const char *const *after) {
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

/* A line is: printer_start_line, the caller's cells (written to `table`), printer_measures, more
 * cells, and printer_end_line. */
static void printer_start_line(struct printer *printer, size_t index, size_t seed) {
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

static void printer_measures(struct printer *printer, const double *values) {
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

static bool printer_show(struct printer *printer, struct error *error);

static bool printer_end_line(struct printer *printer, struct error *error) {
    table_end_row(&printer->table);
    return ++printer->waiting_lines < BATCH_LINES ? stdout_ok(error) : printer_show(printer, error);
}

/* At a terminal, lines wait to be aligned until this is called. Elsewhere it does nothing. */
static bool printer_show(struct printer *printer, struct error *error) {
    printer->waiting_lines = 0;
    return (!printer->terminal.lines || terminal_table_show(&printer->terminal, error)) &&
           stdout_ok(error);
}

/* Prints the heading and every line of the results. Unless `marks` is NULL, a last column counts
 * each line's uncertain rows. */
static bool printer_all(struct printer *printer, const struct mark_total *marks,
                        struct error *error) {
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

/* At a terminal, the lines of --per-row wait this long, so that they can be aligned together. */
#define SHOW_EVERY_NS 200000000

static bool open_shard(struct sweep_output *output, const char *path, struct error *error) {
    if (!outfile_open(&output->shard_file, path, SHARD_START, error))
        return false;
    output->shard.file = output->shard_file.stream;
    shard_layout(&output->shard, output->layout);
    output->extent.layout_hash = output->shard.hash;
    return true;
}

bool sweep_output_open(struct sweep_output *output, struct sweep_layout *layout,
                       const struct flags *flags, struct error *error) {
    const char *shard = flags_get(flags, "partial");
    output->layout = layout;
    output->next_show = clock_ns() + SHOW_EVERY_NS;
    measures_describe(layout, output->measures, &output->table);
    output->table.source = &output->totals;
    if (!totals_init(&output->totals, layout, error))
        return false;
    if (shard)
        return open_shard(output, shard, error);
    if (!printer_open(&output->printer, &output->table, flags, error) ||
        !plot_file_open(&output->plot, &output->table, flags, error))
        return false;
    if (layout->per_row)
        printer_heading(&output->printer, (const char *[]){"row", NULL},
                        (const char *[]){output->pieces ? "text" : NULL, NULL});
    return true;
}

static bool print_row(struct sweep_output *output, const struct row_results *row,
                      struct error *error) {
    const struct sweep_layout *layout = output->layout;
    struct printer *printer = &output->printer;
    double values[MOST_MEASURES];
    for (size_t chain = 0; chain < layout->shown; chain++) {
        if (totals_has_stopped(&output->totals, chain))
            continue;
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++) {
            struct setting_result outcome = outcome_of(layout, row, chain, seed);
            measures_of_outcome(outcome, values);
            printer_start_line(printer, chain, seed);
            table_uint(&printer->table, "row", row->number);
            printer_measures(printer, values);
            /* Always in quotes, because most tokens start with a space. */
            if (output->pieces && outcome.marks & MARK_TOKEN_UNKNOWN)
                table_literal(&printer->table, "text", NULL);
            else if (output->pieces)
                table_text(&printer->table, "text", token_text(output->pieces, outcome.token),
                           true);
            if (printer->table.format == TABLE_JSONL)
                table_literal(&printer->table, "certain",
                              outcome.marks & MARKS_UNCERTAIN ? "false" : "true");
            if (!printer_end_line(printer, error))
                return false;
        }
    }
    if (!printer->terminal.lines || (!output->live && clock_ns() < output->next_show))
        return true;
    output->next_show = clock_ns() + SHOW_EVERY_NS;
    return printer_show(printer, error);
}

/* Only the first file's header says whether rows may be partial. */
static bool fits_shard(const struct sweep_layout *layout, const struct row_results *row) {
    bool known = !isnan(row->raw.log_weight);
    for (size_t i = 0; i < layout->draws; i++)
        known &= !layout_marks(layout, row)[i];
    return known || layout->extras & EXTRA_MARKS;
}

bool sweep_output_add_row(struct sweep_output *output, const struct row_results *row,
                          struct error *error) {
    bool to_shard = output->shard_file.stream, ok = true;
    if (to_shard && !fits_shard(output->layout, row))
        return fail(error,
                    "--partial: row %" PRIu64
                    " lists only its top tokens, and a shard that starts with full rows cannot "
                    "record what that leaves unknown; run the sweep without shards",
                    row->number);
    if (output->layout->per_row && to_shard) {
        shard_row(&output->shard, output->layout, (struct row_results *)row);
        ok = outfile_ok(&output->shard_file, error);
    } else if (output->layout->per_row) {
        ok = print_row(output, row, error);
    }
    totals_add_row(&output->totals, row);
    return ok;
}

bool sweep_output_has_stopped(const struct sweep_output *output) {
    bool stopped = output->layout;
    for (size_t i = 0; stopped && i < output->layout->shown; i++)
        stopped = totals_has_stopped(&output->totals, i);
    return stopped;
}

static bool close_shard(struct sweep_output *output, struct error *error) {
    if (!output->layout->per_row)
        totals_transfer(&output->totals, &output->shard);
    shard_end(&output->shard, &output->extent);
    return outfile_finish(&output->shard_file, error);
}

bool sweep_output_close(struct sweep_output *output, bool whole, struct error *error) {
    if (output->shard_file.stream)
        return !whole || close_shard(output, error);
    if (output->layout->per_row)
        return !output->printer.terminal.lines || printer_show(&output->printer, error);
    if (!whole && output->extent.end == output->extent.first)
        return true;
    bool counts_uncertain = output->printer.table.format == TABLE_JSONL;
    for (size_t i = 0; i < output->layout->shown_draws; i++)
        counts_uncertain |= output->totals.marks[i].uncertain_rows > 0;
    bool printed =
        printer_all(&output->printer, counts_uncertain ? output->totals.marks : NULL, error);
    output->has_totals = true;
    snprintf(output->table.caption, sizeof output->table.caption, "%s of %u logits",
             counted(output->extent.end - output->extent.first, "row").text,
             output->layout->vocab_size);
    return whole ? plot_file_finish(&output->plot, printed, error) : printed;
}

void sweep_output_free(struct sweep_output *output) {
    totals_free(&output->totals);
    printer_free(&output->printer);
    plot_file_free(&output->plot);
    outfile_free(&output->shard_file);
}

static const struct measure_info measures[TEXT_MEASURE_COUNT] = {
    [TEXTS_COUNT] = {"texts", "Texts", 0, IS_WHOLE, NULL},
    [TEXTS_LENGTH] = {"length", "Length (tokens)", 1, IS_PLOTTED, NULL},
    [TEXTS_STOPPED] = {"stopped", "Texts that stop", 3, IS_SHARE, NULL},
    [TEXTS_REPETITION] = {"repetition", "Texts that end in a loop", 3, IS_SHARE | IS_PLOTTED, NULL},
    [TEXTS_REP_4] = {"rep_4", "Repeated 4-grams in a text", 3, IS_SHARE | IS_PLOTTED, NULL},
    [TEXTS_PERPLEXITY] = {"perplexity", "Perplexity", 2, IS_WIDE | IS_PLOTTED, NULL},
    [TEXTS_DISTINCT_1] = {"distinct_1", "Distinct-1", 3, 0, NULL},
    [TEXTS_DISTINCT_2] = {"distinct_2", "Distinct-2", 3, IS_PLOTTED, NULL},
    [TEXTS_DISTINCT_3] = {"distinct_3", "Distinct-3", 3, IS_OPTIONAL, NULL},
    [TEXTS_DISTINCT_4] = {"distinct_4", "Distinct-4", 3, IS_OPTIONAL, NULL},
    [TEXTS_SELF_BLEU] = {"self_bleu", "Self-BLEU-4", 3, IS_PLOTTED, NULL},
    [TEXTS_ZIPF] = {"zipf", "Zipf coefficient", 2, 0, NULL},
    [TEXTS_PROMPT_SELF_BLEU] = {"prompt_self_bleu", "Self-BLEU-4 within a prompt", 3, IS_OPTIONAL,
                                NULL},
};

/* A line of --per-text has the measures from TEXTS_LENGTH to TEXTS_PERPLEXITY. */
static const struct measure_info own_measures[] = {
    {"length", "", 0, IS_WHOLE, NULL},     {"stopped", "", 0, IS_WHOLE | IS_OPTIONAL, NULL},
    {"repetition", "", 0, IS_WHOLE, NULL}, {"rep_4", "", 3, 0, NULL},
    {"perplexity", "", 2, 0, NULL},
};

static void fill_values(const struct text_means *means, double *values) {
    for (enum text_measure measure = 0; measure < TEXT_MEASURE_COUNT; measure++)
        values[measure] = text_means_value(means, measure);
}

static void fill_line(const void *source, size_t chain, size_t seed, double *values) {
    const struct text_totals *totals = source;
    fill_values(seed == ALL_SEEDS ? &totals->chains[chain].means
                                  : &totals->seeds[totals->layout->chains[chain].first_draw + seed],
                values);
}

bool text_output_open(struct text_output *output, const struct flags *flags, struct error *error) {
    const struct sweep_layout *layout = output->layout;
    const char *shard = flags_get(flags, "partial");
    if (!(output->texts = calloc(layout->draws, sizeof *output->texts)))
        return fail_memory(error);
    if (shard)
        return outfile_open(&output->shard_file, shard, SHARD_START, error);
    if (layout->per_row && flags_get(flags, "plot"))
        return fail(error, "--plot draws the totals, so it cannot be used with --per-text");
    output->table = (struct sweep_table){.layout = layout,
                                         .measures = layout->per_row ? own_measures : measures,
                                         .measure_count = layout->per_row ? COUNT_OF(own_measures)
                                                                          : COUNT_OF(measures),
                                         .strength = layout->per_row ? 0 : TEXTS_PERPLEXITY,
                                         .pooled = !layout->per_row,
                                         .fill = layout->per_row ? NULL : fill_line,
                                         .source = &output->totals};
    return (layout->per_row || text_totals_init(&output->totals, layout, error)) &&
           printer_open(&output->printer, &output->table, flags, error) &&
           plot_file_open(&output->plot, &output->table, flags, error);
}

/* A list in JSON, and elsewhere one cell with spaces. */
static void print_tokens(struct table_writer *table, const struct ids *tokens) {
    if (table->format == TABLE_JSONL) {
        json_ids(&table->json, "tokens", tokens);
        return;
    }
    table_literal(table, NULL, "");
    for (size_t i = 0; i < tokens->count; i++)
        fprintf(table->out, "%s%" PRId32, i ? " " : "", tokens->at[i]);
}

/* TSV and CSV would escape the command's quotes and backslashes, and so change what it runs. */
static bool print_text(struct text_output *output, const struct swept_text *text,
                       const struct text_strings *strings, struct error *error) {
    static const char *const endings[] = {"stop_id", "stop_string", "limit", "runner"};
    struct printer *printer = &output->printer;
    struct table_writer *table = &printer->table;
    const struct sweep_chain *chain = &output->layout->chains[text->chain];
    struct text_means means = {0};
    double values[TEXT_MEASURE_COUNT];
    if (!text_means_add(&means, text, error))
        return false;
    fill_values(&means, values);
    bool has_words = output->head.has_words, has_ids = !(has_words && printer->terminal.lines);
    if (!output->has_begun)
        printer_heading(printer, (const char *[]){"prompt", "run_seed", NULL},
                        (const char *[]){"end", has_ids ? "tokens" : "text",
                                         has_ids && has_words ? "text" : NULL, NULL});
    printer_start_line(printer, text->chain, text->seed);
    table_uint(table, "prompt", output->extent.end);
    char seed[24];
    snprintf(
        seed, sizeof seed, printer->quote_seeds ? "\"%" PRIu64 "\"" : "%" PRIu64,
        prompt_seed(output->layout->seeds.at[chain->first_seed + text->seed], output->extent.end));
    table_literal(table, "run_seed", chain->seedless ? NULL : seed);
    printer_measures(printer, values + TEXTS_LENGTH);
    const char *ending = endings[text->ending];
    table_text(table, "end", (struct piece){ending, strlen(ending)}, false);
    if (has_ids)
        print_tokens(table, &text->tokens);
    if (has_words)
        table_text(table, "text", strings->words, true);
    if (table->format == TABLE_JSONL) {
        table_text(table, "prompt_text", strings->prompt, true);
        table_text(table, "command", strings->command, true);
    }
    return printer_end_line(printer, error) && printer_show(printer, error) &&
           (fflush(stdout) == 0 || stdout_ok(error));
}

static bool store_text(struct text_output *output, struct swept_text *text,
                       struct text_strings *strings, struct error *error) {
    if (!output->has_begun) {
        output->shard.file = output->shard_file.stream;
        text_shard_begin(&output->shard, output->layout, &output->head);
        output->extent.layout_hash = output->shard.hash;
    }
    text_shard_record(&output->shard, output->layout, text, strings);
    return outfile_ok(&output->shard_file, error);
}

bool text_output_add(struct text_output *output, struct swept_text *text,
                     struct text_strings *strings, struct error *error) {
    bool ok = output->shard_file.stream
                  ? store_text(output, text, strings, error)
                  : !output->layout->per_row || print_text(output, text, strings, error);
    output->has_begun = true;
    return ok;
}

bool text_output_end_prompt(struct text_output *output, struct error *error) {
    output->extent.end++;
    return !output->totals.layout || text_totals_add_prompt(&output->totals, output->texts, error);
}

bool text_output_close(struct text_output *output, bool whole, struct error *error) {
    if (output->shard_file.stream && whole) {
        shard_end(&output->shard, &output->extent);
        return outfile_finish(&output->shard_file, error);
    }
    uint64_t prompts = output->totals.prompts, limit = output->head.limit;
    if (!prompts)
        return true;
    snprintf(output->table.caption, sizeof output->table.caption, "%.32s%.60s",
             counted(prompts, "prompt").text,
             limit ? phrase_of(", texts of up to %s", counted(limit, "token").text).text : "");
    if (!text_totals_finish(&output->totals, error))
        return false;
    bool printed = printer_all(&output->printer, NULL, error);
    return whole ? plot_file_finish(&output->plot, printed, error) : printed;
}

void text_output_free(struct text_output *output) {
    for (size_t i = 0; output->texts && i < output->layout->draws; i++)
        ids_free(&output->texts[i].tokens);
    free(output->texts);
    text_totals_free(&output->totals);
    printer_free(&output->printer);
    plot_file_free(&output->plot);
    outfile_free(&output->shard_file);
}
