/* How a command ends, and what it says on stderr. */
#include "cli/cli.h"
#include "cli/print.h"
#include "input/source.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

_Thread_local struct error failure;
struct timings timings;

PRINTF_LIKE(2, 0) static void report_as(const char *kind, const char *format, va_list arguments) {
    char text[2 * sizeof(struct error)];
    vsnprintf(text, sizeof text, format, arguments);
    stdout_flush();
    flockfile(stderr);
    fprintf(stderr, "sample: %s", kind);
    struct text_stream stream = {.out = stderr, .terminal = true};
    /* A newline in a file's name must not start what looks like another message. */
    for (const char *at = text; *at; at++)
        text_stream_write(&stream, *at == '\n' ? (struct piece){"\\n", 2} : (struct piece){at, 1});
    text_stream_end(&stream);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report_as("", format, arguments);
    va_end(arguments);
}

void report_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report_as("warning: ", format, arguments);
    va_end(arguments);
}

void report_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!options.quiet)
        report_as("note: ", format, arguments);
    va_end(arguments);
}

static _Atomic int flush_errno;

void stdout_flush(void) {
    if (fflush(stdout) != 0)
        flush_errno = errno;
}

bool stdout_ok(struct error *error) {
    return !ferror(stdout) || fail(error, "cannot write to standard output: %s",
                                   strerror(flush_errno ? flush_errno : errno));
}

static struct {
    struct end_step {
        void (*run)(void *context, bool ok);
        void *context;
    } * at;
    size_t count, capacity;
} end_steps;

void at_end(void (*step)(void *context, bool ok), void *context) {
    *array_add(&end_steps) = (struct end_step){step, context};
}

/* A step that dies comes back here, and goes on with the next one. If several threads run out of
 * memory, the first ends the process while the others wait. */
void finish(enum status status) {
    static pthread_mutex_t ending = PTHREAD_MUTEX_INITIALIZER;
    static _Thread_local bool is_ending;
    if (!is_ending)
        pthread_mutex_lock(&ending);
    is_ending = true;
    stdout_flush();
    if (status < STATUS_ERROR && !stdout_ok(&failure)) {
        status = STATUS_ERROR;
        if (!interrupt_signal)
            report("%s", failure.text);
    }
    while (end_steps.count) {
        struct end_step step = end_steps.at[--end_steps.count];
        step.run(step.context, status < STATUS_ERROR && !interrupt_signal);
    }
    if (interrupt_signal)
        raise(interrupt_signal);
    exit((int)status);
}

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!interrupt_signal)
        report_as("", format, arguments);
    va_end(arguments);
    finish(STATUS_ERROR);
}

void die_in(const char *format, ...) {
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.text, sizeof context.text, format, arguments);
    va_end(arguments);
    die("%s: %s", context.text, failure.text);
}

void *xcalloc(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    must(memory || fail_memory(&failure));
    return memory;
}

char *xprintf(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    must(length >= 0 || fail_memory(&failure));
    return text;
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

static void print_timings(void *unused, bool ok) {
    (void)unused, (void)ok;
    uint64_t total = timings.total ? timings.total : clock_ns() - timings.start;
    uint64_t prompt = timings.prompt_tokens ? timings.prompt_tokens : 1;
    uint64_t runs = timings.rows ? timings.rows - 1 : 0;
    if (timings.style == TIMINGS_NONE || !(timings.started || interrupt_signal))
        return;
    if (timings.style == TIMINGS_JSON) {
        struct json_writer json = json_begin(stderr, NULL);
        json_decimals(&json, "load_ms", ms(timings.load), 6);
        json_decimals(&json, "sample_ms", ms(timings.sample), 6);
        json_uint(&json, "sample_runs", timings.rows);
        json_decimals(&json, "prompt_eval_ms", ms(timings.prompt_eval), 6);
        json_uint(&json, "prompt_tokens", prompt);
        json_decimals(&json, "eval_ms", ms(timings.eval), 6);
        json_uint(&json, "eval_runs", runs);
        json_decimals(&json, "total_ms", ms(total), 6);
        json_uint(&json, "total_tokens", prompt + runs);
        if (timings.counts_fallbacks)
            json_uint(&json, "fallback_rows", timings.fallbacks);
        json_end(&json);
        return;
    }
    fprintf(stderr, "llama_print_timings:        load time = %10.2f ms\n", ms(timings.load));
    print_rate("sample", timings.sample, timings.rows, "runs");
    print_rate("prompt eval", timings.prompt_eval, prompt, "tokens");
    print_rate("eval", timings.eval, runs, "runs");
    fprintf(stderr, "llama_print_timings:       total time = %10.2f ms / %5" PRIu64 " tokens\n",
            ms(total), prompt + runs);
}

void timings_start(enum timings_style style) {
    timings.start = clock_ns();
    timings.style = options.timings >= 0 ? (enum timings_style)options.timings
                    : options.quiet      ? TIMINGS_NONE
                                         : style;
    at_end(print_timings, NULL);
}

void timings_add_row(uint64_t read, uint64_t sample) {
    *(timings.rows++ ? &timings.eval : &timings.prompt_eval) += read;
    timings.sample += sample;
}
