/* Plain sampling: a token for each row. */
#include "check/check.h"
#include "cli/write.h"
#include "commands/commands.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Threads help only if a row takes longer to sample than to hand to a thread. Results wait in
 * memory for earlier rows, so they must be small. */
#define MIN_THREADED_VOCAB 16384
#define MAX_THREADED_PROBS 1024

int completions_shell = -1;

static struct {
    int format;
    int64_t limit; /* -n; negative for none */
    int64_t n_probs;
} asked = {.format = -1, .limit = -1};

struct thread_state {
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
    struct candidate *head;
};

/* Rows of one kind, for a warning at the end. */
struct row_count {
    uint64_t count, first;
};

static struct {
    struct cursor cursor;
    struct runner runner;
    struct thread_state *threads;    /* each is filled when its thread first needs it */
    struct versions *versions;       /* for an answer that could not be read ahead */
    const struct row_buffer *buffer; /* the current row, for the recording, which uses one thread */
    size_t n_probs;                  /* --n-probs, or the size of a row if that is less */
    bool chose_to_stop;
    uint64_t printed;
    struct row_count uncertain, near_ties;
    double most_missing; /* of the uncertain rows */
} run;

static void check_options(void) {
    const struct cursor_options *input = &options.cursor;
    runner_check_options();
    if (asked.format < 0 && !runner_options.model)
        asked.format = input->vocab ? OUTPUT_TEXT : OUTPUT_IDS;
    if (asked.n_probs > 0 && asked.format != OUTPUT_JSONL)
        die("--n-probs needs --format jsonl");
    if (input->input.runner && (input->rows.text || input->input.recorded))
        die("--exec sends every sampled token to the runner, so it cannot take --rows or "
            "--recorded; use -n to limit the run");
    if (!input->input.runner && follow.source)
        die("--follow is for a runner, so it needs --exec or --model");
    if (asked.format == OUTPUT_LOGITS && isatty(STDOUT_FILENO))
        die("--format logits is binary; send it to a file or a pipe");
    recording_check_options();
}

static struct thread_state *thread_state(unsigned thread) {
    const struct sequence *sequence = &run.cursor.sequence;
    struct thread_state *state = &run.threads[thread];
    if (state->sampler)
        return state;
    state->head = xcalloc(run.n_probs + 1, sizeof *state->head);
    workspace_fit(&state->workspace, &sequence->context);
    state->sampler = cursor_sampler(&run.cursor, &sequence->config.settings);
    return state;
}

/* Whether the next token is given, and not drawn. */
static bool is_following(void) {
    return follow.source && followed_token(run.printed) != NO_TOKEN;
}

/* A bad row gives NULL here, and its error at the draw. */
static struct ranking *kept_after(const struct thread_state *state, const struct row *row,
                                  size_t steps) {
    return sampler_kept(state->sampler, state->workspace, row, steps, &failure);
}

static void list_top(const struct thread_state *state, struct ranking *kept, const struct row *row,
                     struct sampled_row *result) {
    uint32_t count = ranking_head(kept, (uint32_t)run.n_probs, state->head);
    for (uint32_t i = 0; i < count; i++) {
        result->top[i].token = state->head[i].token;
        result->top[i].p = result->kept_is_unknown ? NAN : ranking_p(kept, state->head[i].token);
    }
    struct ranking *raw = kept_after(state, row, 0);
    double share = listed_share(row);
    result->top_count = raw ? count : 0;
    for (uint32_t i = 0; i < result->top_count; i++)
        result->top[i].raw_p = share * ranking_p(raw, result->top[i].token);
}

/* Takes what the output needs of the kept set. Returns the p of the token that is followed. */
static double read_kept(const struct thread_state *state, const struct row *row,
                        struct sampled_row *result) {
    struct ranking *kept = kept_after(state, row, state->sampler->step_count);
    double p = kept && is_following() ? ranking_p(kept, row->recorded) : NAN;
    result->kept_is_unknown = state->workspace->certainty.level != KEPT_SET_KNOWN;
    if (asked.format == OUTPUT_LOGITS)
        output_fill_logits(kept);
    if (kept && asked.n_probs > 0)
        list_top(state, kept, row, result);
    return p;
}

static bool work_on_row(void *unused, unsigned thread, const struct row_buffer *buffer, void *place,
                        struct error *error) {
    const struct thread_state *state = thread_state(thread);
    struct sampled_row *result = place;
    struct choice *choice = &result->choice;
    struct row row = buffer->row;
    (void)unused;
    if (run.cursor.runner)
        row.recorded = followed_token(run.printed);
    row.number += follow.first_row;
    if (dump_options.path) {
        run.buffer = buffer;
        recording_begin();
    }
    versions_add_row(run.versions, &row);
    result->number = row.number;
    result->missing_mass = row_missing_mass(&row);
    result->top_count = 0;
    result->kept_is_unknown = false;
    bool detailed = asked.format == OUTPUT_TSV || asked.format == OUTPUT_JSONL;
    bool partial = row.list || run.cursor.sequence.header->partial;
    bool needs_kept = asked.format == OUTPUT_LOGITS || asked.n_probs > 0 ||
                      (detailed && (is_following() || partial));
    double p = needs_kept ? read_kept(state, &row, result) : NAN;
    choice->token = NO_TOKEN;
    bool ok =
        sampler_next(state->sampler, state->workspace, &row, detailed, choice, &result->problem);
    if (!ok || choice->token == NO_TOKEN) {
        *choice = (struct choice){.token = NO_TOKEN, .certain = !ok};
        blame_row(buffer, &result->problem);
    } else if (is_following()) {
        *choice = (struct choice){row.recorded, choice->kept, p, !result->kept_is_unknown, false};
    }
    if (!choice->certain)
        choice->p = NAN;
    if (asked.format != OUTPUT_LOGITS || !result->kept_is_unknown)
        return true;
    error_set(error, "--format logits: the rows list too few tokens to tell what the chain keeps; "
                     "a stage such as --top-k must remove all the unlisted tokens");
    return blame_row(buffer, error);
}

static bool is_last_token(int32_t token, bool followed) {
    const struct sequence *sequence = &run.cursor.sequence;
    const struct ids *stop = &sequence->header->stop;
    for (size_t i = 0; run.cursor.runner && !followed && i < stop->count; i++)
        if (stop->at[i] == token)
            return true;
    return id_set_has(&sequence->config.settings.stop, token) ||
           (int64_t)run.printed == asked.limit ||
           (follow.branch < 0 && run.printed == follow.tokens.count);
}

static void count_row(struct row_count *rows, uint64_t number) {
    if (!rows->count++)
        rows->first = number;
}

/* The row is recorded before its token is printed, so that no kill can leave a token without its
 * row; a bad row is recorded too, since it is the evidence. */
static enum pipeline_step commit_row(void *unused, const void *place, struct error *error) {
    struct cursor *cursor = &run.cursor;
    const struct sampled_row *result = place;
    bool followed = is_following();
    int32_t token = followed ? followed_token(run.printed) : result->choice.token;
    (void)unused;
    if (dump_options.path && !recording_add(run.buffer, token, error))
        return PIPELINE_FAILED;
    if (result->choice.token == NO_TOKEN) {
        if (!cursor->options.keep_going || (cursor->runner && !followed)) {
            *error = result->problem;
            return PIPELINE_FAILED;
        }
        cursor->bad_rows++;
        report("%s", result->problem.text);
    }
    bool stopped = output_row(result);
    run.printed++;
    if (!result->choice.certain) {
        count_row(&run.uncertain, result->number);
        run.most_missing = fmax(run.most_missing, result->missing_mass);
    }
    if (result->choice.near_tie)
        count_row(&run.near_ties, result->number);
    if (cursor->runner)
        stdout_flush();
    if (!stdout_ok(error))
        return PIPELINE_FAILED;
    if ((run.chose_to_stop = stopped || is_last_token(token, followed)))
        return PIPELINE_DONE;
    return !cursor->runner || child_send(cursor->runner, token, error) ? PIPELINE_MORE
                                                                       : PIPELINE_FAILED;
}

static void prepare_runner(void) {
    if (asked.format == OUTPUT_TEXT || text_options.stops.count || text_options.hide_special)
        runner_load_vocab(&run.cursor);
    runner_open(&run.runner, &run.cursor);
    struct prompt prompt = runner_given_prompt();
    if (asked.format < 0)
        asked.format = run.cursor.vocab ? OUTPUT_TEXT : OUTPUT_IDS;
    if (prompt.text)
        must(runner_set_prompt(&run.runner, prompt, &failure));
    if (follow.source)
        follow_start(&run.runner, prompt.text);
    if (run.runner.state == RUNNER_WAITING)
        die(NO_PROMPT_TO_GIVE);
}

static void prepare(void) {
    struct cursor *cursor = &run.cursor;
    check_options();
    const struct engine *version = options.cursor.input.replay ? version_of_answer() : NULL;
    if (version)
        flags_append(&options.cursor.chain, "as", version->name);
    follow_read(&options.cursor, &asked.limit);
    runner_choose(&options.cursor);
    timings_start(TIMINGS_LLAMA);
    options.cursor.announce = true;
    cursor_open(cursor, &options.cursor);
    if (cursor->runner)
        prepare_runner();
    run.threads = xcalloc(cursor->options.input.threads, sizeof *run.threads);
}

static void start_sequence(void) {
    struct cursor *cursor = &run.cursor;
    int64_t size = cursor->sequence.header->vocab_size;
    run.n_probs = (size_t)(asked.n_probs < size ? asked.n_probs : size);
    output_open(cursor, asked.format, asked.n_probs > 0);
    for (unsigned i = 0; i < cursor->options.input.threads; i++) {
        struct thread_state *state = &run.threads[i];
        sampler_free(state->sampler);
        free(state->head);
        *state = (struct thread_state){.workspace = state->workspace};
    }
    struct sample_sampler *sampler = thread_state(0)->sampler;
    run.versions = versions_go_on(run.versions, cursor);
    if (dump_options.path)
        recording_seek(cursor, sampler, follow.source, follow.first_row);
}

/* For a compressed file, the input uses the threads to decompress, which gains more. */
static unsigned sampling_threads(void) {
    const struct header *header = run.cursor.sequence.header;
    bool shareable = !run.threads[0].sampler->chain->sequential && !dump_options.path &&
                     !run.versions && asked.format != OUTPUT_LOGITS &&
                     input_is_files(run.cursor.input);
    bool worthwhile = !header->compressed && !header->partial &&
                      header->vocab_size >= MIN_THREADED_VOCAB && run.n_probs <= MAX_THREADED_PROBS;
    return shareable && worthwhile ? run.cursor.options.input.threads : 1;
}

static void warn_of_rows(struct row_count rows, const char *kind, const char *meaning) {
    if (rows.count)
        report_warning("%" PRIu64 " of %s %s %s, the first being row %" PRIu64 ": %s", rows.count,
                       counted(run.printed, "row").text, rows.count == 1 ? "is" : "are", kind,
                       rows.first, meaning);
}

static void sample_sequence(void) {
    struct cursor *cursor = &run.cursor;
    uint64_t first = cursor->sequence.first_row;
    output_heading(follow.first_row + (first > cursor->next_row ? first : cursor->next_row));
    if (asked.limit != 0) {
        versions_seek(run.versions, cursor, run.threads[0].sampler);
        pipeline_run(&(struct pipeline){.cursor = cursor,
                                        .result_size = sizeof(struct sampled_row) +
                                                       run.n_probs * sizeof(struct leading_token),
                                        .threads = sampling_threads(),
                                        .work = work_on_row,
                                        .commit = commit_row});
    }
    output_end_text();
}

static void sample_rows(void) {
    struct cursor *cursor = &run.cursor;
    sample_sequence();
    while ((int64_t)run.printed != asked.limit && cursor_next_sequence(cursor)) {
        start_sequence();
        sample_sequence();
    }
    output_end();

    struct phrase missing =
        phrase_of(" (up to %.3g%% of the mass is missing)", 100 * run.most_missing);
    char meaning[2 * sizeof missing];
    snprintf(meaning, sizeof meaning,
             "only the top tokens are listed%s, so full rows might give different results",
             run.most_missing > 0 ? missing.text : "");
    warn_of_rows(run.uncertain, "uncertain", meaning);
    warn_of_rows(run.near_ties, "near a tie",
                 "on a GPU the engine may choose a different token there");

    const struct engine *version = versions_found(run.versions);
    if (is_following() && asked.limit != 0 && !run.chose_to_stop)
        error_set(&failure, "--follow: the runner ended after %" PRIu64 " of the %zu rows",
                  run.printed, follow.tokens.count);
    else if (version)
        error_set(&failure,
                  "--replay: these are not the server's tokens, because it ran another version of "
                  "the engine; add --as %s, or read the answer from a file",
                  version->name);
    else if (stdout_ok(&failure))
        return;
    cursor_fail(cursor);
}

/* A runner that fails spoils the recording. Bad rows under --keep-going do not. */
static void end_run(void *unused, bool ok) {
    (void)unused, (void)ok;
    bool closed = runner_close(&run.runner, &failure);
    if (!closed)
        report("%s", failure.text);
    bool stored = recording_finish(closed && !run.cursor.failed, &failure);
    if (!stored)
        report("%s", failure.text);
    if (!closed || !stored)
        finish(STATUS_ERROR);
}

static enum status run_sample(void) {
    prepare();
    start_sequence();
    at_end(end_run, NULL);
    timings.started = timings.counts_fallbacks = true;
    sample_rows();
    timings.total = clock_ns() - timings.start;
    for (unsigned i = 0; i < run.cursor.options.input.threads; i++)
        timings.fallbacks += run.threads[i].workspace ? run.threads[i].workspace->fallbacks : 0;
    cursor_check(&run.cursor);
    return run.cursor.bad_rows ? STATUS_ERROR : STATUS_OK;
}

static const struct option_info own_options[] = {
    {"format", 0, OUTPUT_FORMATS, "what to print for each row (default: ids, or text with --vocab)",
     .choice = &asked.format},
    {"n-probs", 0, "N", "with --format jsonl, also list the first N kept tokens",
     .integer = &asked.n_probs, .high = MAX_VOCAB_SIZE},
    {"n-predict", 'n', "N", "stop after N tokens", .integer = &asked.limit, .low = -2,
     .high = INT64_MAX},
    STOP_OPTION,
    HIDE_SPECIAL_OPTION,
    RUNNER_OPTIONS("start a model runner, read its rows and send it each token"),
    FOLLOW_OPTIONS,
    {"record", 0, "FILE", "save the rows, tokens, prompt and flags as a dump",
     .text = &dump_options.path},
    {"top", 0, "N|auto", "record only each row's top N tokens (auto: those the chain needs)",
     .text = &dump_options.top},
    {"keep-context", 0, NULL, "with --rows, record the whole prompt and all earlier tokens",
     .on = &dump_options.keep_context},
    {"note", 0, "TEXT", "record a note, which the info command shows", .text = &dump_options.note},
    {"completions", 0, SHELLS, "print a shell's completion script", .choice = &completions_shell},
    {0},
};

const struct command command_sample = {
    .name = "",
    .usage = "[OPTION]... [FILE]...",
    .summary = "sample a token from each row of logits",
    .sets = OPTIONS_ALL,
    .options = own_options,
    .run = run_sample,
};
