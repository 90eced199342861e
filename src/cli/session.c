#include "cli/print.h"
#include "cli/runner.h"
#include "input/source.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* Starts the clock, and reads --timings and --quiet. */
static bool timings_start(struct timings *timings, const struct flags *flags, struct error *error) {
    *timings = (struct timings){.start = clock_ns()};
    int style = flags_get(flags, "quiet") ? TIMINGS_NONE : TIMINGS_LLAMA;
    bool ok = flags_choice(flags, "timings", "llama|json|none", &style, error);
    timings->style = style;
    return ok;
}

void timings_add_row(struct timings *timings, uint64_t read, uint64_t sample) {
    *(timings->rows++ ? &timings->eval : &timings->prompt_eval) += read;
    timings->sample += sample;
}

void timings_add_fallbacks(struct timings *timings, uint64_t rows) {
    timings->counts_fallbacks = true;
    timings->fallbacks += rows;
}

void timings_stop(struct timings *timings) {
    timings->total = clock_ns() - timings->start;
}

static double ms(uint64_t nanoseconds) {
    return (double)nanoseconds / 1e6;
}

static void print_rate(const char *name, uint64_t time, uint64_t count, const char *unit) {
    fprintf(stderr,
            "llama_print_timings: %11s time = %10.2f ms / %5" PRIu64
            " %-6s (%8.2f ms per token, %8.2f tokens per second)\n",
            name, ms(time), count, unit, count ? ms(time) / (double)count : 0,
            time ? 1e3 * (double)count / ms(time) : 0);
}

void timings_print(const struct timings *timings) {
    uint64_t total = timings->total ? timings->total : clock_ns() - timings->start;
    uint64_t prompt = timings->prompt_tokens ? timings->prompt_tokens : 1;
    uint64_t runs = timings->rows ? timings->rows - 1 : 0;
    if (timings->style == TIMINGS_JSON) {
        struct json_writer json = json_begin(stderr, NULL);
        json_decimals(&json, "load_ms", ms(timings->load), 6);
        json_decimals(&json, "sample_ms", ms(timings->sample), 6);
        json_uint(&json, "sample_runs", timings->rows);
        json_decimals(&json, "prompt_eval_ms", ms(timings->prompt_eval), 6);
        json_uint(&json, "prompt_tokens", prompt);
        json_decimals(&json, "eval_ms", ms(timings->eval), 6);
        json_uint(&json, "eval_runs", runs);
        json_decimals(&json, "total_ms", ms(total), 6);
        json_uint(&json, "total_tokens", prompt + runs);
        if (timings->counts_fallbacks)
            json_uint(&json, "fallback_rows", timings->fallbacks);
        json_end(&json);
    }
    if (timings->style != TIMINGS_LLAMA)
        return;
    fprintf(stderr, "llama_print_timings:        load time = %10.2f ms\n", ms(timings->load));
    print_rate("sample", timings->sample, timings->rows, "runs");
    print_rate("prompt eval", timings->prompt_eval, prompt, "tokens");
    print_rate("eval", timings->eval, runs, "runs");
    fprintf(stderr, "llama_print_timings:       total time = %10.2f ms / %5" PRIu64 " tokens\n",
            ms(total), prompt + runs);
}

/* What a session's input tells a chain before the first row, and what it lacks. */

static bool choose_vocab(struct session *session, struct error *error) {
    const struct header *header = session->header;
    if (session->own_vocab && header->invented_ids)
        return fail(error, "--vocab: the server gave no ids, so no vocabulary fits these rows; "
                           "they bring their own texts, for --format text");
    if (!session->own_vocab && !header->vocab && header->model &&
        access(header->model, F_OK) == 0 &&
        !(session->own_vocab = vocab_load_named(header->model, header->vocab_size)))
        session_note(session, "no token texts from the dump's model: that file is not surely its "
                              "vocabulary; give --vocab");
    session->vocab = session->own_vocab ? session->own_vocab : header->vocab;
    return true;
}

/* Partial rows need no signs: a result that depends on them is marked as uncertain. */
static unsigned find_lacks(const struct session *session) {
    const struct header *header = session->header;
    bool has_signs =
        !header->log_probs || header->partial || session->input_options.values == VALUES_LOGITS;
    bool has_prompt = flags_get(&session->flags, "prompt-ids") ||
                      (session->runner && (header->takes_prompt || header->takes_text));
    bool has_state =
        !header->has_state || !header->first_row || flags_get(&session->flags, "fresh-state");
    return (has_signs ? 0 : LACKS_SIGNS) | (session->vocab ? 0 : LACKS_TEXTS) |
           (has_prompt ? 0 : LACKS_PROMPT) | (has_state ? 0 : LACKS_STATE);
}

/* The step of session_open that fills `vocab` and the contexts. */
static bool session_make_context(struct session *session, struct error *error) {
    const struct header *header = session->header;
    const struct ids *prompt =
        flags_get(&session->flags, "prompt-ids") ? &session->prompt : &header->prompt;
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->at[i] >= (int32_t)header->vocab_size)
            return fail(error, "%s: there is no token %d in a row of %u",
                        prompt == &header->prompt ? "the input's prompt" : "--prompt-ids",
                        prompt->at[i], header->vocab_size);
    if (!choose_vocab(session, error))
        return false;
    struct context *context = &session->context;
    context->vocab_size = header->vocab_size;
    context->prompt = prompt;
    context->stop = &header->stop;
    context->pieces = session->vocab ? vocab_pieces(session->vocab) : NULL;
    context->omitted = prompt == &header->prompt ? header->omitted : 0;
    /* --prompt-ids of the right length gives back the history that a cut left out. */
    if (context->omitted + prompt->count == header->omitted + header->prompt.count)
        context->generated = header->state.generated;
    context->lacks = find_lacks(session);
    session->timings.prompt_tokens = prompt->count;

    /* The recorded chain ran on just this input, but it may have had --vocab. */
    struct error unreported;
    session->has_recorded =
        header->args && session_recorded_chain(session, &session->recorded, &unreported);
    session->resumed = *context;
    session->resumed.lacks &= LACKS_TEXTS;
    if (header->has_state && !flags_get(&session->flags, "fresh-state"))
        session->resumed.state = &header->state;
    return true;
}

static bool is_same_chain(const struct settings *a, const struct settings *b) {
    enum stage a_steps[STAGE_COUNT], b_steps[STAGE_COUNT];
    size_t count = settings_steps(a, a_steps);
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (a->value[param] != b->value[param])
            return false;
    /* Without --min-tokens, --stop-token only ends the run. */
    struct settings lists = *a;
    if (!settings_stage_on(a, STAGE_MIN_TOKENS))
        lists.stop = b->stop;
    return a->engine == b->engine && count == settings_steps(b, b_steps) &&
           memcmp(a_steps, b_steps, count * sizeof *a_steps) == 0 &&
           settings_compare_lists(&lists, b) == 0;
}

const struct context *session_context(const struct session *session,
                                      const struct settings *settings) {
    return session->has_recorded && is_same_chain(settings, &session->recorded.settings)
               ? &session->resumed
               : &session->context;
}

void session_allow_lacks(struct session *session) {
    const struct settings *settings = &session->config.settings;
    struct error lack;
    if (!context_suffices(session_context(session, settings), settings, &lack))
        session_warn(session, "%s", lack.text);
    session->context.lacks = session->resumed.lacks = 0;
}

#define MAX_THREADS 1024

PRINTF_LIKE(2, 0)
static void report_as(const char *kind, const char *format, va_list arguments) {
    struct error message;
    vsnprintf(message.text, sizeof message.text, format, arguments);
    report("%s: %s", kind, message.text);
}

void session_warn(const struct session *session, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!session->silent)
        report_as("warning", format, arguments);
    va_end(arguments);
}

void session_note(const struct session *session, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!session->quiet)
        report_as("note", format, arguments);
    va_end(arguments);
}

static void pass_on_warning(void *session, const char *text) {
    session_warn(session, "%s", text);
}

static void pass_on_note(void *session, const char *text) {
    session_note(session, "%s", text);
}

static void flush_tokens(void *session) {
    if (fflush(stdout) != 0)
        ((struct session *)session)->write_errno = errno;
}

bool parse_rows(const char *text, uint64_t *first, uint64_t *end, struct error *error) {
    size_t length = strcspn(text, ":");
    const char *right = text[length] ? text + length + 1 : NULL;
    char *left = strndup(text, length);
    if (!left)
        return fail_memory(error);
    bool ok = ((!length && right) || parse_unsigned(left, 0, INT64_MAX, first, error)) &&
              (!right || !*right || parse_unsigned(right, 0, INT64_MAX, end, error));
    free(left);
    if (!ok)
        return fail(error, "--rows: '%s' is not A, A:B, A: or :B, with whole numbers from 0", text);
    if (!right)
        *end = *first + 1;
    return *first < *end || fail(error, "--rows: %s holds no row; A:B runs from A to B-1", text);
}

static int64_t core_count(void) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

bool read_input_flags(const struct flags *flags, struct input_options *options,
                      struct error *error) {
    int64_t vocab_size = 0;
    int dtype = -1, batch_axis = -1, values = -1;
    options->batch = -1;
    if (!flags_integer(flags, "vocab-size", 1, MAX_VOCAB_SIZE, &vocab_size, error) ||
        !flags_integer(flags, "skip-bytes", 0, INT64_MAX, &options->skip_bytes, error) ||
        !flags_choice(flags, "dtype", "f32|f16|bf16", &dtype, error) ||
        !flags_choice(flags, "values", "logits|logprobs|probs", &values, error) ||
        !flags_integer(flags, "batch", 0, INT32_MAX, &options->batch, error) ||
        !flags_choice(flags, "batch-axis", "0|1", &batch_axis, error))
        return false;
    options->vocab_size = (uint32_t)vocab_size;
    options->has_dtype = dtype >= 0;
    options->dtype = dtype >= 0 ? (enum dtype)dtype : DTYPE_F32;
    options->values = (enum values)(values + 1);
    options->has_batch_axis = batch_axis >= 0;
    options->batch_axis = batch_axis > 0;
    options->tensor = flags_get(flags, "tensor");
    options->ids = flags_get(flags, "ids");
    return true;
}

static bool read_flags(struct session *session, const struct flags *flags,
                       struct input_options *options, struct error *error) {
    int64_t threads = core_count();
    const char *rows = flags_get(flags, "rows"), *prompt = flags_get(flags, "prompt-ids");
    const char *kernel = session->context.kernel = flags_get(flags, "kernel");
    if (!read_input_flags(flags, options, error) ||
        !flags_integer(flags, "threads", 1, MAX_THREADS, &threads, error) ||
        (rows && !parse_rows(rows, &session->first_row, &session->end_row, error)) ||
        (kernel && strcasecmp(kernel, "reference") != 0 && !kernel_named(kernel, error)))
        return false;
    if (prompt && !ids_read(&session->prompt, prompt, error))
        return fail_in(error, "--prompt-ids");
    options->replay = flags_get(flags, "replay");
    options->recorded = flags_get(flags, "recorded");
    options->runner = flags_get(flags, "exec");
    options->threads = session->threads = (unsigned)threads;
    return true;
}

/* If the runner's output is bad, `runner_ended` makes us report its exit status too. */
static bool open_input(struct session *session, struct input_options *options,
                       struct error *error) {
    if (options->runner) {
        if (!*options->runner)
            return fail(error, "--exec: the command is empty");
        if (options->file_count)
            return fail(error, "--exec reads rows from its runner, so %s cannot be read too",
                        options->files[0]);
        if (!(session->runner = child_start(options->runner, error)))
            return false;
        options->runner_fd = child_output(session->runner);
    }
    session->input_options = *options;
    session->input = input_open(options, error);
    session->runner_ended = !session->input && !interrupt_signal;
    if (!session->input)
        return false;
    session->header = input_header(session->input);
    session->next_row = session->header->first_row;
    session->timings.load = clock_ns() - session->timings.start;
    return true;
}

bool session_open(struct session *session, const struct flags *flags, char *const *files,
                  size_t file_count, bool announce, struct error *error) {
    *session = (struct session){.end_row = UINT64_MAX,
                                .quiet = flags_get(flags, "quiet"),
                                .silent = flags_get(flags, "silent"),
                                .keep_going = flags_get(flags, "keep-going")};
    struct input_options options = {
        .files = files,
        .file_count = file_count,
        .hooks = {session, flush_tokens, pass_on_warning, pass_on_note}};
    /* Unless the chain depends on the header, refuse a wrong flag before waiting for input. */
    bool header_first = flags_get(flags, "replay") || flags_get(flags, "ignore-eos");
    const char *vocab = flags_get(flags, "vocab");
    if (!timings_start(&session->timings, flags, error) ||
        !flags_extend(&session->given, flags, error) ||
        !read_flags(session, &session->given, &options, error) ||
        (!header_first && !session_make_chain(session, flags, announce, error)) ||
        (vocab && !(session->own_vocab = vocab_load(vocab, error))) ||
        !open_input(session, &options, error) ||
        !(header_first ? session_make_chain(session, flags, announce, error)
                       : config_ban_stop_ids(&session->config, &session->header->stop, error)) ||
        !session_make_context(session, error))
        return false;
    session_warn_of_chain(session, &session->config.settings);
    return true;
}

void session_close(struct session *session) {
    struct error unreported;
    if (session->input)
        input_close(session->input);
    if (session->runner)
        child_stop(session->runner, false, &unreported);
    if (session->own_vocab)
        vocab_free(session->own_vocab);
    workspace_free(session->workspace);
    config_free(&session->config);
    config_free(&session->recorded);
    flags_free(&session->flags);
    flags_free(&session->given);
    ids_free(&session->prompt);
}

struct sample_workspace *session_workspace(struct session *session, struct error *error) {
    if (!session->workspace)
        session->workspace =
            workspace_new(session->context.vocab_size, session->context.kernel, error);
    return session->workspace;
}

struct sample_sampler *session_sampler(const struct session *session, struct error *error) {
    return sampler_new(&session->config.settings,
                       session_context(session, &session->config.settings), error);
}

/* Reads the rows of a session that --rows asks for. */

bool session_blame(const struct row_buffer *buffer, struct error *error) {
    return row_buffer_intact(buffer, error) &&
           fail_in(error, "%s: row %" PRIu64, buffer->file, buffer->row.number);
}

static enum input_status read_row(struct session *session, struct row_buffer *buffer, bool mapped,
                                  struct error *error) {
    if (interrupt_signal) {
        error_set(error, "interrupted");
        return INPUT_ERROR;
    }
    enum input_status status =
        (mapped ? input_next_mapped : input_next)(session->input, buffer, error);
    session->runner_ended = status != INPUT_ROW && !interrupt_signal;
    if (session->runner)
        status = runner_check_answer(session, status,
                                     session->next_row - session->header->first_row, error);
    if (status == INPUT_ROW)
        session->next_row = buffer->row.number + 1;
    return status;
}

static bool feed(const struct session *session, struct sample_sampler *const *samplers,
                 size_t count, const struct row_buffer *buffer, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        struct choice choice;
        if (samplers[i]->chain->sequential &&
            !sampler_next(samplers[i], session->workspace, &buffer->row, false, &choice, error) &&
            !session->keep_going)
            return session_blame(buffer, error);
    }
    return row_buffer_intact(buffer, error);
}

bool session_seek(struct session *session, struct sample_sampler *const *samplers, size_t count,
                  struct error *error) {
    bool sequential = false;
    for (size_t i = 0; i < count; i++)
        sequential |= samplers[i]->chain->sequential;
    if (session->next_row >= session->first_row)
        return true;
    if (!sequential) {
        session->next_row = session->first_row;
        return input_skip_to(session->input, session->first_row, error);
    }
    if (!session_workspace(session, error))
        return false;
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ROW;
    while (session->next_row < session->first_row &&
           (status = read_row(session, &buffer, true, error)) == INPUT_ROW) {
        if (!feed(session, samplers, count, &buffer, error)) {
            status = INPUT_ERROR;
            break;
        }
    }
    row_buffer_free(&buffer);
    return status != INPUT_ERROR;
}

static enum input_status next_row(struct session *session, struct row_buffer *buffer, bool mapped,
                                  struct error *error) {
    const struct header *header = session->header;
    const char *rows = flags_get(&session->flags, "rows");
    bool none_yet =
        session->next_row <= session->first_row || session->next_row == header->first_row;
    enum input_status status =
        session->next_row < session->end_row ? read_row(session, buffer, mapped, error) : INPUT_END;
    if (status != INPUT_END || !none_yet || !rows)
        return status;
    if (header->rows > 0)
        error_set(error, "--rows %s: the input has rows %" PRIu64 " to %" PRIu64, rows,
                  header->first_row, header->first_row + (uint64_t)header->rows - 1);
    else if (session->end_row <= header->first_row)
        error_set(error, "--rows %s: the input has no such row; its first is row %" PRIu64, rows,
                  header->first_row);
    else
        error_set(error, "--rows %s: the input has no such row; it ends before row %" PRIu64, rows,
                  input_position(session->input));
    return INPUT_ERROR;
}

enum input_status session_next(struct session *session, struct row_buffer *buffer,
                               struct error *error) {
    return next_row(session, buffer, false, error);
}

enum input_status session_next_mapped(struct session *session, struct row_buffer *buffer,
                                      struct error *error) {
    return next_row(session, buffer, true, error);
}
