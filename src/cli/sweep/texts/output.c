#include "cli/sweep/texts/output.h"

#include "analysis/texts/tree.h"
#include "base/checked.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>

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
