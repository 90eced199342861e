#include "cli/print.h"
#include "cli/write.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static void note_interrupt(int number) {
    interrupt_signal = number;
}

/* A signal that our parent ignores, as under nohup, stays ignored. A second one ends us at once.
 * A closed pipe and a file past its size limit become errors of the write. */
static void catch_signals(void) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        struct sigaction before, action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND};
        if (sigaction(endings[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(endings[i], &action, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* If stdout were closed, the next file opened would get its number, and tokens would be written
 * into a recording. These are opened in the wrong direction, so that using them still fails. */
static void hold_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

/* The runner's own inputs, such as a prompt or a model, are known only as words of its command.
 * That is a guess, so it protects them from our outputs, but never stops a run by itself. */
static void guard_runner_files(const char *command) {
    struct words words = {0};
    struct error ignored;
    words_split(&words, command, &ignored);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.at[i], *value = strchr(word, '=');
        guard_input(value ? value + 1 : word + (*word == '<'), &ignored);
    }
    words_free(&words);
}

/* Notes the files that the command line names, before any output is opened. A command that is told
 * where to write (pack -o, sweep --partial) does not use standard output unless it is named. */
static bool guard_files(const struct arguments *arguments, bool reads_stdin, struct error *error) {
    const struct flags *flags = &arguments->flags;
    bool ok = !reads_stdin || guard_rows("-", error);
    for (size_t i = 0; ok && i < arguments->files.count; i++) {
        ok = guard_rows(arguments->files.at[i], error);
        reads_stdin |= strcmp(arguments->files.at[i], "-") == 0;
    }
    for (size_t i = 0; ok && i < flags->count; i++) {
        const struct flag *flag = &flags->at[i];
        bool is_config = strcmp(flag->name, "config") == 0;
        if (is_config && reads_stdin &&
            (strcmp(flag->value, "-") == 0 || strcmp(flag->value, "/dev/stdin") == 0))
            ok = fail(error, "--config and the rows cannot both come from standard input");
        else if (is_config || strcmp(flag->name, "settings") == 0 ||
                 strcmp(flag->name, "vocab") == 0 || strcmp(flag->name, "recorded") == 0)
            ok = guard_input(flag->value, error);
        else if (*flag->value == '@')
            ok = guard_input(flag->value + 1, error);
    }
    const char *pack = flags_get(flags, "output"), *record = flags_get(flags, "record");
    ok = ok && (pack || flags_get(flags, "partial") || guard_output("-", error));
    if (flags_get(flags, "exec"))
        guard_runner_files(flags_get(flags, "exec"));
    return ok && (!pack || writer_check(pack, WRITER_PACK, error)) &&
           (!record || writer_check(record, WRITER_RECORD, error));
}

static enum status run(const struct arguments *arguments, struct error *error) {
    const struct flags *flags = &arguments->flags;
    if (flags_get(flags, "help")) {
        help_print(arguments);
        return STATUS_OK;
    }
    if (flags_get(flags, "version")) {
        puts("sample " VERSION);
        return STATUS_OK;
    }
    if (arguments->command->runs_program)
        return arguments->command->run(arguments, error);
    bool needs_stdin =
        !arguments->files.count && !flags_get(flags, "exec") && !flags_get(flags, "completions");
    if (needs_stdin && isatty(STDIN_FILENO)) {
        help_usage(stderr, arguments);
        error_set(error, "no input: name a file, pipe rows in, or give - to type them; --help "
                         "lists the options");
        return STATUS_ERROR;
    }
    return guard_files(arguments, needs_stdin, error) ? arguments->command->run(arguments, error)
                                                      : STATUS_ERROR;
}

int main(int argc, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, 0);
    hold_descriptors();
    struct error error = {.text = ""};
    struct arguments arguments;
    enum status status = STATUS_ERROR;
    bool parsed = arguments_parse(&arguments, argc, argv, &error);
    /* A program that we become must find the signals as our caller left them. */
    if (!parsed || !arguments.command->runs_program)
        catch_signals();
    if (parsed) {
        /* Aligned reports need the widths of characters. Plain sampling saves the time. */
        if (*arguments.command->name)
            setlocale(LC_CTYPE, "");
        status = run(&arguments, &error);
    }
    fflush(stdout);
    if (status != STATUS_ERROR && !stdout_ok(&error))
        status = STATUS_ERROR;
    if (status >= STATUS_ERROR && *error.text && !interrupt_signal)
        report("%s", error.text);
    if (!outfile_settle(status == STATUS_OK && !interrupt_signal, &error)) {
        report("%s", error.text);
        status = STATUS_ERROR;
    }
    arguments_free(&arguments);
    if (interrupt_signal)
        raise(interrupt_signal);
    return (int)status;
}
