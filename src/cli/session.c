#include "cli/session.h"

#include "base/clock.h"
#include "base/number.h"
#include "cli/report.h"
#include "format/id_list.h"
#include "format/vocab.h"
#include "io/child.h"
#include "io/interrupt.h"
#include "kernel/kernel.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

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
