/* The sweep of texts, `sample sweep --exec`: it writes a text for each setting, seed and prompt. */
#include "input/config.h"
#include "input/format.h"
#include "sweep/sweep.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Besides the chain and the prompt, these options decide a text. */
#define RUNNER_FLAGS "exec model chat"
#define TEXT_FLAGS                                                                                 \
    "n-predict vocab stop hide-special prompt-ids vocab-size dtype values skip-bytes follow "      \
    "branch"

/* Roughly what a text takes while it is written: its sampler, and for each token its id, its bytes
 * and the sampler's history. */
enum { SAMPLER_BYTES = 6000, TOKEN_BYTES = 16 };

/* A greater -n is seldom reached, so the check of memory counts no more. */
enum { USUAL_TOKENS = 1024 };

/* A prompt whose texts are being written. Each array has an element for every draw. */
struct job {
    uint64_t number;
    struct prompt_buffer asked;
    struct swept_text *texts;
    struct sample_sampler **samplers;
    struct generated *words;
    struct symptoms *symptoms;
    size_t open;       /* how many are not finished */
    uint64_t max_rows; /* in a batch; else 0, and runner_row sees to it */
    bool streams;      /* each text is passed on at once, and not with the whole prompt */
};

/* A text that is not finished. Those with one prefix are a branch, and neighbours on a stack. */
struct open_text {
    size_t index;
    int32_t token; /* its last */
    bool starts_branch;
};

/* One of the runner's sequences. It walks a part of one job's tree, depth first. So the runner
 * always holds all but the last token of every branch on the stack. */
struct lane {
    struct job *job;
    struct open_text *stack;
    size_t height;
    size_t source; /* the lane whose sequence holds those tokens */
};

static struct {
    struct prompts prompts;        /* without --prompts, `count` is 1 */
    uint64_t passed, started, end; /* jobs from `passed` to `started` are open, in a ring */
    struct job *jobs;
    struct lane *lanes;
    size_t job_count, lane_count;

    char *runner_flags;
    uint64_t missing; /* texts that the model must write */
    struct runner runner;
    struct chain **chains;
    struct text_rules rules;
    struct row_buffer buffer;
    struct ranking *raw; /* the row before any chain */
    uint64_t finished, tokens, batches;
} texts;

/* The shell command that gives one text by plain sampling. */

static void write_flag(FILE *out, const char *name, const char *value) {
    fprintf(out, " --%s", name);
    if (name_in("hide-special chat", name))
        return;
    fputc(' ', out);
    text_shell(out, value);
}

/* The caller frees it. */
static char *repeat_command(const struct config *config, uint64_t seed,
                            const struct prompt *prompt) {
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
    fprintf(out, " %s", texts.runner_flags);
    for (size_t i = 0; i < options.given.count; i++)
        if (name_in(TEXT_FLAGS, options.given.at[i].name))
            write_flag(out, options.given.at[i].name, options.given.at[i].value);
    if (prompt->text)
        write_flag(out, prompt->is_chat ? "send-messages" : "send-prompt", prompt->text);
    fputs(layout.has_words ? " --format text" : "", out);
    must(!(ferror(out) | fclose(out)) || fail_memory(&failure));
    return command;
}

/* Finished texts are passed on in the order of prompts, and within a prompt in the order in which
 * one lane finishes them. So neither --parallel nor --resume changes the order. */

static uint64_t run_seed(const struct job *job, const struct swept_text *text) {
    return prompt_seed(seed_of(text->chain, text->seed), job->number);
}

static bool pass_on(const struct job *job, struct swept_text *text) {
    const struct prompt *prompt = &job->asked.prompt;
    char *command = layout.per_line
                        ? repeat_command(&sweep.configs[text->chain], run_seed(job, text), prompt)
                        : NULL;
    text->command = piece_or_empty(command);
    bool ok = text_results_add(text, prompt);
    free(command);
    return ok;
}

/* By the prefix at whose row each ended, and then by their places. */
static int by_tree(const void *a, const void *b) {
    const struct swept_text *left = *(struct swept_text *const *)a;
    const struct swept_text *right = *(struct swept_text *const *)b;
    size_t left_depth = left->tokens.count - (left->ending != ENDS_WITH_RUNNER);
    size_t right_depth = right->tokens.count - (right->ending != ENDS_WITH_RUNNER);
    for (size_t i = 0; i < left_depth && i < right_depth; i++)
        if (left->tokens.at[i] != right->tokens.at[i])
            return left->tokens.at[i] < right->tokens.at[i] ? -1 : 1;
    return left_depth != right_depth ? (left_depth < right_depth ? -1 : 1)
                                     : (left > right) - (left < right);
}

static bool pass_on_job(const struct job *job) {
    struct swept_text **sorted = xcalloc(layout.draws, sizeof(struct swept_text *));
    for (size_t i = 0; i < layout.draws; i++)
        sorted[i] = &job->texts[i];
    qsort(sorted, layout.draws, sizeof(struct swept_text *), by_tree);
    bool ok = true;
    for (size_t i = 0; ok && i < layout.draws; i++)
        ok = pass_on(job, sorted[i]);
    free(sorted);
    return ok;
}

static void set_strings(struct job *job, size_t index) {
    const struct generated *words = &job->words[index];
    job->texts[index].words = (struct piece){words->bytes ? words->bytes : "", words->end.length};
    job->texts[index].prompt = piece_or_empty(job->asked.prompt.text);
}

static bool finish_text(struct job *job, struct open_text *open, enum text_ending ending) {
    struct swept_text *text = &job->texts[open->index];
    struct symptoms *symptoms = &job->symptoms[open->index];
    symptoms_add_loops(symptoms, job->samplers[open->index], &text->tokens, follow.tokens.count, 0);
    text->symptoms = symptoms->kinds | SYMPTOMS_KNOWN;
    text->ending = ending;
    open->token = NO_TOKEN;
    job->open--;
    set_strings(job, open->index);
    progress_show(++texts.finished);
    return (!sweep_options.texts || text_file_add(job->number, open->index, text)) &&
           (!job->streams || pass_on(job, text));
}

/* A prompt's texts are written by a walk of the tree of their prefixes. The samplers that have
 * drawn the same tokens so far share one row. */

static bool blame(const struct job *job) {
    return sweep_options.prompts && fail_in(&failure, "prompt %" PRIu64, job->number);
}

static bool extend(struct job *job, struct open_text *open, double log_sum) {
    struct sample_sampler *sampler = job->samplers[open->index];
    struct swept_text *text = &job->texts[open->index];
    struct generated *words = &job->words[open->index];
    struct row *row = &texts.buffer.row;
    struct choice choice;
    row->recorded = followed_token(text->tokens.count);
    bool followed = row->recorded != NO_TOKEN;
    if (!sampler_draw(sampler, cursor_workspace(&sweep.cursor), row, false, &choice, &failure)) {
        error_prefix(&failure, "row %zu of setting %zu", text->tokens.count, text->chain + 1);
        return blame(job);
    }
    if (followed)
        choice.token = row->recorded;
    else
        symptoms_add_row(&job->symptoms[open->index], sampler, row, texts.raw, choice.token);
    must(sampler_accept(sampler, choice.token, followed, &failure));
    open->token = choice.token;
    text->log_prob += row_logit(row, (uint32_t)choice.token) - log_sum;
    must(ids_push(&text->tokens, choice.token, &failure));
    size_t before = words->end.length;
    generated_add(words, &texts.rules, choice.token);
    texts.tokens++;
    if (interrupt_signal)
        return fail(&failure, "interrupted");
    if (!followed && id_set_has(&sampler->chain->stop, choice.token)) {
        text->stop_length = words->end.length > before ? words->end.length - before : 0;
        return finish_text(job, open, ENDS_AT_STOP_ID);
    }
    if (words->end.stopped)
        return finish_text(job, open, ENDS_AT_STOP_STRING);
    if (text->tokens.count == layout.text_limit)
        return finish_text(job, open, ENDS_AT_LIMIT);
    return text->tokens.count != job->max_rows || finish_text(job, open, ENDS_WITH_RUNNER);
}

static const struct ids *prefix_at(const struct lane *lane, size_t place) {
    return &lane->job->texts[lane->stack[place].index].tokens;
}

static bool load_row(size_t number) {
    if (texts.buffer.row.list)
        return fail(&failure,
                    "the runner sends only the top tokens, but generating texts needs full rows");
    texts.buffer.row.number += follow.first_row;
    return ranking_load(texts.raw, &texts.buffer.row, &failure) ||
           fail_in(&failure, "row %zu", number);
}

/* Gives the open texts from `first` on, which share a prefix, one more token or their end. */
static bool extend_branch(struct lane *lane, size_t first) {
    const struct ids *prefix = prefix_at(lane, first);
    uint64_t asked = clock_ns();
    enum input_status status =
        runner_row(&texts.runner, prefix->at, prefix->count, &texts.buffer, &failure);
    uint64_t arrived = clock_ns();
    if (status == INPUT_ERROR || (status == INPUT_ROW && !load_row(prefix->count)))
        return blame(lane->job);
    bool ok = true;
    for (size_t i = lane->height; ok && status == INPUT_END && i-- > first;)
        ok = finish_text(lane->job, &lane->stack[i], ENDS_WITH_RUNNER);
    if (status != INPUT_ROW)
        return ok;
    timings_add_row(arrived - asked, 0);
    struct candidate top = ranking_top(texts.raw);
    double log_sum = top.logit - ranking_log_p(texts.raw, top.token);
    for (size_t i = lane->height; ok && i-- > first;)
        ok = extend(lane->job, &lane->stack[i], log_sum);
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
static bool advance(struct lane *lane) {
    struct open_text *stack = lane->stack;
    size_t first = lane->height - 1;
    while (!stack[first].starts_branch)
        first--;
    if (!extend_branch(lane, first))
        return false;
    qsort(stack + first, lane->height - first, sizeof *stack, by_token_and_index);
    while (lane->height > first && stack[lane->height - 1].token == NO_TOKEN)
        lane->height--;
    for (size_t i = first; i < lane->height; i++)
        stack[i].starts_branch = i == first || stack[i].token != stack[i - 1].token;
    lane->source = (size_t)(lane - texts.lanes);
    return true;
}

/* Finding work for a lane that has none. */

/* Takes the shortest branch that waits under another, since that has the most steps to go. */
static bool take_branch(struct lane *lane) {
    struct lane *giver = NULL;
    size_t count = 0;
    for (struct lane *other = texts.lanes; other < texts.lanes + texts.lane_count; other++) {
        size_t end = 1;
        while (end < other->height && !other->stack[end].starts_branch)
            end++;
        if (end < other->height &&
            (!giver || prefix_at(other, 0)->count < prefix_at(giver, 0)->count)) {
            giver = other;
            count = end;
        }
    }
    if (!giver)
        return false;
    *lane = (struct lane){giver->job, lane->stack, count, giver->source};
    giver->height -= count;
    memcpy(lane->stack, giver->stack, count * sizeof *lane->stack);
    memmove(giver->stack, giver->stack + count, giver->height * sizeof *giver->stack);
    return true;
}

static bool start_text(struct job *job, size_t index) {
    struct swept_text *text = &job->texts[index];
    struct sample_sampler **sampler = &job->samplers[index];
    text->tokens.count = text->stop_length = 0;
    text->log_prob = 0;
    job->symptoms[index] = (struct symptoms){.unlikely = UNLIKELY_P, .only_kinds = true};
    generated_start(&job->words[index], &texts.runner.prompt);
    if (!*sampler)
        *sampler = sampler_of_chain(texts.chains[text->chain], seed_of(text->chain, text->seed),
                                    &sweep.cursor.sequence.context, &failure);
    return *sampler &&
           sampler_reset(*sampler, run_seed(job, text), &texts.runner.prompt, NULL, &failure);
}

/* Takes the texts that are stored, and gives the others their first token. */
static bool start_job(struct lane *lane) {
    struct job *job = lane->job =
        &texts.jobs[(texts.started - sweep.extent.first) % texts.job_count];
    job->number = texts.started++;
    if (job->number > sweep.extent.first)
        must(prompts_next(&texts.prompts, &job->asked, &failure));
    if (!job->texts) {
        job->texts = swept_texts_new();
        job->samplers = xcalloc(layout.draws, sizeof(struct sample_sampler *));
        job->words = xcalloc(layout.draws, sizeof *job->words);
        job->symptoms = xcalloc(layout.draws, sizeof *job->symptoms);
    }
    for (size_t i = layout.draws; i--;) {
        if (text_file_take(job->number, i, &job->texts[i], &job->words[i]))
            set_strings(job, i);
        else
            lane->stack[lane->height++] = (struct open_text){i, NO_TOKEN, job->open++ == 0};
    }
    job->streams = texts.lane_count == 1 && job->open == layout.draws;
    if (!job->open)
        return true;
    texts.runner.sequence = (size_t)(lane - texts.lanes);
    bool ok =
        !job->asked.prompt.text || runner_set_prompt(&texts.runner, job->asked.prompt, &failure);
    if (ok && follow.source)
        follow_start(&texts.runner, job->asked.prompt.text);
    for (size_t i = 0; ok && i < lane->height; i++)
        ok = start_text(job, lane->stack[i].index);
    job->max_rows = texts.runner.batches ? input_header(sweep.cursor.input)->max_rows : 0;
    return ok ? advance(lane) : blame(job);
}

/* One step of the model. */
static bool step(void) {
    struct lane *end = texts.lanes + texts.lane_count;
    struct batch_item items[MOST_PARALLEL];
    size_t count = 0;
    for (struct lane *lane = texts.lanes; lane < end; lane++) {
        while (!lane->height && !take_branch(lane) && texts.started < texts.end &&
               texts.started - texts.passed < texts.job_count)
            if (!start_job(lane))
                return false;
        const struct ids *prefix = lane->height ? prefix_at(lane, lane->height - 1) : NULL;
        if (prefix)
            items[count++] = (struct batch_item){(size_t)(lane - texts.lanes), lane->source,
                                                 prefix->count - 1, prefix->at[prefix->count - 1]};
    }
    if (count && texts.runner.batches) {
        texts.batches++;
        if (!runner_send_batch(&texts.runner, items, count, &failure))
            return false;
    }
    for (size_t i = 0; i < count; i++)
        if (!advance(&texts.lanes[items[i].sequence]))
            return false;
    for (; texts.passed < texts.started; texts.passed++) {
        const struct job *job = &texts.jobs[(texts.passed - sweep.extent.first) % texts.job_count];
        if (job->open)
            break;
        if (!job->streams && !pass_on_job(job))
            return false;
    }
    return true;
}

/* The run. */

static uint64_t hash_flag(uint64_t hash, const struct flag *flag) {
    return hash_bytes(hash_bytes(hash, flag->name, strlen(flag->name) + 1), flag->value,
                      strlen(flag->value) + 1);
}

static uint64_t hash_ids(uint64_t hash, const struct ids *ids) {
    return hash_bytes(hash, ids->at, ids->count * sizeof *ids->at);
}

static void name_runner(void) {
    size_t length;
    FILE *out = open_memstream(&texts.runner_flags, &length);
    must(out || fail_memory(&failure));
    fputs(runner_options.model ? "--model " : "--exec ", out);
    text_shell(out, options.cursor.input.runner);
    fputs(runner_options.chat ? " --chat" : "", out);
    must(!(ferror(out) | fclose(out)) || fail_memory(&failure));
}

/* If no text is missing, a command that only prints the stored header stands in for the runner. */
static void choose_runner(struct cursor_options *wanted) {
    if (wanted->input.runner)
        name_runner();
    else if (!(texts.runner_flags = (char *)stored_texts.runner))
        die("--resume: there is no text in %s, so give --model or --exec", sweep_options.texts);
    if (!texts.missing || !wanted->input.runner) {
        set_variable("SAMPLE_HEADER", stored_texts.header);
        wanted->input.runner = "printf 'LOGITS/1 %s\\n' \"$SAMPLE_HEADER\"";
        wanted->vocab = NULL;
        return;
    }
    runner_choose(wanted);
    if (sweep_options.prompts)
        runner_expect(texts.jobs->asked.prompt);
    set_variable("SAMPLE_PARALLEL",
                 texts.lane_count > 1 ? phrase_of("%zu", texts.lane_count).text : NULL);
}

/* Here --rows counts prompts, so the cursor does not get it. */
static void choose_prompts(struct cursor_options *wanted) {
    struct prompts *prompts = &texts.prompts;
    struct row_range rows = wanted->rows;
    struct prompt given = runner_given_prompt();
    wanted->rows = (struct row_range){.end = UINT64_MAX};
    prompts->count = 1;
    if (given.text)
        prompts->hash = hash_bytes(HASH_START, given.text, strlen(given.text) + given.is_chat);
    follow_read(wanted, &sweep_options.n_predict);
    if ((layout.follows = follow.source)) {
        prompts->hash = hash_ids(prompts->hash, &follow.prompt);
        prompts->hash = hash_ids(prompts->hash, &follow.tokens);
    }
    if (sweep_options.prompts)
        must_in(prompts_open(prompts, sweep_options.prompts,
                             (enum prompts_format)sweep_options.prompts_format,
                             sweep_options.prompt_field, rows.first, rows.end, &failure),
                "--prompts");
    if (rows.first >= prompts->count)
        die("--rows %s: with --exec it chooses prompts, and the last is number %" PRIu64, rows.text,
            prompts->count - 1);
    texts.passed = texts.started = rows.first;
    texts.end = rows.end < prompts->count ? rows.end : prompts->count;
    sweep.extent = (struct shard_extent){
        .first = rows.first, .end = rows.first, .input_ended = texts.end == prompts->count};

    /* A long text holds back the later prompts, so the lanes may run a few batches ahead. */
    uint64_t count = texts.end - rows.first;
    texts.lane_count = (size_t)sweep_options.parallel;
    texts.job_count = texts.lane_count + 4 * (texts.lane_count - 1) / request.settings;
    texts.jobs = xcalloc(texts.job_count, sizeof *texts.jobs);
    texts.jobs->asked.prompt = given;
    if (sweep_options.prompts)
        must(prompts_next(prompts, &texts.jobs->asked, &failure));

    layout.text_limit = sweep_options.n_predict < 0 ? 0 : (uint64_t)sweep_options.n_predict;
    double tokens = fmin((double)layout.text_limit, USUAL_TOKENS), draws = (double)request.settings;
    double totals = text_totals_bytes((double)request.chains, draws, (double)count, tokens);
    double open = draws * fmin((double)texts.job_count, (double)count);
    must(fits_in_memory(open * (SAMPLER_BYTES + tokens * TOKEN_BYTES) +
                        (layout.per_line ? 0 : totals)));
    if (sweep_options.texts)
        text_file_open(rows.first, texts.end);
    texts.missing = count * request.settings - stored_texts.count;
    choose_runner(wanted);
}

/* Stored files hold this hash, so what goes into it may not change. */
void texts_check_file(void) {
    uint64_t identity = plan_fingerprint() ^ texts.prompts.hash;
    for (size_t i = 0; i < layout.shown; i++)
        identity = hash_bytes(identity, &layout.seeds.at[layout.chains[i].first_seed],
                              layout.chains[i].seed_count * sizeof *layout.seeds.at);
    for (size_t i = 0; i < options.given.count; i++)
        if (name_in(TEXT_FLAGS, options.given.at[i].name))
            identity += hash_flag(HASH_START, &options.given.at[i]);
    text_file_check(identity, texts.runner_flags);
    if (texts.missing && !options.cursor.input.runner)
        die("--resume: %s lacks %s, so it needs its runner: %s", sweep_options.texts,
            counted(texts.missing, "text").text, texts.runner_flags);
}

static void prepare_runner(void) {
    const struct context *context = &sweep.cursor.sequence.context;
    runner_open(&texts.runner, &sweep.cursor);
    if (layout.per_line || text_options.stops.count || text_options.hide_special ||
        sweep_options.score || sweep_options.texts)
        runner_load_vocab(&sweep.cursor);
    texts.rules = text_rules_of(&sweep.cursor);
    texts.runner.batches = texts.lane_count > 1 && sweep.cursor.sequence.header->takes_batch;
    if (texts.lane_count > 1 && !texts.runner.batches) {
        report_note("--parallel: the runner offers no batches for this model, so it evaluates one "
                    "prefix at a time");
        texts.lane_count = texts.job_count = 1;
    }
    must(texts.raw = ranking_new(context->vocab_size, context->kernel, &failure));
    texts.chains = xcalloc(layout.shown, sizeof(struct chain *));
    for (size_t i = 0; i < layout.shown; i++)
        must(texts.chains[i] = chain_new(&sweep.configs[i].settings, context, &failure));
}

static void prepare(void) {
    if (texts.missing)
        prepare_runner();
    layout.has_words = texts.missing ? sweep.cursor.vocab != NULL : stored_texts.has_words;
    if (stored_texts.header && layout.has_words != stored_texts.has_words)
        die("--resume: either the runner or %s has no vocabulary", sweep_options.texts);
    if (sweep_options.score && !layout.has_words)
        die("--score needs the texts as words, so it needs --vocab");
    if (sweep_options.texts && texts.missing)
        text_file_prepare_to_add();
    if (sweep_options.score)
        text_results_start_scorer();
    texts.lanes = xcalloc(texts.lane_count, sizeof *texts.lanes);
    for (size_t i = 0; i < texts.lane_count; i++)
        texts.lanes[i].stack = xcalloc(layout.draws, sizeof(struct open_text));

    layout.fingerprint ^=
        texts.prompts.hash ^ (sweep_options.score ? texts.prompts.fields_hash : 0);
    for (size_t i = 0; i < options.given.count; i++)
        if (name_in(RUNNER_FLAGS " score " TEXT_FLAGS, options.given.at[i].name))
            layout.fingerprint = hash_flag(layout.fingerprint, &options.given.at[i]);
    if (!options.cursor.input.runner)
        layout.fingerprint = hash_flag(layout.fingerprint, &(struct flag){"", texts.runner_flags});
}

static void run(void) {
    if ((layout.per_line || sweep_options.texts) && !layout.has_words)
        report_note("the lines have no text, because there is no --vocab");
    if (progress_is_wanted())
        progress_start(texts.missing, "texts");
    while (texts.passed < texts.end && step())
        continue;
    progress_clear();
    if (texts.passed < texts.end)
        cursor_fail(&sweep.cursor);
    timings.total = clock_ns() - timings.start;
    if (!runner_close(&texts.runner, &failure))
        cursor_fail(&sweep.cursor);
    if (!text_results_finish())
        cursor_fail(&sweep.cursor);
}

static void summarize(void) {
    uint64_t restarts = texts.runner.restarts;
    struct phrase more =
        restarts ? phrase_of(", and %s of the runner", counted(restarts + 1, "start").text)
                 : phrase_of(", in %" PRIu64 " batches", texts.batches);
    if (stored_texts.count)
        report("%s came from %s", counted(stored_texts.count, "text").text, sweep_options.texts);
    if (texts.missing)
        report("%s of %s in all took %s of the model%s", counted(texts.finished, "text").text,
               counted(texts.tokens, "token").text,
               counted(texts.runner.rows_read, "evaluation").text,
               restarts || texts.batches ? more.text : "");
}

const struct sweep_kind sweep_of_texts = {
    .units = "prompts",
    .measure_at = text_measure_at,
    .choose = choose_prompts,
    .prepare = prepare,
    .start = text_results_start,
    .run = run,
    .read_shard = text_results_read,
    .end_totals = text_totals_end,
    .fill = text_totals_fill,
    .summarize = summarize,
};
