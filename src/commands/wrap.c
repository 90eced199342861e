#include "cli/write.h"
#include "commands/commands.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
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

/* Watches this process. Stores `first` in a new file, whose name it puts in `path` (PATH_MAX).
 * It is forked twice, so that the engine has no child that it does not know of. */
static bool watcher_start(const struct tally *first, const char *folder, char *path,
                          struct error *error) {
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

/* sample wrap: becomes a program of llama.cpp, with the library of src/preload loaded into it. */

#define LIBRARY "libsample-wrap.so"

static bool find_ourselves(const char *name, char *found) {
    char path[PATH_MAX];
    if (realpath("/proc/self/exe", found) || (strchr(name, '/') && realpath(name, found)))
        return true;
    for (const char *rest = getenv("PATH"); rest; rest = strchr(rest, ':'), rest += rest != NULL) {
        int length = (int)strcspn(rest, ":");
        snprintf(path, sizeof path, "%.*s/%s", length ? length : 1, length ? rest : ".", name);
        if (access(path, X_OK) == 0)
            return realpath(path, found);
    }
    return false;
}

/* The library is beside the program in build/, and in ../lib/NAME once installed. */
static bool find_library(const char *invoked, char *library, struct error *error) {
    char folder[PATH_MAX], path[2 * PATH_MAX + sizeof LIBRARY + 16];
    if (!find_ourselves(invoked, folder))
        return fail(error, "cannot find this program's folder, which leads to " LIBRARY);
    char *name = strrchr(folder, '/');
    *name++ = 0;
    snprintf(path, sizeof path, "%s/" LIBRARY, folder);
    if (realpath(path, library))
        return true;
    snprintf(path, sizeof path, "%s/../lib/%s/" LIBRARY, folder, name);
    return realpath(path, library) ||
           fail(error, "%s: %s; `make install` puts it there", path, strerror(errno));
}

static bool set(const char *name, const char *value, struct error *error) {
    return (value ? setenv(name, value, 1) : unsetenv(name)) == 0 || fail_memory(error);
}

static bool append_to(const char *name, const char *item, struct error *error) {
    const char *old = getenv(name);
    old = old ? old : "";
    struct words value = {0};
    bool ok = words_add(&value, error, "%s%s%s", old, *old ? ":" : "", item) &&
              set(name, value.at[0], error);
    words_free(&value);
    return ok;
}

/* LD_PRELOAD cannot hold a blank, but a folder in LD_LIBRARY_PATH can. */
static bool preload(char *library, struct error *error) {
    if (strpbrk(library, ":;$"))
        return fail(error, "%s cannot be preloaded, as its path has one of :;$", library);
    if (!strchr(library, ' '))
        return append_to("LD_PRELOAD", library, error);
    *strrchr(library, '/') = 0;
    return append_to("LD_LIBRARY_PATH", library, error) && append_to("LD_PRELOAD", LIBRARY, error);
}

/* Makes the folder, with its parents, and finds the highest number of a dump in it. */
static bool open_folder(const char *given, char *folder, unsigned *last, struct error *error) {
    char path[PATH_MAX];
    for (size_t end = 1; end <= strlen(given) && end < sizeof path; end++) {
        snprintf(path, sizeof path, "%.*s", (int)end, given);
        if ((!given[end] || given[end] == '/') && mkdir(path, 0700) != 0 && access(path, F_OK) != 0)
            break;
    }
    DIR *listing = realpath(given, folder) ? opendir(folder) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *mark = strstr(entry->d_name, "Z-");
        char *end;
        unsigned long number = mark ? strtoul(mark + 2, &end, 10) : 0;
        if (number > *last && number < INT_MAX && strncmp(end, ".logits", 7) == 0)
            *last = (unsigned)number;
    }
    return (listing && closedir(listing) == 0 && access(folder, W_OK | X_OK) == 0) ||
           fail(error, "--record: cannot write into the folder '%s': %s", given, strerror(errno));
}

/* Under another `sample wrap`, this one takes over that one's options, and reports for both. */
static bool prepare(const struct arguments *arguments, struct error *error) {
    const struct flags *flags = &arguments->flags;
    const char *own_record = flags_get(flags, "record"), *outer_record = getenv(ENV_RECORD);
    const char *record = own_record ? own_record : outer_record;
    bool fast = flags_get(flags, "fast") || getenv(ENV_FAST);
    struct tally *outer = tally_map(getenv(ENV_TALLY));
    struct tally tally = {.records = record,
                          .fast = fast,
                          .quiet = flags_get(flags, "quiet") || (outer && outer->quiet)};
    if (outer)
        outer->has_inner_wrap = true;
    char library[PATH_MAX], folder[PATH_MAX] = "", tally_path[PATH_MAX], count[16], pid[24];
    unsigned last = 0;
    struct top_options top;
    if (!arguments->files.count)
        return fail(error, "no program to run; for example: sample wrap --record runs -- "
                           "llama-server -m model.gguf");
    if (!record && (!fast || flags_get(flags, "top")))
        return fail(error,
                    fast ? "--top is for --record DIR" : "give --record DIR, --fast or both");
#ifdef __APPLE__
    return fail(error, "wrap needs LD_PRELOAD, which macOS lacks; see sample-runners(7)");
#endif
    if (!top_read_flags(&top, flags, error) || !find_library(arguments->invoked, library, error) ||
        (record && !open_folder(record, folder, &last, error)))
        return false;
    if (outer_record && strcmp(outer_record, folder) != 0)
        return fail(
            error,
            "--record: an outer `sample wrap` already records into %s; give --record only once",
            outer_record);
    bool keeps_top = outer_record && !flags_get(flags, "top");
    tally.last_number = last;
    snprintf(count, sizeof count, "%u", top.recorder.count);
    snprintf(pid, sizeof pid, "%ld", (long)getpid());
    if (!preload(library, error) || !set(ENV_RECORD, record ? folder : NULL, error) ||
        (!keeps_top && !set(ENV_TOP, top.automatic ? "auto" : count, error)) ||
        !set(ENV_FAST, fast ? "1" : NULL, error) || !set(ENV_PID, pid, error))
        return false;
    bool watched = watcher_start(&tally, folder, tally_path, error);
    if (!watched)
        wrap_say("warning: there will be no report at the end: %s", error->text);
    return set(ENV_TALLY, watched ? tally_path : NULL, error);
}

/* The engine takes over this process, so its exit status and its signals are its own. */
static enum status run_wrap(const struct arguments *arguments, struct error *error) {
    struct words words = arguments->files;
    char **argv = calloc(words.count + 1, sizeof *argv);
    enum status status = STATUS_ERROR;
    if (argv ? prepare(arguments, error) : fail_memory(error)) {
        memcpy(argv, words.at, words.count * sizeof *argv);
        execvp(argv[0], argv);
        status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
        error_set(error, "cannot run %s: %s", argv[0], strerror(errno));
        struct tally *tally = tally_map(getenv(ENV_TALLY));
        if (tally)
            tally->reported = true;
    }
    free(argv);
    return status;
}

static const struct option_info options[] = {
    {"record", 0, "DIR", "write a dump of each generated sequence into this folder"},
    {"top", 0, "N|auto", "keep only each row's N leading tokens, or those that a replay needs"},
    {"fast", 0, NULL, "take over the slow cuts, such as top-p at --top-k 0"},
    {0},
};

const struct command command_wrap = {
    .name = "wrap",
    .usage = "[OPTION]... [--] PROGRAM [ARGUMENT]...",
    .summary = "record a program of llama.cpp as it runs, or speed up its sampler",
    .options = options,
    .runs_program = true,
    .run = run_wrap,
};
