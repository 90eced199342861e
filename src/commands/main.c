/* Chooses the command, and sets the process up for it. */
#include "cli/write.h"
#include "commands/commands.h"
#include "input/guard.h"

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
    words_split(&words, command, &failure);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.at[i], *value = strchr(word, '=');
        guard_input(value ? value + 1 : word + (*word == '<'), &failure);
    }
    words_free(&words);
}

static bool is_named(const struct flag *flag, const char *name) {
    return strcmp(flag->name, name) == 0;
}

/* Notes the files that the command line names, before any output is opened. A command that is told
 * where to write (pack -o, sweep --partial) does not use standard output unless it is named. */
static void guard_files(bool reads_stdin) {
    bool packs = options.command == &command_pack && dump_options.path, uses_stdout = !packs;
    if (reads_stdin)
        must(guard_rows("-", &failure));
    for (size_t i = 0; i < options.cursor.input.file_count; i++)
        must(guard_rows(options.cursor.input.files[i], &failure));
    for (size_t i = 0; i < options.files.count; i++) {
        must(guard_rows(options.files.at[i], &failure));
        reads_stdin |= strcmp(options.files.at[i], "-") == 0;
    }
    for (size_t i = 0; i < options.given.count; i++) {
        const struct flag *flag = &options.given.at[i];
        uses_stdout &= !is_named(flag, "partial");
        if (is_named(flag, "config") && reads_stdin &&
            (strcmp(flag->value, "-") == 0 || strcmp(flag->value, "/dev/stdin") == 0))
            die("--config and the rows cannot both come from standard input");
        if (is_named(flag, "config") || is_named(flag, "settings") || is_named(flag, "vocab") ||
            is_named(flag, "recorded"))
            must(guard_input(flag->value, &failure));
        else if (*flag->value == '@')
            must(guard_input(flag->value + 1, &failure));
    }
    if (uses_stdout)
        must(guard_output("-", &failure));
    if (options.cursor.input.runner)
        guard_runner_files(options.cursor.input.runner);
    if (dump_options.path)
        writer_check(packs ? WRITER_PACK : WRITER_RECORD);
}

static enum status run(void) {
    if (options.help) {
        help_print();
    } else if (options.version) {
        puts("sample " VERSION);
    } else if (completions_shell >= 0) {
        help_completions(completions_shell);
    } else if (options.command->runs_program || options.command == &command_probe) {
        return options.command->run();
    } else {
        bool needs_stdin = !options.files.count && !options.cursor.input.runner &&
                           !flags_get(&options.given, "resume");
        if (needs_stdin && isatty(STDIN_FILENO)) {
            help_usage(stderr);
            die("no input: name a file, pipe rows in, or give - to type them; --help lists the "
                "options");
        }
        guard_files(needs_stdin);
        at_end(outfile_settle, NULL);
        return options.command->run();
    }
    return STATUS_OK;
}

int main(int argc, char **argv) {
    static const struct command *const commands[] = {&command_sample,
                                                     &command_explain,
                                                     &command_check,
                                                     &command_diff,
                                                     &command_sweep,
                                                     &command_probe,
                                                     &command_pack,
                                                     &command_list,
                                                     &command_info,
                                                     &command_wrap,
                                                     NULL};
    setvbuf(stderr, NULL, _IOLBF, 0);
    hold_descriptors();
    options_parse(commands, argc, argv);
    /* A program that we become must find the signals as our caller left them. */
    if (!options.command->runs_program)
        catch_signals();
    /* Aligned reports need the widths of characters. Plain sampling saves the time. */
    if (options.command != &command_sample)
        setlocale(LC_CTYPE, "");
    finish(run());
}
