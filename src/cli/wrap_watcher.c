#include "cli/wrap_watcher.h"

#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* Descriptors that a caller may wait on are below this. */
enum { INHERITED_DESCRIPTORS = 1024 };

/* A writer locks its dump. One that was killed with the engine may need a moment to let go. */
static void trim_dump(const struct write_in_progress *cut, const char *folder) {
    char path[PATH_MAX + sizeof cut->name], name[sizeof cut->name] = "";
    memcpy(name, cut->name, sizeof name - 1);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = cut->state == WRITE_BEGUN ? open(path, O_WRONLY | O_NOFOLLOW) : -1;
    if (fd < 0)
        return;
    for (int tries = 0; tries < 200 && cut->state == WRITE_BEGUN; tries++) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
            if (cut->state == WRITE_BEGUN && strcmp(name, cut->name) == 0)
                (void)!(cut->whole ? ftruncate(fd, cut->whole) : unlink(path));
            break;
        }
        poll(NULL, 0, 10);
    }
    close(fd);
}

/* A record lock passes through exec but not through fork, so it is held until the engine ends. */
static bool lock(int fd, int command) {
    return fcntl(fd, command, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET}) == 0;
}

static void watch(int lock_fd, const char *path, const char *folder) {
    struct tally *tally = tally_map(path);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int fd = 0; fd < INHERITED_DESCRIPTORS; fd++)
        if (fd != lock_fd && fd != STDERR_FILENO)
            close(fd);
    if (lock(lock_fd, F_SETLKW) && tally) {
        for (size_t i = 0; i < MAX_WRITERS; i++)
            trim_dump(&tally->writes[i], folder);
        tally_report(tally);
    }
    unlink(path);
}

static bool make_tally(const struct tally *first, char *path, struct error *error) {
    const char *folder = getenv("TMPDIR");
    char real[PATH_MAX];
    folder = folder && *folder ? folder : P_tmpdir;
    bool named = realpath(folder, real) && size_is_allowed(sizeof *first) &&
                 snprintf(path, PATH_MAX, "%s/sample-wrap-XXXXXX", real) < PATH_MAX;
    int fd = named ? mkstemp(path) : -1;
    bool ok = fd >= 0 && write(fd, first, sizeof *first) == sizeof *first;
    if (!ok)
        error_set(error, "cannot make a temporary file in %s: %s", folder, strerror(errno));
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && !ok)
        unlink(path);
    return ok;
}

/* It is forked twice, so that the engine has no child that it does not know of. */
bool watcher_start(const struct tally *first, const char *folder, char *path, struct error *error) {
    int lock_fd = open_scratch(error);
    if (lock_fd < 0 || !make_tally(first, path, error))
        return false;
    pid_t child = fcntl(lock_fd, F_SETFD, 0) == 0 && lock(lock_fd, F_SETLK) ? fork() : -1;
    if (child == 0) {
        setsid();
        if (fork() == 0)
            watch(lock_fd, path, folder);
        _exit(0);
    }
    if (child > 0)
        return waitpid(child, NULL, 0), true;
    error_set(error, "cannot start a process to watch the engine: %s", strerror(errno));
    unlink(path);
    return false;
}
