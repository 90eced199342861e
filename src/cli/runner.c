/* Starts and steers a model's runner. */
#include "cli/runner.h"
#include "dump/json.h"
#include "input/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    READ_MS = 1000,  /* for a runner to make room in a full pipe of ids */
    EXIT_MS = 2000,  /* for it to exit at the end of its input */
    LAST_MS = 30000, /* for it to exit after its output has closed: the status says why */
    TERM_MS = 1000,  /* for it to obey SIGTERM */
    KILL_MS = 200,   /* for it to end after SIGKILL */
};

/* No handler of ours runs on SIGKILL, but our descriptors close. The guard reads the runner's
 * process group from a pipe that only we hold open, and kills the group when that pipe ends. */
#define GUARD "read -r group && { read -r end; kill -s KILL -- \"-$group\" 2>/dev/null; }"

struct child {
    const char *name;
    pid_t runner; /* also its process group */
    pid_t guard;
    int ids, rows, lifeline; /* our ends of the pipes, or -1 */
    uint64_t sent;           /* bytes */
    bool pipeline, reaped;
    int status;
};

static void close_once(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static bool inherit_as(int fd, int target) {
    return dup2(fd, target) == target && fcntl(target, F_SETFD, 0) == 0;
}

/* A pipeline's status is that of its last part, unless pipefail is set, which dash lacks. The other
 * options make bash read a command as dash does. Systems without bash have an sh with pipefail. */
static void run_shell(const char *command, bool pipeline) {
    if (!pipeline) {
        execl("/bin/sh", "sh", "-c", "--", command, (char *)NULL);
        return;
    }
    execlp("bash", "bash", "+B", "-O", "xpg_echo", "-o", "pipefail", "-c", "--", command,
           (char *)NULL);
    execl("/bin/sh", "sh", "-o", "pipefail", "-c", "--", command, (char *)NULL);
}

/* Runs a command in a process group of its own, whose number goes to `announce` unless that is
 * -1. The new process announces itself, so there is no moment at which it runs unguarded. */
static pid_t spawn(const char *command, int input, int output, int announce) {
    pid_t pid = fork();
    if (pid > 0)
        setpgid(pid, pid);
    if (pid != 0)
        return pid;
    setpgid(0, 0);
    if (announce >= 0)
        dprintf(announce, "%ld\n", (long)getpid());
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    /* The runner is not in the foreground group, so a terminal would suspend it for ever. With
     * these signals ignored, its messages are shown, and a read of the terminal fails. */
    signal(SIGTTOU, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    if (output < 0)
        close(STDOUT_FILENO);
    if (inherit_as(input, STDIN_FILENO) && (output < 0 || inherit_as(output, STDOUT_FILENO)))
        run_shell(command, strchr(command, '|'));
    _exit(127);
}

static bool open_pipe(int *read_end, int *write_end) {
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    *read_end = ends[0];
    *write_end = ends[1];
    return fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
}

static void release(struct child *child) {
    if (child->guard > 0) {
        kill(child->guard, SIGKILL);
        while (waitpid(child->guard, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    close_once(&child->ids);
    close_once(&child->rows);
    close_once(&child->lifeline);
    free(child);
}

static bool launch(struct child *child, const char *command, struct error *error) {
    int watched = -1, input = -1, output = -1;
    if (open_pipe(&watched, &child->lifeline))
        child->guard = spawn(GUARD, watched, -1, -1);
    if (child->guard > 0 && open_pipe(&input, &child->ids) && open_pipe(&child->rows, &output) &&
        fcntl(child->ids, F_SETFL, O_NONBLOCK) == 0)
        child->runner = spawn(command, input, output, child->lifeline);
    bool started =
        child->runner > 0 || fail(error, "cannot start the %s: %s", child->name, strerror(errno));
    close_once(&watched);
    close_once(&input);
    close_once(&output);
    return started;
}

struct child *child_start_as(const char *name, const char *command, struct error *error) {
    struct child *child = xcalloc(1, sizeof *child);
    *child = (struct child){
        .name = name, .ids = -1, .rows = -1, .lifeline = -1, .pipeline = strchr(command, '|')};
    signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, the runner's status would be lost */
    if (launch(child, command, error))
        return child;
    release(child);
    return NULL;
}

int child_input(const struct child *child) {
    return child->ids;
}

int child_output(const struct child *child) {
    return child->rows;
}

/* `patience` is in milliseconds, or -1 for no limit. */
static bool send_line(struct child *child, const char *line, int patience, struct error *error) {
    while (child->ids >= 0 && *line) {
        ssize_t written = write(child->ids, line, strlen(line));
        if (written >= 0) {
            line += written;
            child->sent += (uint64_t)written;
            continue;
        }
        if (errno != EAGAIN && errno != EPIPE)
            return fail(error, "cannot write to the runner: %s", strerror(errno));
        /* If the runner has stopped reading, close its input, so that it never misses a line. */
        struct pollfd room = {.fd = child->ids, .events = POLLOUT};
        if (errno == EPIPE || interrupt_signal || poll(&room, 1, patience) == 0)
            close_once(&child->ids);
    }
    return true;
}

bool child_send(struct child *child, int32_t token, struct error *error) {
    char line[16]; /* so short that it goes into a pipe whole or not at all */
    snprintf(line, sizeof line, "%d\n", token);
    return send_line(child, line, READ_MS, error);
}

/* The same for a line of any length, with its newline. It waits for the runner to read it. */
static bool child_request(struct child *child, const char *line, struct error *error) {
    return send_line(child, line, -1, error);
}

static uint64_t bytes_in_pipe(int fd) {
    int count = 0;
    return ioctl(fd, FIONREAD, &count) == 0 ? (uint64_t)count : 0;
}

/* How many bytes of its output wait in the pipe. */
static uint64_t child_unread(const struct child *child) {
    return bytes_in_pipe(child->rows);
}

/* Whether it has read any of its input, and whether it has left any unread. */
static bool child_listens(const struct child *child) {
    return child->ids >= 0 && bytes_in_pipe(child->ids) < child->sent;
}

static bool child_lags(const struct child *child) {
    return bytes_in_pipe(child->ids) > 0;
}

void child_end_input(struct child *child) {
    close_once(&child->ids);
}

static bool has_exited(struct child *child) {
    if (!child->reaped)
        child->reaped = waitpid(child->runner, &child->status, WNOHANG) == child->runner;
    return child->reaped;
}

static bool exited_or_interrupted(struct child *child) {
    return has_exited(child) || interrupt_signal;
}

static bool group_is_gone(struct child *child) {
    return has_exited(child) && kill(-child->runner, 0) != 0;
}

static bool await(struct child *child, bool (*done)(struct child *), unsigned milliseconds) {
    uint64_t deadline = clock_ns() + milliseconds * UINT64_C(1000000);
    while (!done(child)) {
        if (clock_ns() > deadline)
            return false;
        poll(NULL, 0, 1);
    }
    return true;
}

static void end_group(struct child *child) {
    if (group_is_gone(child))
        return;
    kill(-child->runner, SIGTERM);
    if (await(child, group_is_gone, TERM_MS))
        return;
    kill(-child->runner, SIGKILL);
    await(child, group_is_gone, KILL_MS);
}

static bool check_status(const struct child *child, struct error *error) {
    int status = child->status;
    if (WIFSIGNALED(status))
        return fail(error, "the %s was killed by signal %d (%s)", child->name, WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    int code = WEXITSTATUS(status);
    if (child->pipeline && code == 128 + SIGPIPE)
        return true; /* a later part, such as head, chose to read no more */
    if (code > 128 && code < 128 + NSIG)
        return fail(error, "the %s exited with status %d (from a shell, that is signal %d: %s)",
                    child->name, code, code - 128, strsignal(code - 128));
    return code == 0 || fail(error, "the %s exited with status %d", child->name, code);
}

bool child_stop(struct child *child, bool ended, struct error *error) {
    bool of_itself = has_exited(child);
    close_once(&child->ids);
    if (!ended)
        close_once(&child->rows);
    struct pollfd output = {.fd = child->rows, .events = POLLIN};
    bool closed = poll(&output, 1, 0) > 0 && output.revents & POLLHUP;
    await(child, exited_or_interrupted, closed ? LAST_MS : EXIT_MS);
    of_itself = of_itself || (ended && child->reaped);
    end_group(child);
    bool fine = !of_itself || check_status(child, error);
    release(child);
    return fine;
}

/* A runner that fails before it writes anything gets one message: its status. */
struct child *child_start(const char *command, struct error *error) {
    struct child *child = child_start_as("runner", command, error);
    if (!child)
        return NULL;
    struct pollfd output = {.fd = child->rows, .events = POLLIN};
    bool is_mute = !interrupt_signal && poll(&output, 1, -1) > 0 && !child_unread(child);
    if (!is_mute || !await(child, exited_or_interrupted, EXIT_MS) || check_status(child, error))
        return child;
    child_stop(child, true, error);
    return NULL;
}

#define FIRST_REQUEST "SAMPLE_FIRST_REQUEST"
#define PROMPT "SAMPLE_PROMPT"
#define STRAY_OUTPUT                                                                               \
    "the runner wrote more than the rows that it was asked for; it must print its messages on "    \
    "standard error"

/* Linux starts no program that has a variable or an argument of 128 KiB. */
enum { LONGEST_VARIABLE = 100000 };

void set_variable(const char *name, const char *value) {
    must((value ? setenv(name, value, 1) : unsetenv(name)) == 0 || fail_memory(&failure));
}

void runner_expect(struct prompt prompt) {
    set_variable(FIRST_REQUEST, "text");
    set_variable(PROMPT, strlen(prompt.text) <= LONGEST_VARIABLE ? prompt.text : NULL);
}

void runner_expect_ids(void) {
    set_variable(FIRST_REQUEST, "prompt");
}

static void take_prompt(struct runner *runner, const struct ids *prompt) {
    runner->prompt.count = 0;
    timings.prompt_tokens = prompt->count;
    must(array_copy(&runner->prompt, prompt, &failure));
}

static void start_text(struct runner *runner) {
    const struct header *header = input_header(runner->cursor->input);
    bool waits = (header->takes_prompt || header->takes_text) && !header->prompt.count;
    runner->state = waits ? RUNNER_WAITING : RUNNER_ROW_DUE;
    runner->sent.count = 0;
}

void runner_open(struct runner *runner, struct cursor *cursor) {
    const char *text = getenv(FIRST_REQUEST) ? getenv(PROMPT) : NULL;
    *runner = (struct runner){
        .cursor = cursor, .first_input = cursor->input, .text = text ? xprintf("%s", text) : NULL};
    start_text(runner);
    take_prompt(runner, cursor->sequence.context.prompt);
    struct context *context = &cursor->sequence.context, *resumed = &cursor->sequence.resumed;
    context->prompt = resumed->prompt = &runner->prompt;
    if (!runner_options.model)
        return;
    runner_load_vocab(cursor);
    if (cursor->vocab) {
        context->pieces = resumed->pieces = vocab_pieces(cursor->vocab);
        context->lacks &= ~(unsigned)LACKS_TEXTS;
        resumed->lacks = 0;
    }
    if (cursor->options.prompt_ids)
        must_in(runner_set_ids(runner, &cursor->prompt_ids, &failure), "--prompt-ids");
}

void runner_load_vocab(struct cursor *cursor) {
    if (cursor->vocab || !cursor->sequence.header->vocab_path)
        return;
    cursor->vocab = cursor->own_vocab =
        vocab_load_named(cursor->sequence.header->vocab_path, cursor->sequence.header->vocab_size);
    if (!cursor->vocab)
        report_note("the runner's vocab_path is not surely its vocabulary; give --vocab");
}

static bool has_binary_rows(const struct header *header) {
    return !header->compressed &&
           (strcmp(header->format, "native") == 0 || strcmp(header->format, "headerless") == 0);
}

/* Whether more has come than the rows that were read. A row of text may leave its line's end. */
static bool is_ahead(const struct cursor *cursor) {
    uint64_t unread = input_unread(cursor->input) + child_unread(cursor->runner);
    const struct header *header = input_header(cursor->input);
    return has_binary_rows(header) ? unread > 0
                                   : strcmp(header->format, "text") == 0 && unread > strlen("\r\n");
}

enum input_status runner_check_answer(const struct cursor *cursor, enum input_status status,
                                      uint64_t number, struct error *error) {
    const struct header *header = input_header(cursor->input);
    bool takes_requests = header->takes_back || header->takes_prompt || header->takes_text;
    if (status == INPUT_ROW && takes_requests && is_ahead(cursor))
        error_set(error, STRAY_OUTPUT);
    else if (status == INPUT_END && number < header->max_rows)
        error_set(error,
                  "the runner's output ended after %" PRIu64
                  " rows, but its header has room for %" PRIu64,
                  number, header->max_rows);
    else
        return status;
    return INPUT_ERROR;
}

/* A stray line shifts every later binary row, and each still looks like a row. It shows as bytes
 * that are left over and make no whole row. Whole rows may be left by a runner that writes without
 * waiting for tokens, but in a sweep a runner that reads them must answer each with one row. */
static bool check_leftovers(struct runner *runner, struct error *error) {
    struct cursor *cursor = runner->cursor;
    if (!cursor->input || interrupt_signal || runner->state == RUNNER_WAITING || !is_ahead(cursor))
        return true;
    bool answers = runner->steered && child_listens(cursor->runner);
    struct row_buffer buffer = {0};
    struct error unreported;
    child_end_input(cursor->runner);
    enum input_status status = input_next(cursor->input, &buffer, &unreported);
    row_buffer_free(&buffer);
    return status == INPUT_END || (status == INPUT_ROW && !answers) || interrupt_signal ||
           fail(error, STRAY_OUTPUT);
}

/* `ended` is as for child_stop. */
static bool stop(struct runner *runner, bool ended, struct error *error) {
    struct child *child = runner->cursor->runner;
    bool row_due = runner->steered && runner->state == RUNNER_ROW_DUE;
    bool clean = !child || ended || row_due || check_leftovers(runner, error);
    runner->cursor->runner = NULL;
    runner->state = RUNNER_ENDED;
    return (!child || child_stop(child, ended, error)) && clean;
}

/* After a failed read. If the runner died, that is the better message. */
static bool blame_runner(struct runner *runner, struct error *error) {
    stop(runner, !interrupt_signal, error);
    return false;
}

static void close_input(struct runner *runner) {
    if (runner->cursor->input != runner->first_input)
        input_close(runner->cursor->input);
    runner->cursor->input = runner->first_input;
}

/* The rows of each prompt are a stream of their own. Nothing is lost with the old one's buffer,
 * since a runner writes only when it is asked. */
static bool read_header(struct runner *runner, struct error *error) {
    struct cursor *cursor = runner->cursor;
    close_input(runner);
    cursor->options.input.runner_fd = child_output(cursor->runner);
    struct input *input = input_open(&cursor->options.input, error);
    if (!input)
        return blame_runner(runner, error);
    cursor->input = input;
    start_text(runner);
    uint32_t size = input_header(input)->vocab_size;
    return size == cursor->sequence.header->vocab_size ||
           fail(error, "the runner's rows held %u logits, but now they hold %u",
                cursor->sequence.header->vocab_size, size);
}

/* Whether a runner that reads its input wrote a row too many, or bytes after this one. */
static bool is_out_of_step(const struct cursor *cursor) {
    return (child_lags(cursor->runner) ||
            (has_binary_rows(input_header(cursor->input)) && is_ahead(cursor))) &&
           child_listens(cursor->runner);
}

static enum input_status read_row(struct runner *runner, struct row_buffer *buffer,
                                  struct error *error) {
    enum input_status status =
        interrupt_signal ? INPUT_ERROR : input_next(runner->cursor->input, buffer, error);
    runner->rows_due -= runner->rows_due > 0;
    if (!runner->rows_due && (status == INPUT_ROW || !runner->batches))
        status = runner_check_answer(runner->cursor, status, runner->sent.count, error);
    if (status == INPUT_END && runner->batches) {
        error_set(error, "the runner's output ended before it had answered a batch");
        status = INPUT_ERROR;
    }
    if (status == INPUT_ROW && !runner->rows_due && is_out_of_step(runner->cursor)) {
        error_set(error, STRAY_OUTPUT);
        status = INPUT_ERROR;
    }
    if (status == INPUT_ROW) {
        runner->rows_read++;
        runner->state = runner->rows_due ? RUNNER_ROW_DUE : RUNNER_ROW_READ;
        return status;
    }
    if (interrupt_signal)
        error_set(error, "interrupted");
    return stop(runner, !interrupt_signal, error) && !interrupt_signal ? status : INPUT_ERROR;
}

static bool drop_due_row(struct runner *runner, struct error *error) {
    struct row_buffer buffer = {0};
    bool ok = runner->state != RUNNER_ROW_DUE || read_row(runner, &buffer, error) != INPUT_ERROR;
    row_buffer_free(&buffer);
    return ok;
}

static bool restart(struct runner *runner, struct error *error) {
    struct cursor *cursor = runner->cursor;
    runner->restarts++;
    if (!stop(runner, false, error))
        return false;
    runner->cursor->runner = child_start(cursor->options.input.runner, error);
    return runner->cursor->runner && read_header(runner, error);
}

/* Leaves the first row of the current prompt due. */
static bool send_prompt(struct runner *runner, struct error *error) {
    if (!runner->request)
        return restart(runner, error);
    if (!drop_due_row(runner, error) ||
        (runner->state == RUNNER_ENDED && !(restart(runner, error) && drop_due_row(runner, error))))
        return false;
    if (runner->state == RUNNER_ENDED)
        return fail(error, "the runner ended before it could be given a prompt");
    return child_request(runner->cursor->runner, runner->request, error) &&
           read_header(runner, error) &&
           (runner->state == RUNNER_ROW_DUE ||
            fail(error, "the runner's header has no \"prompt\" after it was given one"));
}

/* Either the prompt's text or `ids` is NULL. */
static bool request_prompt(struct runner *runner, struct prompt prompt, const struct ids *ids,
                           struct error *error) {
    size_t length;
    free(runner->request);
    runner->request = NULL;
    FILE *line = open_memstream(&runner->request, &length);
    must(line || fail_memory(&failure));
    if (runner->batches)
        fprintf(line, "batch %zu ", runner->sequence);
    fputs(ids ? "prompt " : prompt.is_chat ? "messages " : "text ", line);
    if (prompt.is_chat)
        fputs(prompt.text, line);
    else if (!ids)
        text_json(line, (struct piece){prompt.text, strlen(prompt.text)});
    for (size_t i = 0; ids && i < ids->count; i++)
        fprintf(line, "%s%d", i ? "," : "", ids->at[i]);
    fputc('\n', line);
    bool written = !ferror(line);
    must((fclose(line) == 0 && written) || fail_memory(&failure));
    if (!send_prompt(runner, error))
        return false;
    take_prompt(runner, &input_header(runner->cursor->input)->prompt);
    return true;
}

bool runner_set_prompt(struct runner *runner, struct prompt prompt, struct error *error) {
    const struct cursor *cursor = runner->cursor;
    const struct header *header = cursor->sequence.header;
    const char *text = prompt.text;
    if (prompt.is_chat ? header->takes_messages : header->takes_text)
        return request_prompt(runner, prompt, NULL, error);
    if (prompt.is_chat)
        return fail(error, "the runner's header does not offer the \"messages\" request");
    if (!strstr(cursor->options.input.runner, PROMPT))
        return fail(error,
                    "the runner's header does not offer the \"text\" request, so its command must "
                    "pass the prompt to it, as in: --exec 'runner -p \"$" PROMPT "\"'");
    if (strlen(text) > LONGEST_VARIABLE)
        return fail(error, "a prompt in $" PROMPT " is limited to %d bytes", LONGEST_VARIABLE);
    if (runner->text && strcmp(runner->text, text) == 0)
        return true;
    free(runner->text);
    runner->text = xprintf("%s", text);
    runner_expect(prompt);
    if (!restart(runner, error))
        return false;
    take_prompt(runner, &input_header(cursor->input)->prompt);
    return true;
}

static size_t shared_length(const struct ids *ids, const int32_t *tokens, size_t count) {
    size_t shared = 0;
    while (shared < count && shared < ids->count && ids->at[shared] == tokens[shared])
        shared++;
    return shared;
}

bool runner_set_ids(struct runner *runner, const struct ids *prompt, struct error *error) {
    const struct header *header = runner->cursor->sequence.header;
    if (header->takes_prompt && !request_prompt(runner, (struct prompt){0}, prompt, error))
        return false;
    /* Without a prompt in the header, the user's --prompt-ids say what it is. */
    const struct ids *own =
        header->takes_prompt || !header->prompt.count ? &runner->prompt : &header->prompt;
    size_t shared = shared_length(own, prompt->at, prompt->count);
    if (!own->count)
        return fail(error, "the runner does not accept a new prompt, and does not report its own; "
                           "if its prompt is the right one, also give it with --prompt-ids");
    return (shared == prompt->count && shared == own->count) ||
           fail(error,
                "the runner %s, and its prompt differs from the wanted one at position %zu (it has "
                "%zu ids, and %zu are wanted); start it with the same prompt",
                header->takes_prompt ? "changed the prompt" : "does not accept a new prompt",
                shared, own->count, prompt->count);
}

/* Sends the token that follows the first `kept`. */
static bool send_token(struct runner *runner, size_t kept, int32_t token, struct error *error) {
    struct child *child = runner->cursor->runner;
    char line[48];
    snprintf(line, sizeof line, "back %zu %d\n", kept, token);
    bool sent = kept < runner->sent.count ? child_request(child, line, error)
                                          : child_send(child, token, error);
    runner->sent.count = kept;
    runner->state = RUNNER_ROW_DUE;
    return sent && ids_push(&runner->sent, token, error);
}

bool runner_send_batch(struct runner *runner, const struct batch_item *items, size_t count,
                       struct error *error) {
    char line[MOST_PARALLEL * 64], *end = stpcpy(line, "batch");
    for (const struct batch_item *item = items; item < items + count; item++)
        end +=
            sprintf(end, " %zu,%zu,%zu,%d", item->sequence, item->source, item->kept, item->token);
    stpcpy(end, "\n");
    runner->rows_due = count;
    runner->state = RUNNER_ROW_DUE;
    return child_request(runner->cursor->runner, line, error);
}

enum input_status runner_row(struct runner *runner, const int32_t *tokens, size_t count,
                             struct row_buffer *buffer, struct error *error) {
    const struct header *header = input_header(runner->cursor->input);
    if (runner->rows_due) {
        enum input_status status = read_row(runner, buffer, error);
        buffer->row.number = count;
        buffer->row.recorded = NO_TOKEN;
        return status;
    }
    if (header->max_rows && count >= header->max_rows)
        return INPUT_END;
    runner->steered = true;
    size_t kept = count ? count - 1 : 0;
    bool goes_on = runner->state == RUNNER_ROW_READ && count &&
                   (kept == runner->sent.count || header->takes_back);
    if (!goes_on && runner->state != RUNNER_ROW_DUE && !send_prompt(runner, error))
        return INPUT_ERROR;
    if (runner->state == RUNNER_WAITING) {
        error_set(error, NO_PROMPT_TO_GIVE);
        return INPUT_ERROR;
    }
    enum input_status status = goes_on ? INPUT_ROW : read_row(runner, buffer, error);
    for (size_t i = goes_on ? kept : 0; status == INPUT_ROW && i < count; i++)
        status =
            send_token(runner, i, tokens[i], error) ? read_row(runner, buffer, error) : INPUT_ERROR;
    if (status == INPUT_END && (!count || runner->sent.count < count)) {
        error_set(error, "the runner's output ended %s",
                  count ? "at tokens that it had continued before" : "before its first row");
        return INPUT_ERROR;
    }
    buffer->row.number = count;
    buffer->row.recorded = NO_TOKEN;
    return status;
}

bool runner_close(struct runner *runner, struct error *error) {
    return !runner->cursor || stop(runner, runner->cursor->input_ended, error);
}
