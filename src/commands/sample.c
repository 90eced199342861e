/* Plain sampling: a token for each row. */
#include "sample.h"
#include "check/check.h"
#include "cli/write.h"
#include "commands/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Threads help only if a row takes longer to sample than to hand to a thread. Results wait in
 * memory for earlier rows, so they must be small. */
#define MIN_THREADED_VOCAB 16384
#define MAX_THREADED_PROBS 1024

struct thread_state {
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
    struct candidate *head;
};

struct run {
    struct session session;
    int format;
    int64_t limit; /* -n; negative for none */
    int64_t n_probs;
    struct thread_state *threads; /* each is filled when its thread first needs it */
    unsigned thread_count;
    struct output output;
    struct logits_output logits; /* uses one thread */
    struct runner runner;
    struct follow follow;
    struct recording recording;
    struct version_search search;    /* for an answer that could not be read ahead */
    const struct row_buffer *buffer; /* the current row, for the recording, which uses one thread */
    bool chose_to_stop;
    uint64_t printed, bad_rows;
    struct {
        uint64_t rows, first;
        double most_missing;
    } uncertain;
    uint64_t near_ties, first_near_tie;
};

#define OUTPUT_FORMATS "ids|text|tsv|jsonl|logits"

static bool read_flags(struct run *run, const struct flags *flags, struct error *error) {
    if (!flags_choice(flags, "format", OUTPUT_FORMATS, &run->format, error) ||
        !flags_integer(flags, "n-predict", -2, INT64_MAX, &run->limit, error) ||
        !flags_integer(flags, "n-probs", 0, MAX_VOCAB_SIZE, &run->n_probs, error))
        return false;
    if (run->n_probs > 0 && run->format != OUTPUT_JSONL)
        return fail(error, "--n-probs needs --format jsonl");
    if (flags_get(flags, "exec") && (flags_get(flags, "rows") || flags_get(flags, "recorded")))
        return fail(error, "--exec sends every sampled token to the runner, so it cannot take "
                           "--rows or --recorded; use -n to limit the run");
    const char *steering = flags_get(flags, "follow") ? "follow" : "send-prompt";
    if (flags_get(flags, steering) && !flags_get(flags, "exec"))
        return fail(error, "--%s is for a runner, so it needs --exec", steering);
    if (flags_get(flags, "send-prompt") && flags_get(flags, "prompt-ids"))
        return fail(error, "--send-prompt and --prompt-ids both give the prompt; leave one out");
    return run->format != OUTPUT_LOGITS || !isatty(STDOUT_FILENO) ||
           fail(error, "--format logits is binary; send it to a file or a pipe");
}

static bool start_thread(const struct run *run, struct thread_state *state, struct error *error) {
    if (state->sampler)
        return true;
    if (!state->head && !(state->head = calloc((size_t)run->n_probs + 1, sizeof *state->head)))
        return fail_memory(error);
    const struct context *context = &run->session.context;
    if (!state->workspace &&
        !(state->workspace = workspace_new(context->vocab_size, context->kernel, error)))
        return false;
    return (state->sampler = session_sampler(&run->session, error));
}

static bool list_top(const struct run *run, struct thread_state *state, const struct row *row,
                     struct sampled_row *result) {
    struct sample_sampler *sampler = state->sampler;
    struct ranking *ranking =
        sampler_kept(sampler, state->workspace, row, sampler->step_count, &result->problem);
    if (!ranking)
        return false;
    bool known = state->workspace->certainty.level == KEPT_SET_KNOWN;
    result->top_count = ranking_head(ranking, (uint32_t)run->n_probs, state->head);
    for (uint32_t i = 0; i < result->top_count; i++) {
        result->top[i].token = state->head[i].token;
        result->top[i].p = known ? ranking_p(ranking, state->head[i].token) : NAN;
    }
    ranking = sampler_kept(sampler, state->workspace, row, 0, &result->problem);
    double share = listed_share(row);
    for (uint32_t i = 0; ranking && i < result->top_count; i++)
        result->top[i].raw_p = share * ranking_p(ranking, result->top[i].token);
    return ranking;
}

/* A full row goes through the public interface, as any other program's does. */
static bool next_token(const struct thread_state *state, const struct row *row, bool detailed,
                       struct choice *choice, struct error *error) {
    sample_row full = SAMPLE_ROW_INIT;
    sample_detail detail = SAMPLE_DETAIL_INIT;
    sample_error cause;
    full.logits = row->logits;
    full.count = row->size;
    full.dtype = (int)row->dtype;
    full.chosen = row->recorded == NO_TOKEN ? NULL : &row->recorded;
    bool drawn = sample_seek(state->sampler, row->number, &cause) == SAMPLE_OK &&
                 sample_draw(state->sampler, state->workspace, &full, &choice->token,
                             detailed ? &detail : NULL, &cause) == SAMPLE_OK;
    *choice = (struct choice){choice->token, (uint32_t)detail.kept, detail.p,
                              state->sampler->last.certain, state->sampler->last.near_tie};
    bool accepted = (drawn || full.chosen) &&
                    sample_accept(state->sampler, full.chosen ? *full.chosen : choice->token,
                                  &cause) == SAMPLE_OK;
    return (drawn && accepted) || fail(error, "%s", cause.message);
}

/* Gives --format logits its row, and returns the probability of the token that is followed. */
static double read_kept(struct run *run, const struct thread_state *state, const struct row *row,
                        struct sampled_row *result) {
    struct sample_sampler *sampler = state->sampler;
    struct error reported_by_draw;
    struct ranking *kept =
        sampler_kept(sampler, state->workspace, row, sampler->step_count, &reported_by_draw);
    result->kept_is_unknown = state->workspace->certainty.level != KEPT_SET_KNOWN;
    if (run->format == OUTPUT_LOGITS)
        logits_output_fill(&run->logits, kept);
    return kept && run->follow.tokens.count ? ranking_p(kept, row->recorded) : NAN;
}

static bool work_on_row(void *context, unsigned thread, const struct row_buffer *buffer,
                        void *place, struct error *error) {
    struct run *run = context;
    struct thread_state *state = &run->threads[thread];
    struct sampled_row *result = place;
    if (!start_thread(run, state, error))
        return false;
    struct row row = buffer->row;
    bool follows = run->follow.tokens.count;
    if (run->session.runner)
        row.recorded = follows ? run->follow.tokens.at[run->printed] : NO_TOKEN;
    row.number += run->follow.first_row;
    if (run->recording.writer)
        run->buffer = buffer;
    version_search_row(&run->search, &row);
    result->number = row.number;
    result->missing_mass = missing_if_known(&row, buffer->missing_mass);
    if (run->n_probs == 0 || !list_top(run, state, &row, result))
        result->top_count = 0;
    bool detailed = run->format == OUTPUT_TSV || run->format == OUTPUT_JSONL;
    bool partial = row.list || run->session.header->partial;
    result->kept_is_unknown = false;
    double p = run->format == OUTPUT_LOGITS || (detailed && (follows || partial))
                   ? read_kept(run, state, &row, result)
                   : NAN;
    result->choice.token = NO_TOKEN;
    bool ok = partial ? sampler_next(state->sampler, state->workspace, &row, detailed,
                                     &result->choice, &result->problem)
                      : next_token(state, &row, detailed, &result->choice, &result->problem);
    if (!ok || result->choice.token == NO_TOKEN) {
        result->choice = (struct choice){.token = NO_TOKEN, .certain = !ok};
        session_blame(buffer, &result->problem);
    } else if (follows) {
        result->choice.token = row.recorded;
        result->choice.p = p;
        result->choice.near_tie = false;
        result->choice.certain = !result->kept_is_unknown;
    }
    if (!result->choice.certain)
        result->choice.p = NAN;
    if (run->format != OUTPUT_LOGITS || !result->kept_is_unknown)
        return true;
    error_set(error, "--format logits: the rows list too few tokens to tell what the chain keeps; "
                     "a stage such as --top-k must remove all the unlisted tokens");
    return session_blame(buffer, error);
}

static bool is_last_token(const struct run *run, int32_t token) {
    const struct ids *stop = &run->session.header->stop;
    for (size_t i = 0; run->session.runner && !run->follow.tokens.count && i < stop->count; i++)
        if (stop->at[i] == token)
            return true;
    return id_set_has(&run->session.config.settings.stop, token) ||
           (int64_t)run->printed == run->limit || run->printed == run->follow.tokens.count ||
           run->output.text.end.stopped;
}

static bool check_stdout(const struct run *run, struct error *error) {
    if (run->session.write_errno)
        errno = run->session.write_errno;
    return stdout_ok(error);
}

/* The row is recorded before its token is printed, so that no kill can leave a token without its
 * row; a bad row is recorded too, since it is the evidence. */
static enum pipeline_step commit_row(void *context, const void *place, struct error *error) {
    struct run *run = context;
    const struct sampled_row *result = place;
    bool follows = run->follow.tokens.count;
    int32_t token = follows ? run->follow.tokens.at[run->printed] : result->choice.token;
    if (run->recording.writer && !recording_add(&run->recording, run->buffer, token, error))
        return PIPELINE_FAILED;
    if (result->choice.token == NO_TOKEN) {
        if (!run->session.keep_going || (run->session.runner && !follows)) {
            *error = result->problem;
            return PIPELINE_FAILED;
        }
        run->bad_rows++;
        report("%s", result->problem.text);
    }
    if (!output_row(&run->output, result, error))
        return PIPELINE_FAILED;
    if (run->format == OUTPUT_LOGITS)
        fwrite(run->logits.logits, sizeof(float), run->logits.size, stdout);
    run->printed++;
    if (!result->choice.certain) {
        run->uncertain.first = run->uncertain.rows++ ? run->uncertain.first : result->number;
        run->uncertain.most_missing = fmax(run->uncertain.most_missing, result->missing_mass);
    }
    if (result->choice.near_tie && run->near_ties++ == 0)
        run->first_near_tie = result->number;
    if (run->session.runner)
        fflush(stdout);
    if (!check_stdout(run, error))
        return PIPELINE_FAILED;
    if ((run->chose_to_stop = is_last_token(run, token)))
        return PIPELINE_DONE;
    return !run->session.runner || child_send(run->session.runner, token, error) ? PIPELINE_MORE
                                                                                 : PIPELINE_FAILED;
}

static bool prepare_runner(struct run *run, const struct flags *flags, struct error *error) {
    const char *text = flags_get(flags, "send-prompt");
    bool needs_vocab =
        run->format == OUTPUT_TEXT || flags_get(flags, "stop") || flags_get(flags, "hide-special");
    if (needs_vocab)
        runner_load_vocab(&run->session);
    return runner_open(&run->runner, &run->session, error) &&
           (!text || runner_set_text(&run->runner, text, error)) &&
           (!run->follow.tokens.count || follow_start(&run->follow, &run->runner, error)) &&
           (run->runner.state != RUNNER_WAITING || fail(error, NO_PROMPT_TO_GIVE));
}

static bool prepare(struct run *run, const struct flags *flags, struct error *error) {
    struct session *session = &run->session;
    uint32_t vocab_size = session->header->vocab_size;
    if (session->runner && !prepare_runner(run, flags, error))
        return false;
    if (run->format == OUTPUT_TEXT && !session->vocab)
        return fail(error, "--format text needs --vocab");
    run->n_probs = run->n_probs < vocab_size ? run->n_probs : vocab_size;
    if (!(run->threads = calloc(session->threads, sizeof *run->threads)))
        return fail_memory(error);
    run->thread_count = session->threads;
    const char *record_path = flags_get(flags, "record");
    return start_thread(run, run->threads, error) &&
           (!session_lacks_version(session, flags) ||
            session_search_versions(session, &run->search, error)) &&
           (!record_path || recording_start(&run->recording, session, run->threads[0].sampler,
                                            &run->follow, record_path, error));
}

/* For a compressed file, the input uses the threads to decompress, which gains more. */
static unsigned sampling_threads(const struct run *run) {
    const struct session *session = &run->session;
    bool shareable = !run->threads[0].sampler->chain->sequential && !run->recording.writer &&
                     run->search.count == 0 && input_is_files(session->input);
    bool worthwhile = !session->header->compressed && !session->header->partial &&
                      session->header->vocab_size >= MIN_THREADED_VOCAB &&
                      run->n_probs <= MAX_THREADED_PROBS;
    return shareable && worthwhile ? session->threads : 1;
}

static void warn_of_uncertain_rows(const struct run *run) {
    double missing = run->uncertain.most_missing;
    session_warn(
        &run->session,
        "%" PRIu64 " of %s %s uncertain, the first being row %" PRIu64
        ": only the top tokens are listed%s, so full rows might give different results",
        run->uncertain.rows, counted(run->printed, "row").text,
        run->uncertain.rows == 1 ? "is" : "are", run->uncertain.first,
        missing > 0 ? phrase_of(" (up to %.3g%% of the mass is missing)", 100 * missing).text : "");
}

static bool sample_rows(struct run *run, struct error *error) {
    struct session *session = &run->session;
    struct pipeline pipeline = {
        .session = session,
        .context = run,
        .result_size =
            sizeof(struct sampled_row) + (size_t)run->n_probs * sizeof(struct leading_token),
        .threads = run->format == OUTPUT_LOGITS ? 1 : sampling_threads(run),
        .work = work_on_row,
        .commit = commit_row,
    };
    uint64_t first_row =
        run->follow.first_row +
        (session->first_row > session->next_row ? session->first_row : session->next_row);
    bool ok = output_begin(&run->output, session, run->format, run->n_probs > 0, error) &&
              (run->format != OUTPUT_LOGITS ||
               logits_output_start(&run->logits, session, first_row, error)) &&
              (run->limit == 0 ||
               (session_seek_versions(session, run->threads[0].sampler, &run->search, error) &&
                pipeline_run(&pipeline, error)));
    if (ok && run->follow.tokens.count && run->limit != 0 && !run->chose_to_stop)
        ok = fail(error, "--follow: the runner ended after %" PRIu64 " of the %zu rows",
                  run->printed, run->follow.tokens.count);
    output_end(&run->output);
    fflush(stdout);
    ok = ok && check_stdout(run, error);
    if (run->uncertain.rows)
        warn_of_uncertain_rows(run);
    if (run->near_ties)
        session_warn(session,
                     "%" PRIu64 " of %s %s near a tie, the first being row %" PRIu64
                     ": on a GPU the engine may choose a different token there",
                     run->near_ties, counted(run->printed, "row").text,
                     run->near_ties == 1 ? "is" : "are", run->first_near_tie);
    const struct tried_version *found = version_search_result(&run->search);
    return ok && (!found ||
                  fail(error,
                       "--replay: these are not the server's tokens, because it ran "
                       "another version of the engine; add --as %s, or read the answer from a file",
                       found->settings.engine->name));
}

/* Reports every failure, each as it comes, so that the timings can be last. */
static bool finish_run(struct run *run, bool ok, struct error *error) {
    struct session *session = &run->session;
    timings_stop(&session->timings);
    if (!ok && !interrupt_signal)
        report("%s", error->text);
    if (!runner_close(&run->runner, error)) {
        report("%s", error->text);
        ok = false;
    }
    session->runner_ended |= flags_get(&session->flags, "exec") != NULL;
    if (!recording_finish(&run->recording, ok, error)) {
        report("%s", error->text);
        ok = false;
    }
    *error->text = 0;
    return ok && run->bad_rows == 0;
}

static enum status run_with(const struct flags *flags, const struct arguments *arguments,
                            struct error *error) {
    struct run run = {.format = flags_get(flags, "vocab") ? OUTPUT_TEXT : OUTPUT_IDS, .limit = -1};
    if (flags_get(flags, "exec"))
        run.runner.session = &run.session; /* so that it is stopped even if its header is bad */
    const char *prompt = flags_get(flags, "send-prompt");
    bool started = read_flags(&run, flags, error) && recording_check_flags(flags, error) &&
                   follow_read(&run.follow, flags, error) &&
                   (!prompt || runner_expect_text(prompt, error)) &&
                   session_open(&run.session, flags, arguments->files.at, arguments->files.count,
                                true, error) &&
                   prepare(&run, flags, error);
    bool ok = finish_run(&run, started && sample_rows(&run, error), error);
    for (unsigned i = 0; i < run.thread_count; i++) {
        const struct sample_workspace *workspace = run.threads[i].workspace;
        timings_add_fallbacks(&run.session.timings, workspace ? workspace->fallbacks : 0);
    }
    if (started || interrupt_signal)
        timings_print(&run.session.timings);
    for (unsigned i = 0; i < run.thread_count; i++) {
        sampler_free(run.threads[i].sampler);
        workspace_free(run.threads[i].workspace);
        free(run.threads[i].head);
    }
    free(run.threads);
    free(run.logits.logits);
    follow_free(&run.follow);
    version_search_close(&run.search);
    session_close(&run.session);
    return ok ? STATUS_OK : STATUS_ERROR;
}

static enum status run_sample(const struct arguments *arguments, struct error *error) {
    if (flags_get(&arguments->flags, "completions"))
        return help_completions(arguments, error) ? STATUS_OK : STATUS_ERROR;
    const struct engine *version = version_of_answer(arguments);
    struct flags flags = {0};
    bool ok = flags_extend(&flags, &arguments->flags, error) &&
              (!version || flags_add(&flags, "as", version->name, error));
    enum status status = ok ? run_with(&flags, arguments, error) : STATUS_ERROR;
    flags_free(&flags);
    return status;
}

static const struct option_info options[] = {
    {"format", 0, OUTPUT_FORMATS,
     "what to print for each row (default: ids, or text with --vocab)"},
    {"n-probs", 0, "N", "with --format jsonl, also list the first N kept tokens"},
    {"n-predict", 'n', "N", "stop after N tokens"},
    TEXT_RULE_OPTIONS,
    {"exec", 0, "COMMAND", "start a model runner, read its rows and send it each token"},
    {"send-prompt", 0, "TEXT", "give the runner this prompt in place of its own"},
    {"follow", 0, "FILE", "send the runner the tokens in this dump or list, not sampled ones"},
    {"record", 0, "FILE", "save the rows, tokens, prompt and flags as a dump"},
    {"top", 0, "N|auto", "record only each row's top N tokens (auto: those the chain needs)"},
    {"keep-context", 0, NULL, "with --rows, record the whole prompt and all earlier tokens"},
    {"note", 0, "TEXT", "record a note, which the info command shows"},
    {"completions", 0, "bash|zsh|fish", "print a shell's completion script"},
    {0},
};

const struct command command_sample = {
    .name = "",
    .usage = "[OPTION]... [FILE]...",
    .summary = "sample a token from each row of logits",
    .sets = OPTIONS_INPUT | OPTIONS_CHAIN | OPTIONS_VOCAB | OPTIONS_THREADS | OPTIONS_TIMINGS |
            OPTIONS_KEEP_GOING,
    .options = options,
    .run = run_sample,
};
