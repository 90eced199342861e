/* The sweep of texts, `sample sweep --exec`: it writes a text for each setting, seed and prompt. */
#include "cli/runner.h"
#include "input/config.h"
#include "input/format.h"
#include "sweep/sweep.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Besides the chain, these options decide a text. */
#define RUN_OPTIONS                                                                                \
    "exec model chat n-predict vocab stop hide-special prompt-ids vocab-size dtype values "        \
    "skip-bytes"

/* Roughly what a text takes while it is written: its sampler, and for each token its id, its bytes
 * and the sampler's history. */
enum { SAMPLER_BYTES = 6000, TOKEN_BYTES = 16 };

/* A greater -n is seldom reached, so the check of memory counts no more. */
enum { USUAL_TOKENS = 1024 };

/* The most that a shard may say of one text. */
enum { MOST_TOKENS = 1 << 28, LONGEST_STRING = 1 << 30 };

/* A text that is not finished. Those with one prefix are neighbours on the stack. */
struct open_text {
    size_t index;
    int32_t token; /* its last */
    bool starts_branch;
};

static struct {
    /* One of each for every draw, for the current prompt, which is the extent's `end`. */
    struct swept_text *at;
    struct sample_sampler **samplers;
    struct generated *words;
    struct open_text *stack;
    size_t height;

    struct prompts prompts; /* without --prompts, `count` is 1 */
    struct prompt_buffer asked;
    uint64_t end; /* one past the last prompt to run */
    struct runner runner;
    struct text_rules rules;
    struct row_buffer buffer;
    struct ranking *raw; /* the row before any chain */
    bool has_heading;
    uint64_t finished, tokens, evaluations, restarts;
} texts;

/* Where a finished text goes: to a shard, to a line of its own, or with its prompt to the totals.
 */

/* What a line of --per-text has besides the text's tokens and measures. */
struct text_strings {
    struct piece words;   /* the tokens as text */
    struct piece prompt;  /* empty for the runner's own */
    struct piece command; /* repeats the text alone */
};

static void transfer_string(struct shard *shard, struct piece *string) {
    string->length = shard_number(shard, string->length, LONGEST_STRING);
    if (shard->reading)
        string->bytes = xcalloc(string->length + 1, 1);
    if (string->length)
        shard_bytes(shard, (char *)string->bytes, string->length);
}

/* Returns the text that it wrote or read. After reading, the caller frees the strings. */
static struct swept_text *transfer_text(struct shard *shard, const struct swept_text *written,
                                        struct text_strings *strings) {
    size_t chain = shard_number(shard, written->chain, layout.shown - 1);
    size_t seed = shard_number(shard, written->seed, layout.chains[chain].seed_count - 1);
    struct swept_text *text = &texts.at[layout.chains[chain].first_draw + seed];
    struct ids *tokens = &text->tokens;
    text->ending = (enum text_ending)shard_number(shard, text->ending, ENDS_WITH_RUNNER);
    SHARD_FIELD(shard, text->log_prob);
    tokens->count = shard_number(shard, tokens->count, MOST_TOKENS);
    shard->failed |= !tokens->count && text->ending != ENDS_WITH_RUNNER;
    must(array_grow(tokens, 0, &failure));
    for (size_t i = 0; i < tokens->count && !shard->failed; i++) {
        SHARD_FIELD(shard, tokens->at[i]);
        shard->failed |= (uint32_t)tokens->at[i] >= layout.vocab_size;
    }
    transfer_string(shard, &strings->words);
    transfer_string(shard, &strings->prompt);
    transfer_string(shard, &strings->command);
    return text;
}

static struct piece piece_of(const char *text) {
    return (struct piece){text ? text : "", text ? strlen(text) : 0};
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
static bool print_text(const struct swept_text *text, const struct text_strings *strings) {
    static const char *const endings[] = {"stop_id", "stop_string", "limit", "runner"};
    struct table_writer *table = &sweep.table;
    double values[MOST_MEASURES];
    bool has_ids = !(layout.has_words && sweep.aligned);
    if (!texts.has_heading)
        print_heading((const char *[]){"prompt", "run_seed", NULL},
                      (const char *[]){"end", has_ids ? "tokens" : "text",
                                       has_ids && layout.has_words ? "text" : NULL, NULL});
    texts.has_heading = true;
    text_measure(text, values);
    print_setting(text->chain, text->seed);
    table_uint(table, "prompt", sweep.extent.end);
    print_seed("run_seed", text->chain,
               prompt_seed(seed_of(text->chain, text->seed), sweep.extent.end));
    print_measures(values);
    table_text(table, "end", piece_of(endings[text->ending]), false);
    if (has_ids)
        print_tokens(table, &text->tokens);
    if (layout.has_words)
        table_text(table, "text", strings->words, true);
    if (table->format == TABLE_JSONL) {
        table_text(table, "prompt_text", strings->prompt, true);
        table_text(table, "command", strings->command, true);
    }
    return print_line_end() && print_waiting_lines() && (fflush(stdout) == 0 || sweep_output_ok());
}

static bool add_text(const struct swept_text *text, struct text_strings *strings) {
    if (!sweep.shard.file)
        return !layout.per_line || print_text(text, strings);
    transfer_text(&sweep.shard, text, strings);
    return sweep_output_ok();
}

static void end_prompt(void) {
    if (!layout.per_line && !sweep.shard.file)
        text_totals_add(texts.at);
    sweep.extent.end++;
}

static void start(void) {
    texts.at = xcalloc(layout.draws, sizeof *texts.at);
    for (size_t chain = 0, draw = 0; chain < layout.shown; chain++)
        for (size_t seed = 0; seed < layout.chains[chain].seed_count; seed++)
            texts.at[draw++] =
                (struct swept_text){.chain = chain, .seed = seed, .ending = ENDS_WITH_RUNNER};
    if (!layout.per_line && !sweep.shard.file)
        text_totals_start();
}

static void read_shard(struct shard *shard, uint64_t prompts) {
    for (; prompts && !shard->failed; prompts--) {
        for (size_t i = 0; i < layout.draws && !shard->failed; i++) {
            struct text_strings strings = {0};
            const struct swept_text *text = transfer_text(shard, texts.at, &strings);
            must(shard->failed || (!interrupt_signal && add_text(text, &strings)));
            free((char *)strings.words.bytes);
            free((char *)strings.prompt.bytes);
            free((char *)strings.command.bytes);
        }
        if (!shard->failed)
            end_prompt();
    }
}

/* The shell command that gives one text by plain sampling. */

static void write_flag(FILE *out, const char *name, const char *value) {
    fprintf(out, " --%s", name);
    if (name_in("hide-special chat", name))
        return;
    fputc(' ', out);
    text_shell(out, value);
}

/* The caller frees it. */
static char *repeat_command(const struct config *config, uint64_t seed) {
    struct config seeded = *config;
    struct words words = {0};
    char *command = NULL;
    size_t length;
    FILE *out = open_memstream(&command, &length);
    must(out || fail_memory(&failure));
    seeded.settings.seed = seed;
    config_append_words(&seeded, false, &words);
    fputs("sample", out);
    for (size_t i = 0; i < words.count; i++) {
        fputc(' ', out);
        text_shell(out, words.at[i]);
    }
    words_free(&words);
    /* config_append_words leaves these out where they change no token. */
    for (size_t i = 0; i < config->flags.count; i++)
        if (param_named(config->flags.at[i].name) == PARAM_STOP &&
            !settings_stage_on(&config->settings, STAGE_MIN_TOKENS))
            write_flag(out, config->flags.at[i].name, config->flags.at[i].value);
    for (size_t i = 0; i < options.given.count; i++)
        if (name_in(RUN_OPTIONS, options.given.at[i].name))
            write_flag(out, options.given.at[i].name, options.given.at[i].value);
    const struct prompt *prompt = &texts.asked.prompt;
    if (prompt->text)
        write_flag(out, prompt->is_chat ? "send-messages" : "send-prompt", prompt->text);
    fputs(layout.has_words ? " --format text" : "", out);
    must(!(ferror(out) | fclose(out)) || fail_memory(&failure));
    return command;
}

/* A prompt's texts are written by a depth-first walk of the tree of their prefixes. The samplers
 * that have drawn the same tokens so far share one row. */

static bool finish_text(struct open_text *open, enum text_ending ending) {
    struct swept_text *text = &texts.at[open->index];
    const struct generated *words = &texts.words[open->index];
    struct text_strings strings = {0};
    char *command = NULL;
    text->ending = ending;
    open->token = NO_TOKEN;
    if (layout.per_line) {
        command =
            repeat_command(&sweep.configs[text->chain], texts.samplers[open->index]->settings.seed);
        strings = (struct text_strings){{words->bytes, words->end.length},
                                        piece_of(texts.asked.prompt.text),
                                        piece_of(command)};
    }
    bool ok = add_text(text, &strings);
    free(command);
    progress_show(++texts.finished);
    return ok;
}

static bool extend(struct open_text *open, double log_sum) {
    struct sample_sampler *sampler = texts.samplers[open->index];
    struct swept_text *text = &texts.at[open->index];
    struct generated *words = &texts.words[open->index];
    const struct row *row = &texts.buffer.row;
    struct choice choice;
    if (!sampler_next(sampler, cursor_workspace(&sweep.cursor), row, false, &choice, &failure))
        return fail_in(&failure, "row %zu of setting %zu", text->tokens.count, text->chain + 1);
    open->token = choice.token;
    text->log_prob += row_logit(row, (uint32_t)choice.token) - log_sum;
    must(ids_push(&text->tokens, choice.token, &failure));
    generated_add(words, &texts.rules, choice.token);
    texts.tokens++;
    if (interrupt_signal)
        return fail(&failure, "interrupted");
    if (id_set_has(&sampler->chain->stop, choice.token))
        return finish_text(open, ENDS_AT_STOP_ID);
    if (words->end.stopped)
        return finish_text(open, ENDS_AT_STOP_STRING);
    return text->tokens.count != layout.text_limit || finish_text(open, ENDS_AT_LIMIT);
}

/* Gives the open texts from `first` on, which share a prefix, one more token or their end. */
static bool extend_branch(size_t first) {
    const struct ids *prefix = &texts.at[texts.stack[first].index].tokens;
    uint64_t asked = clock_ns();
    enum input_status status =
        runner_row(&texts.runner, prefix->at, prefix->count, &texts.buffer, &failure);
    uint64_t arrived = clock_ns();
    bool ok = status != INPUT_ERROR;
    for (size_t i = texts.height; ok && status == INPUT_END && i-- > first;)
        ok = finish_text(&texts.stack[i], ENDS_WITH_RUNNER);
    if (status != INPUT_ROW)
        return ok;
    timings_add_row(arrived - asked, 0);
    if (texts.buffer.row.list)
        return fail(&failure,
                    "the runner sends only the top tokens, but generating texts needs full rows");
    if (!ranking_load(texts.raw, &texts.buffer.row, &failure))
        return fail_in(&failure, "row %zu", prefix->count);
    struct candidate top = ranking_top(texts.raw);
    double log_sum = top.logit - ranking_log_p(texts.raw, top.token);
    for (size_t i = texts.height; ok && i-- > first;)
        ok = extend(&texts.stack[i], log_sum);
    timings.sample += clock_ns() - arrived;
    return ok;
}

/* Both fall, so that the lowest comes off the stack first. */
static int by_token_and_index(const void *a, const void *b) {
    const struct open_text *left = a, *right = b;
    if (left->token != right->token)
        return left->token < right->token ? 1 : -1;
    return (left->index < right->index) - (left->index > right->index);
}

/* Replaces the branch on top of the stack with its children. */
static bool step(void) {
    struct open_text *stack = texts.stack;
    size_t first = texts.height - 1;
    while (!stack[first].starts_branch)
        first--;
    if (!extend_branch(first))
        return false;
    qsort(stack + first, texts.height - first, sizeof *stack, by_token_and_index);
    while (texts.height > first && stack[texts.height - 1].token == NO_TOKEN)
        texts.height--;
    for (size_t i = first; i < texts.height; i++)
        stack[i].starts_branch = i == first || stack[i].token != stack[i - 1].token;
    return true;
}

static bool set_prompt(void) {
    return !texts.asked.prompt.text ||
           runner_set_prompt(&texts.runner, texts.asked.prompt, &failure);
}

static bool run_prompt(uint64_t number) {
    const struct ids *prompt = &texts.runner.prompt;
    if (number > sweep.extent.first &&
        !(prompts_next(&texts.prompts, &texts.asked, &failure) && set_prompt()))
        return false;
    for (size_t i = 0; i < layout.draws; i++) {
        struct swept_text *text = &texts.at[i];
        text->tokens.count = 0;
        text->log_prob = 0;
        generated_start(&texts.words[i], prompt);
        texts.stack[i] = (struct open_text){layout.draws - 1 - i, NO_TOKEN, i == 0};
        if (!sampler_reset(texts.samplers[i], prompt_seed(seed_of(text->chain, text->seed), number),
                           prompt, NULL, &failure))
            return false;
    }
    for (texts.height = layout.draws; texts.height;)
        if (!step())
            return false;
    end_prompt();
    return true;
}

/* The run. */

/* Here --rows counts prompts, so the cursor does not get it. */
static void choose_prompts(struct cursor_options *wanted) {
    struct prompts *prompts = &texts.prompts;
    struct row_range rows = wanted->rows;
    wanted->rows = (struct row_range){.end = UINT64_MAX};
    prompts->count = 1;
    if (sweep_options.prompts)
        must_in(prompts_open(prompts, sweep_options.prompts,
                             (enum prompts_format)sweep_options.prompts_format,
                             sweep_options.prompt_field, rows.first, rows.end, &failure),
                "--prompts");
    if (rows.first >= prompts->count)
        die("--rows %s: with --exec it chooses prompts, and the last is number %" PRIu64, rows.text,
            prompts->count - 1);
    texts.end = rows.end < prompts->count ? rows.end : prompts->count;
    sweep.extent = (struct shard_extent){
        .first = rows.first, .end = rows.first, .input_ended = texts.end == prompts->count};
    texts.asked.prompt = runner_given_prompt();
    if (texts.asked.prompt.text)
        prompts->hash =
            hash_bytes(HASH_START, texts.asked.prompt.text, strlen(texts.asked.prompt.text));
    runner_choose(wanted);
    if (sweep_options.prompts) {
        must(prompts_next(prompts, &texts.asked, &failure));
        runner_expect(texts.asked.prompt);
    }
    layout.text_limit = sweep_options.n_predict < 0 ? 0 : (uint64_t)sweep_options.n_predict;
    double tokens = fmin((double)layout.text_limit, USUAL_TOKENS), draws = (double)request.settings;
    double totals =
        text_totals_bytes((double)request.chains, draws, (double)(texts.end - rows.first), tokens);
    must(fits_in_memory(draws * (SAMPLER_BYTES + tokens * TOKEN_BYTES) +
                        (layout.per_line ? 0 : totals)));
}

static void make_samplers(void) {
    const struct context *context = &sweep.cursor.sequence.context;
    texts.samplers = xcalloc(layout.draws, sizeof(struct sample_sampler *));
    texts.words = xcalloc(layout.draws, sizeof *texts.words);
    texts.stack = xcalloc(layout.draws, sizeof *texts.stack);
    must(texts.raw = ranking_new(context->vocab_size, context->kernel, &failure));
    for (size_t i = 0, draw = 0; i < layout.shown; i++) {
        struct chain *chain = chain_new(&sweep.configs[i].settings, context, &failure);
        must(chain);
        for (size_t seed = 0; seed < layout.chains[i].seed_count; seed++)
            must(texts.samplers[draw++] =
                     sampler_of_chain(chain, seed_of(i, seed), context, &failure));
    }
}

static void prepare(void) {
    runner_open(&texts.runner, &sweep.cursor);
    if (layout.per_line || text_options.stops.count || text_options.hide_special)
        runner_load_vocab(&sweep.cursor);
    texts.rules = text_rules_of(&sweep.cursor);
    layout.has_words = sweep.cursor.vocab;
    make_samplers();
    layout.fingerprint ^= texts.prompts.hash;
    for (size_t i = 0; i < options.given.count; i++) {
        const struct flag *flag = &options.given.at[i];
        if (name_in(RUN_OPTIONS, flag->name))
            layout.fingerprint =
                hash_bytes(hash_bytes(layout.fingerprint, flag->name, strlen(flag->name) + 1),
                           flag->value, strlen(flag->value) + 1);
    }
    must_in(set_prompt(), "prompt %" PRIu64, sweep.extent.first);
}

static void run(void) {
    if (layout.per_line && !layout.has_words)
        report_note("the lines have no text, because there is no --vocab");
    if (progress_is_wanted())
        progress_start((texts.end - sweep.extent.first) * layout.draws, "texts");
    while (sweep.extent.end < texts.end && run_prompt(sweep.extent.end))
        continue;
    progress_clear();
    if (sweep.extent.end < texts.end) {
        if (sweep_options.prompts && !ferror(stdout))
            error_prefix(&failure, "prompt %" PRIu64, sweep.extent.end);
        cursor_fail(&sweep.cursor);
    }
    timings.total = clock_ns() - timings.start;
    texts.evaluations = texts.runner.rows_read;
    texts.restarts = texts.runner.restarts;
    if (!runner_close(&texts.runner, &failure))
        cursor_fail(&sweep.cursor);
}

static void summarize(void) {
    struct phrase starts =
        phrase_of(", and %s of the runner", counted(texts.restarts + 1, "start").text);
    report("%s of %s in all took %s of the model%s", counted(texts.finished, "text").text,
           counted(texts.tokens, "token").text, counted(texts.evaluations, "evaluation").text,
           texts.restarts ? starts.text : "");
}

const struct sweep_kind sweep_of_texts = {
    .units = "prompts",
    .measure_at = text_measure_at,
    .choose = choose_prompts,
    .prepare = prepare,
    .start = start,
    .run = run,
    .read_shard = read_shard,
    .end_totals = text_totals_end,
    .fill = text_totals_fill,
    .summarize = summarize,
};
