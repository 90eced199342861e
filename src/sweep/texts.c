/* The sweep of texts. */
#include "input/format.h"
#include "sweep/sweep.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* A text that is not finished. Those with one prefix are neighbours on the stack. */
struct open_text {
    size_t index;
    int32_t token; /* its last */
    bool starts_branch;
};

struct text_tree {
    size_t count;
    struct sample_sampler **samplers; /* each at the start of the prompt's text */
    struct swept_text *texts;         /* the walk sets their tokens, log_prob and ending */
    struct sample_workspace *workspace;
    struct ranking *raw; /* scratch, for the row before any chain */
    size_t limit;        /* of a text's tokens; at least 1 */

    void *context;
    /* The row after these tokens. It is asked for once, and INPUT_END ends the texts there. */
    enum input_status (*row)(void *context, const struct ids *tokens, struct row_buffer *buffer,
                             struct error *error);
    /* Text `index` has a new token. Sets `stopped` if that completes a stop string. */
    bool (*extended)(void *context, size_t index, int32_t token, bool *stopped,
                     struct error *error);
    bool (*finished)(void *context, size_t index, struct error *error);
};

struct walk {
    const struct text_tree *tree;
    struct open_text *stack;
    size_t height;
    struct row_buffer buffer;
};

/* Both fall, so that the lowest comes off the stack first. */
static int by_token_and_index(const void *a, const void *b) {
    const struct open_text *left = a, *right = b;
    if (left->token != right->token)
        return left->token < right->token ? 1 : -1;
    return (left->index < right->index) - (left->index > right->index);
}

static double log_sum_exp(struct ranking *row) {
    struct candidate top = ranking_top(row);
    return top.logit - ranking_log_p(row, top.token);
}

static bool tree_finish(const struct text_tree *tree, struct open_text *open,
                        enum text_ending ending, struct error *error) {
    tree->texts[open->index].ending = ending;
    open->token = NO_TOKEN;
    return tree->finished(tree->context, open->index, error);
}

static bool extend(struct walk *walk, struct open_text *open, double log_sum, struct error *error) {
    const struct text_tree *tree = walk->tree;
    struct sample_sampler *sampler = tree->samplers[open->index];
    struct swept_text *text = &tree->texts[open->index];
    const struct row *row = &walk->buffer.row;
    struct choice choice;
    bool stopped;
    if (!sampler_next(sampler, tree->workspace, row, false, &choice, error))
        return fail_in(error, "row %zu of setting %zu", text->tokens.count, text->chain + 1);
    open->token = choice.token;
    text->log_prob += row_logit(row, (uint32_t)choice.token) - log_sum;
    if (!ids_push(&text->tokens, choice.token, error) ||
        !tree->extended(tree->context, open->index, choice.token, &stopped, error))
        return false;
    if (id_set_has(&sampler->chain->stop, choice.token))
        return tree_finish(tree, open, ENDS_AT_STOP_ID, error);
    return (!stopped && text->tokens.count < tree->limit) ||
           tree_finish(tree, open, stopped ? ENDS_AT_STOP_STRING : ENDS_AT_LIMIT, error);
}

/* Replaces the branch on top of the stack with its children. */
static bool step(struct walk *walk, struct error *error) {
    const struct text_tree *tree = walk->tree;
    struct open_text *stack = walk->stack;
    size_t first = walk->height - 1;
    while (!stack[first].starts_branch)
        first--;
    const struct ids *prefix = &tree->texts[stack[first].index].tokens;
    enum input_status status = tree->row(tree->context, prefix, &walk->buffer, error);
    if (status == INPUT_ERROR)
        return false;
    if (status == INPUT_ROW && walk->buffer.row.list)
        return fail(error,
                    "the runner sends only the top tokens, but generating texts needs full rows");
    if (status == INPUT_ROW && !ranking_load(tree->raw, &walk->buffer.row, error))
        return fail_in(error, "row %zu", prefix->count);
    double log_sum = status == INPUT_ROW ? log_sum_exp(tree->raw) : 0;
    for (size_t i = walk->height; i-- > first;)
        if (!(status == INPUT_ROW ? extend(walk, &stack[i], log_sum, error)
                                  : tree_finish(tree, &stack[i], ENDS_WITH_RUNNER, error)))
            return false;
    qsort(stack + first, walk->height - first, sizeof *stack, by_token_and_index);
    while (walk->height > first && stack[walk->height - 1].token == NO_TOKEN)
        walk->height--;
    for (size_t i = first; i < walk->height; i++)
        stack[i].starts_branch = i == first || stack[i].token != stack[i - 1].token;
    return true;
}

static bool text_tree_walk(const struct text_tree *tree, struct error *error) {
    struct walk walk = {
        .tree = tree, .stack = calloc(tree->count, sizeof *walk.stack), .height = tree->count};
    bool ok = walk.stack || fail_memory(error);
    for (size_t i = 0; ok && i < tree->count; i++) {
        walk.stack[i] = (struct open_text){tree->count - 1 - i, NO_TOKEN, i == 0};
        tree->texts[i].tokens.count = 0;
        tree->texts[i].log_prob = 0;
    }
    while (ok && walk.height)
        ok = step(&walk, error);
    row_buffer_free(&walk.buffer);
    free(walk.stack);
    return ok;
}

/* Besides the chain, these decide a text. */
static bool is_run_option(const struct flag *flag) {
    static const char *const names[] = {"exec",         "n-predict",  "vocab",      "stop",
                                        "hide-special", "prompt-ids", "vocab-size", "dtype",
                                        "values",       "skip-bytes"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(flag->name, names[i]) == 0)
            return true;
    return false;
}

/* Adds to a hash the session's options that such a command has. */
static uint64_t hash_run_options(uint64_t hash, const struct session *session) {
    for (size_t i = 0; i < session->flags.count; i++) {
        const struct flag *flag = &session->flags.at[i];
        if (is_run_option(flag))
            hash = hash_bytes(hash_bytes(hash, flag->name, strlen(flag->name) + 1), flag->value,
                              strlen(flag->value) + 1);
    }
    return hash;
}

static void write_flag(FILE *out, const char *name, const char *value) {
    fprintf(out, " --%s", name);
    if (strcmp(name, "hide-special") == 0)
        return;
    fputc(' ', out);
    text_shell(out, value);
}

/* `prompt` is NULL for the runner's own. The caller frees the result, which is NULL on failure. */
static char *repeat_command(const struct session *session, const struct config *config,
                            uint64_t seed, const char *prompt, struct error *error) {
    struct config seeded = *config;
    struct words words = {0};
    char *command = NULL;
    size_t length;
    seeded.settings.seed = seed;
    FILE *out =
        config_words(&seeded, false, &words, error) ? open_memstream(&command, &length) : NULL;
    if (out) {
        fputs("sample", out);
        for (size_t i = 0; i < words.count; i++) {
            fputc(' ', out);
            text_shell(out, words.at[i]);
        }
        /* recipe_words leaves these out where they change no token. */
        for (size_t i = 0; i < config->flags.count; i++)
            if (param_named(config->flags.at[i].name) == PARAM_STOP &&
                !settings_stage_on(&config->settings, STAGE_MIN_TOKENS))
                write_flag(out, config->flags.at[i].name, config->flags.at[i].value);
        for (size_t i = 0; i < session->flags.count; i++)
            if (is_run_option(&session->flags.at[i]))
                write_flag(out, session->flags.at[i].name, session->flags.at[i].value);
        if (prompt)
            write_flag(out, "send-prompt", prompt);
        fputs(session->vocab ? " --format text" : "", out);
    }
    words_free(&words);
    if (out && !(ferror(out) | fclose(out)))
        return command;
    free(command);
    error_set_memory(error);
    return NULL;
}

/* Roughly what a text takes while it is written: its sampler, and for each token its id, its bytes
 * and the sampler's history. */
enum { SAMPLER_BYTES = 6000, TOKEN_BYTES = 16 };

/* A greater -n is seldom reached, so the check of memory counts no more. */
enum { USUAL_TOKENS = 1024 };

struct sweep {
    const struct flags *flags;
    struct flags reading; /* those that are not part of a chain */
    struct sweep_request request;
    struct base_flags base;
    struct plan plan;
    struct prompts prompts; /* without --prompts, `count` is 1 and `text` NULL */
    uint64_t end;           /* one past the last prompt to run */
    struct session session;
    struct runner runner;
    struct text_rules rules;
    struct chain **chains;
    struct generated *words; /* of each text */
    struct text_tree tree;
    struct text_output output;
    struct progress progress;
    uint64_t texts, tokens, row_time;
};

static bool check_flags(const struct arguments *arguments, struct error *error) {
    static const char *const clashes[][3] = {
        {"exec", "per-row", "--per-text gives a line for each text"},
        {"exec", "cost", "list the flag's values, and compare the lines"},
        {"exec", "only", "--rows chooses among the prompts"},
        {"exec", "recorded", "the runner gets every sampled token"},
        {"exec", "keep-going", "a text cannot continue after a bad row"},
        {"prompts", "prompt-ids", "the runner reports each prompt's ids"},
        {"partial", "plot", "give it to --merge"},
        {"partial", "plot-x", "give it to --merge"},
        {"partial", "plot-y", "give it to --merge"},
        {"partial", "format", "give it to --merge"},
        {"partial", "columns", "give it to --merge"},
    };
    const struct flags *flags = &arguments->flags;
    for (size_t i = 0; i < COUNT_OF(clashes); i++)
        if (flags_get(flags, clashes[i][0]) && flags_get(flags, clashes[i][1]))
            return fail(error, "--%s cannot be used with --%s: %s", clashes[i][1], clashes[i][0],
                        clashes[i][2]);
    size_t piped = 0, files = 0;
    for (const struct flag *flag = flags->at; flag < flags->at + flags->count; flag++) {
        bool prompts = strcmp(flag->name, "prompts") == 0;
        files += prompts;
        piped += strcmp(flag->value, "-") == 0 && (prompts || strcmp(flag->name, "settings") == 0 ||
                                                   strcmp(flag->name, "config") == 0);
    }
    if (piped > 1)
        return fail(error, "only one of --prompts, --settings and --config can be standard input");
    if (files > 1)
        return fail(error, "--prompts takes one file; join several with cat, and give --prompts -");
    return !arguments->files.count || fail(error,
                                           "--exec cannot be used with an input file (%s); if it "
                                           "holds prompts, give it with --prompts",
                                           arguments->files.at[0]);
}

static bool open_prompts(struct sweep *sweep, struct error *error) {
    const char *path = flags_get(sweep->flags, "prompts"), *rows = flags_get(sweep->flags, "rows");
    struct prompts *prompts = &sweep->prompts;
    uint64_t first = 0, end = UINT64_MAX;
    prompts->count = 1;
    int format = PROMPTS_ANY;
    if (!flags_choice(sweep->flags, "prompts-format", PROMPTS_FORMATS, &format, error) ||
        (rows && !parse_rows(rows, &first, &end, error)))
        return false;
    if (path && !prompts_open(prompts, path, (enum prompts_format)format, first, end, error))
        return fail_in(error, "--prompts");
    if (first >= prompts->count)
        return fail(error,
                    "--rows %s: with --exec it chooses prompts, and the last is number %" PRIu64,
                    rows, prompts->count - 1);
    sweep->end = end < prompts->count ? end : prompts->count;
    sweep->output.extent = (struct shard_extent){
        .first = first, .end = first, .input_ended = sweep->end == prompts->count};
    return !path || (prompts_next(prompts, error) && runner_expect_text(prompts->text, error));
}

static bool start_runner(struct sweep *sweep, struct error *error) {
    struct session *session = &sweep->session;
    bool ok = true;
    for (const struct flag *flag = sweep->flags->at;
         ok && flag < sweep->flags->at + sweep->flags->count; flag++)
        if (!config_takes(flag->name) && strcmp(flag->name, "config") != 0)
            ok = flags_add(&sweep->reading, flag->name, flag->value, error);
    ok = ok && session_open(session, &sweep->reading, NULL, 0, false, error);
    if (!ok && session->runner) {
        child_stop(session->runner, session->runner_ended, error);
        session->runner = NULL;
    }
    return ok && runner_open(&sweep->runner, session, error);
}

static bool make_plan(struct sweep *sweep, struct error *error) {
    const struct header *header = sweep->session.header;
    struct sweep_layout *layout = sweep->output.layout = &sweep->plan.layout;
    if (!base_flags_make(&sweep->base, sweep->flags, &sweep->request, &sweep->session, error) ||
        !plan_make(&sweep->plan, &sweep->request, &sweep->base.flags, NULL,
                   header ? &header->stop : NULL, error))
        return false;
    if (flags_get(sweep->flags, "partial") && sweep->plan.system_seed)
        return fail(error, "--partial needs --seed, so that every shard uses the same seed");
    layout->per_row = flags_get(sweep->flags, "per-text");
    double tokens = fmin((double)sweep->output.head.limit, USUAL_TOKENS);
    double prompts = (double)(sweep->end - sweep->output.extent.first);
    return fits_in_memory(request_bytes(&sweep->request) +
                              (double)layout->draws * (SAMPLER_BYTES + tokens * TOKEN_BYTES) +
                              (layout->per_row ? 0 : text_totals_bytes(layout, prompts, tokens)),
                          error) &&
           text_output_open(&sweep->output, sweep->flags, error);
}

/* A model is slow to load, so the settings are checked first unless they depend on its header. */
static bool plan_and_start(struct sweep *sweep, struct error *error) {
    bool header_first = flags_get(sweep->flags, "replay") || flags_get(sweep->flags, "config");
    for (size_t i = 0; i < sweep->request.count; i++)
        header_first |= flags_get(&sweep->request.at[i].flags, "ignore-eos") != NULL;
    return header_first ? start_runner(sweep, error) && make_plan(sweep, error)
                        : make_plan(sweep, error) && start_runner(sweep, error);
}

static bool needs_vocab(const struct flags *flags) {
    return flags_get(flags, "per-text") || flags_get(flags, "stop") ||
           flags_get(flags, "hide-special");
}

static uint64_t seed_of(const struct sweep *sweep, const struct swept_text *text) {
    const struct sweep_layout *layout = &sweep->plan.layout;
    return layout->seeds.at[layout->chains[text->chain].first_seed + text->seed];
}

static bool make_samplers(struct sweep *sweep, struct error *error) {
    const struct sweep_layout *layout = &sweep->plan.layout;
    const struct context *context = &sweep->session.context;
    struct text_tree *tree = &sweep->tree;
    tree->texts = sweep->output.texts;
    tree->samplers = calloc(layout->draws, sizeof(struct sample_sampler *));
    sweep->words = calloc(layout->draws, sizeof *sweep->words);
    sweep->chains = calloc(layout->shown, sizeof(struct chain *));
    if (!tree->samplers || !sweep->words || !sweep->chains)
        return fail_memory(error);
    for (size_t chain = 0; chain < layout->shown; chain++) {
        if (!(sweep->chains[chain] = chain_new(sweep->plan.settings[chain], context, error)))
            return false;
        for (size_t seed = 0; seed < layout->chains[chain].seed_count; seed++, tree->count++) {
            struct swept_text *text = &tree->texts[tree->count];
            *text = (struct swept_text){.chain = chain, .seed = seed};
            if (!(tree->samplers[tree->count] =
                      sampler_of_chain(sweep->chains[chain], seed_of(sweep, text), context, error)))
                return false;
        }
    }
    return (tree->workspace = session_workspace(&sweep->session, error)) &&
           (tree->raw = ranking_new(context->vocab_size, context->kernel, error));
}

static bool set_prompt(struct sweep *sweep, struct error *error) {
    return !sweep->prompts.text || runner_set_text(&sweep->runner, sweep->prompts.text, error);
}

static bool prepare(struct sweep *sweep, const struct arguments *arguments, struct error *error) {
    struct session *session = &sweep->session;
    struct sweep_layout *layout = &sweep->plan.layout;
    int64_t limit = -1;
    if (!check_flags(arguments, error) ||
        !flags_integer(sweep->flags, "n-predict", -2, INT64_MAX, &limit, error))
        return false;
    if (limit == 0)
        return fail(error, "-n 0 leaves no text to measure");
    sweep->output.head.limit = limit < 0 ? 0 : (uint64_t)limit;
    sweep->tree.limit = limit < 0 ? SIZE_MAX : (size_t)limit;
    if (!request_read(&sweep->request, sweep->flags, error) || !open_prompts(sweep, error) ||
        !plan_and_start(sweep, error))
        return false;
    if (needs_vocab(sweep->flags))
        runner_load_vocab(&sweep->session);
    if (!text_rules_read(&sweep->rules, session, error) || !make_samplers(sweep, error) ||
        !plan_fingerprint(&sweep->plan, error))
        return false;
    layout->vocab_size = session->header->vocab_size;
    layout->fingerprint = hash_run_options(layout->fingerprint ^ sweep->prompts.hash, session);
    sweep->output.head.has_words = session->vocab;
    if (!set_prompt(sweep, error))
        return fail_in(error, "prompt %" PRIu64, sweep->output.extent.first);
    announce_sweep(sweep->flags, &sweep->base, &sweep->plan, session);
    if (layout->per_row && !session->vocab)
        session_note(session, "the lines have no text, because there is no --vocab");
    return true;
}

static enum input_status next_row(void *context, const struct ids *tokens,
                                  struct row_buffer *buffer, struct error *error) {
    struct sweep *sweep = context;
    struct timings *timings = &sweep->session.timings;
    uint64_t start = clock_ns();
    enum input_status status = runner_row(&sweep->runner, tokens->at, tokens->count, buffer, error);
    sweep->row_time = clock_ns();
    if (status == INPUT_ROW)
        timings_add_row(timings, sweep->row_time - start, 0);
    return status;
}

static bool add_token(void *context, size_t index, int32_t token, bool *stopped,
                      struct error *error) {
    struct sweep *sweep = context;
    uint64_t now = clock_ns();
    sweep->session.timings.sample += now - sweep->row_time;
    sweep->row_time = now;
    sweep->tokens++;
    bool ok = generated_add(&sweep->words[index], &sweep->rules, token, error);
    *stopped = sweep->words[index].end.stopped;
    return ok && (!interrupt_signal || fail(error, "interrupted"));
}

static struct piece piece_of(const char *text) {
    return (struct piece){text ? text : "", text ? strlen(text) : 0};
}

static bool add_text(void *context, size_t index, struct error *error) {
    struct sweep *sweep = context;
    struct swept_text *text = &sweep->tree.texts[index];
    const struct generated *words = &sweep->words[index];
    struct text_strings strings = {0};
    char *command = NULL;
    if (sweep->plan.layout.per_row) {
        if (!(command = repeat_command(&sweep->session, &sweep->plan.configs[text->chain],
                                       sweep->tree.samplers[index]->settings.seed,
                                       sweep->prompts.text, error)))
            return false;
        strings = (struct text_strings){
            {words->bytes, words->end.length}, piece_of(sweep->prompts.text), piece_of(command)};
    }
    bool ok = text_output_add(&sweep->output, text, &strings, error);
    free(command);
    progress_show(&sweep->progress, ++sweep->texts);
    return ok;
}

static bool run_prompt(struct sweep *sweep, uint64_t number, struct error *error) {
    const struct text_tree *tree = &sweep->tree;
    const struct ids *prompt = &sweep->runner.prompt;
    if (number > sweep->output.extent.first &&
        !(prompts_next(&sweep->prompts, error) && set_prompt(sweep, error)))
        return false;
    for (size_t i = 0; i < tree->count; i++) {
        generated_start(&sweep->words[i], prompt);
        if (!sampler_reset(tree->samplers[i], prompt_seed(seed_of(sweep, &tree->texts[i]), number),
                           prompt, NULL, error))
            return false;
    }
    return text_tree_walk(tree, error) && text_output_end_prompt(&sweep->output, error);
}

static bool run_prompts(struct sweep *sweep, struct error *error) {
    const struct text_output *output = &sweep->output;
    bool ok = true;
    if (!sweep->session.quiet && progress_is_possible() &&
        !(output->layout->per_row && !output->shard_file.stream && isatty(STDOUT_FILENO))) {
        sweep->progress = progress_start((sweep->end - output->extent.first) * sweep->tree.count);
        sweep->progress.unit = "texts";
    }
    for (uint64_t number = output->extent.first; ok && number < sweep->end; number++)
        ok = run_prompt(sweep, number, error) ||
             (sweep->prompts.text && !ferror(stdout) && fail_in(error, "prompt %" PRIu64, number));
    progress_clear(&sweep->progress);
    return ok;
}

/* Reports every failure, each as it comes, so that the timings can be last. */
static bool sweep_finish(struct sweep *sweep, bool whole, struct error *error) {
    const struct shard_extent *extent = &sweep->output.extent;
    uint64_t rows = sweep->runner.rows_read, restarts = sweep->runner.restarts;
    struct error later;
    timings_stop(&sweep->session.timings);
    bool stopped = runner_close(&sweep->runner, &later);
    if (whole && !stopped)
        *error = later;
    whole = whole && stopped;
    bool closed = text_output_close(&sweep->output, whole, &later);
    if (!whole && !interrupt_signal)
        report("%s", error->text);
    if (!closed)
        report("%s", later.text);
    else if (!whole && sweep->output.totals.prompts)
        report("the totals are of prompts %" PRIu64 " to %" PRIu64 " only", extent->first,
               extent->end - 1);
    if (whole && !sweep->session.quiet)
        report("%s of %s in all took %s of the model%s", counted(sweep->texts, "text").text,
               counted(sweep->tokens, "token").text, counted(rows, "evaluation").text,
               restarts
                   ? phrase_of(", and %s of the runner", counted(restarts + 1, "start").text).text
                   : "");
    timings_print(&sweep->session.timings);
    *error->text = 0;
    return whole && closed;
}

static void free_sweep(struct sweep *sweep) {
    struct error unreported;
    for (size_t i = 0; i < sweep->tree.count; i++) {
        sampler_free(sweep->tree.samplers[i]);
        generated_free(&sweep->words[i]);
    }
    for (size_t i = 0; sweep->chains && i < sweep->plan.layout.shown; i++)
        chain_free(sweep->chains[i]);
    free(sweep->tree.samplers);
    free(sweep->words);
    free(sweep->chains);
    ranking_free(sweep->tree.raw);
    text_output_free(&sweep->output);
    text_rules_free(&sweep->rules);
    runner_close(&sweep->runner, &unreported);
    session_close(&sweep->session);
    prompts_free(&sweep->prompts);
    plan_free(&sweep->plan);
    base_flags_free(&sweep->base);
    request_free(&sweep->request);
    flags_free(&sweep->reading);
}

bool sweep_texts(const struct arguments *arguments, struct error *error) {
    struct sweep sweep = {
        .flags = &arguments->flags,
        .tree = {.context = &sweep, .row = next_row, .extended = add_token, .finished = add_text}};
    bool ok = prepare(&sweep, arguments, error) &&
              sweep_finish(&sweep, run_prompts(&sweep, error), error);
    free_sweep(&sweep);
    return ok;
}
