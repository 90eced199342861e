#include "io/child.h"

#include "base/clock.h"
#include "io/interrupt.h"

#include <errno.h>
#include <fcntl.h>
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
    bool started = child->runner > 0 || fail(error, "cannot start the runner: %s", strerror(errno));
    close_once(&watched);
    close_once(&input);
    close_once(&output);
    return started;
}

struct child *child_start(const char *command, struct error *error) {
    struct child *child = malloc(sizeof *child);
    if (!child) {
        (void)fail_memory(error);
        return NULL;
    }
    *child =
        (struct child){.ids = -1, .rows = -1, .lifeline = -1, .pipeline = strchr(command, '|')};
    signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, the runner's status would be lost */
    if (launch(child, command, error))
        return child;
    release(child);
    return NULL;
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

bool child_request(struct child *child, const char *line, struct error *error) {
    return send_line(child, line, -1, error);
}

static uint64_t bytes_in_pipe(int fd) {
    int count = 0;
    return ioctl(fd, FIONREAD, &count) == 0 ? (uint64_t)count : 0;
}

uint64_t child_unread(const struct child *child) {
    return bytes_in_pipe(child->rows);
}

bool child_listens(const struct child *child) {
    return child->ids >= 0 && bytes_in_pipe(child->ids) < child->sent;
}

bool child_lags(const struct child *child) {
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
        return fail(error, "the runner was killed by signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    int code = WEXITSTATUS(status);
    if (child->pipeline && code == 128 + SIGPIPE)
        return true; /* a later part, such as head, chose to read no more */
    if (code > 128 && code < 128 + NSIG)
        return fail(error, "the runner exited with status %d (from a shell, that is signal %d: %s)",
                    code, code - 128, strsignal(code - 128));
    return code == 0 || fail(error, "the runner exited with status %d", code);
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
