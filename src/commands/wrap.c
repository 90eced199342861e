/* sample wrap: becomes a program of llama.cpp, with the library of src/preload loaded into it. */
#include "cli/print.h"
#include "cli/write.h"
#include "commands/commands.h"
#include "preload/shared.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    const char *record, *top, *max_size;
    bool fast;
} asked;

/* The watcher is a process that waits for the engine to end, however it ends. It removes a row that
 * a kill left unfinished, prints the last lines if the engine did not, and removes the tally's
 * file.
 */

/* Descriptors that a caller may wait on are below this. */
enum { INHERITED_DESCRIPTORS = 1024 };

/* A writer locks its dump. One that was killed with the engine may need a moment to let go. */
static void trim_dump(const struct write_in_progress *torn, const char *folder) {
    char path[PATH_MAX + sizeof torn->name], name[sizeof torn->name] = "";
    memcpy(name, torn->name, sizeof name - 1);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = torn->state == WRITE_BEGUN ? open(path, O_WRONLY | O_NOFOLLOW) : -1;
    if (fd < 0)
        return;
    for (int tries = 0; tries < 200 && torn->state == WRITE_BEGUN; tries++) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
            if (torn->state == WRITE_BEGUN && strcmp(name, torn->name) == 0)
                (void)!(torn->whole ? ftruncate(fd, torn->whole) : unlink(path));
            break;
        }
        poll(NULL, 0, 10);
    }
    close(fd);
}

/* --max-size. The watcher deletes, so that the engine never waits for that. */

enum { WATCH_MS = 50 };

/* The number in the name of a dump that `wrap` has written, or 0. */
static unsigned dump_number(const char *name, const char **rest) {
    const char *at = name;
    for (const char *form = "0000-00-00T00-00-00Z-0"; *form; form++, at++)
        if (*form == '0' ? *at < '0' || *at > '9' : *at != *form)
            return 0;
    unsigned long number = strtoul(at - 1, (char **)rest, 10);
    return number < INT_MAX && strncmp(*rest, ".logits", 7) == 0 ? (unsigned)number : 0;
}

static int is_own_dump(const struct dirent *entry) {
    const char *rest;
    return dump_number(entry->d_name, &rest) && strcmp(rest, ".logits") == 0;
}

static int by_age(const struct dirent **a, const struct dirent **b) {
    const char *rest;
    unsigned first = dump_number((*a)->d_name, &rest), second = dump_number((*b)->d_name, &rest);
    return (first > second) - (first < second);
}

static uint64_t size_in(int folder, const char *name) {
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode)
               ? (uint64_t)status.st_size
               : 0;
}

static bool delete_unless_open(int folder, const char *name) {
    int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    bool deleted = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && unlinkat(folder, name, 0) == 0;
    if (fd >= 0)
        close(fd);
    return deleted;
}

/* Returns the size that is left. It frees a tenth more than it must, so that it is seldom needed.
 */
static uint64_t delete_oldest(const char *path, uint64_t max_size) {
    struct dirent **entries = NULL;
    int folder = open(path, O_RDONLY | O_DIRECTORY);
    int count = folder < 0 ? 0 : scandir(path, &entries, is_own_dump, by_age);
    uint64_t total = 0;
    for (int i = 0; i < count; i++)
        total += size_in(folder, entries[i]->d_name);
    uint64_t goal = total > max_size ? max_size - max_size / 10 : total;
    for (int i = 0; i < count; i++) {
        uint64_t size = total > goal ? size_in(folder, entries[i]->d_name) : 0;
        if (size && delete_unless_open(folder, entries[i]->d_name))
            total -= size < total ? size : total;
        free(entries[i]);
    }
    free((void *)entries);
    if (folder >= 0)
        close(folder);
    return total;
}

/* A record lock passes through exec but not through fork, so it is held until the engine ends. */
static bool lock(int fd, int command) {
    return fcntl(fd, command, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET}) == 0;
}

/* Until the engine has ended. */
static void hold_to_size(int lock_fd, struct tally *tally, const char *folder) {
    uint64_t left = tally->max_size + 1, written = 0;
    for (bool ended = false; !ended; poll(NULL, 0, ended ? 0 : WATCH_MS)) {
        ended = lock(lock_fd, F_SETLK);
        if (left + tally->bytes - written <= tally->max_size)
            continue;
        written = tally->bytes;
        left = delete_oldest(folder, tally->max_size);
        tally->over_size = left > tally->max_size;
    }
}

static void watch(int lock_fd, const char *path, const char *folder) {
    struct tally *tally = tally_map(path);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int fd = 0; fd < INHERITED_DESCRIPTORS; fd++)
        if (fd != lock_fd && fd != STDERR_FILENO)
            close(fd);
    if (tally && tally->max_size)
        hold_to_size(lock_fd, tally, folder);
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

#define LIBRARY "libsample-wrap.so"

static void append_to(const char *name, const char *item) {
    const char *old = getenv(name);
    char *value = old && *old ? xprintf("%s:%s", old, item) : xprintf("%s", item);
    set_variable(name, value);
    free(value);
}

/* LD_PRELOAD cannot hold a blank, but a folder in LD_LIBRARY_PATH can. */
static void preload(char *library) {
    bool has_blank = strchr(library, ' ');
    if (strpbrk(library, ":;$"))
        die("%s cannot be preloaded, as its path has one of :;$", library);
    if (has_blank) {
        *strrchr(library, '/') = 0;
        append_to("LD_LIBRARY_PATH", library);
    }
    append_to("LD_PRELOAD", has_blank ? LIBRARY : library);
}

/* Makes the folder, with its parents, and returns the highest number of a dump in it. */
static unsigned open_folder(const char *given, char *folder) {
    char path[PATH_MAX];
    unsigned last = 0;
    for (size_t end = 1; end <= strlen(given) && end < sizeof path; end++) {
        snprintf(path, sizeof path, "%.*s", (int)end, given);
        if ((!given[end] || given[end] == '/') && mkdir(path, 0700) != 0 && access(path, F_OK) != 0)
            break;
    }
    DIR *listing = realpath(given, folder) ? opendir(folder) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *rest;
        unsigned number = dump_number(entry->d_name, &rest);
        last = number > last ? number : last;
    }
    if (!listing || closedir(listing) != 0 || access(folder, W_OK | X_OK) != 0)
        die("--record: cannot write into the folder '%s': %s", given, strerror(errno));
    return last;
}

/* The unit is required, since a bare 10 would delete every dump. */
static uint64_t parse_size(const char *text) {
    static const char units[] = "KMGT";
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit && (!end[1] || strcasecmp(end + 1, "B") == 0 || strcasecmp(end + 1, "iB") == 0))
        size = ldexp(size, 10 * (int)(unit - units + 1));
    else
        size = 0;
    if (!(size >= 1 && size < 0x1p62))
        die("--max-size: '%s' is not a size with a unit, such as 500M or 20G", text);
    return (uint64_t)size;
}

/* A wholly static program never loads our library, which would say this. */
static void warn_of_program(struct tally *tally, const char *name) {
    const char *folders = strchr(name, '/') ? NULL : getenv("PATH");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", name);
    while (folders) {
        int length = (int)strcspn(folders, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folders, length ? "/" : "", name);
        folders = folders[length] && access(path, X_OK) != 0 ? folders + length + 1 : NULL;
    }
    tally_warn_if_static(tally, path);
}

/* Under another `sample wrap`, this one takes over that one's options, and reports for both. */
static void prepare(void) {
    const char *outer_record = getenv(ENV_RECORD);
    const char *record = asked.record ? asked.record : outer_record;
    bool fast = asked.fast || getenv(ENV_FAST);
    struct tally *outer = tally_map(getenv(ENV_TALLY));
    struct tally tally = {
        .records = record, .fast = fast, .quiet = options.quiet || (outer && outer->quiet)};
    tally.max_size = asked.max_size ? parse_size(asked.max_size) : outer ? outer->max_size : 0;
    if (outer)
        outer->has_inner_wrap = true;
    if (!options.files.count)
        die("no program to run; for example: sample wrap --record runs -- llama-server -m "
            "model.gguf");
    if (!record && (!fast || asked.top))
        die(fast ? "--top is for --record DIR" : "give --record DIR, --fast or both");
    if (!record && asked.max_size)
        die("--max-size is for --record DIR");
#ifdef __APPLE__
    die("wrap needs LD_PRELOAD, which macOS lacks; see sample-runners(7)");
#endif
    char *library = find_own_file(LIBRARY), folder[PATH_MAX] = "", tally_path[PATH_MAX];
    uint32_t top = parse_top(asked.top);
    if (!library)
        die(LIBRARY " is not with this program; `make install` puts it there");
    tally.last_number = record ? open_folder(record, folder) : 0;
    if (outer_record && strcmp(outer_record, folder) != 0)
        die("--record: an outer `sample wrap` already records into %s; give --record only once",
            outer_record);
    preload(library);
    free(library);
    set_variable(ENV_RECORD, record ? folder : NULL);
    if (!outer_record || asked.top)
        set_variable(ENV_TOP, top == TOP_AUTO ? "auto" : phrase_of("%u", top).text);
    set_variable(ENV_FAST, fast ? "1" : NULL);
    set_variable(ENV_PID, phrase_of("%ld", (long)getpid()).text);
    warn_of_program(&tally, options.files.at[0]);
    bool watched = watcher_start(&tally, folder, tally_path, &failure);
    must_in(watched || !tally.max_size, "--max-size");
    if (!watched)
        wrap_say("warning: there will be no report at the end: %s", failure.text);
    set_variable(ENV_TALLY, watched ? tally_path : NULL);
}

/* The engine takes over this process, so its exit status and its signals are its own. */
static enum status run_wrap(void) {
    prepare();
    *array_add(&options.files) = NULL;
    execvp(options.files.at[0], options.files.at);
    enum status status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    report("cannot run %s: %s", options.files.at[0], strerror(errno));
    struct tally *tally = tally_map(getenv(ENV_TALLY));
    if (tally)
        tally->reported = true;
    return status;
}

static const struct option_info own_options[] = {
    {"record", 0, "DIR", "write a dump of each generated sequence into this folder",
     .text = &asked.record},
    {"top", 0, "N|auto", "keep only each row's N leading tokens, or those that a replay needs",
     .text = &asked.top},
    {"max-size", 0, "SIZE", "delete the oldest dumps when they take more than this, such as 20G",
     .text = &asked.max_size},
    {"fast", 0, NULL, "make its sampling faster, with the same text for a seed", .on = &asked.fast},
    {0},
};

const struct command command_wrap = {
    .name = "wrap",
    .usage = "[OPTION]... [--] PROGRAM [ARGUMENT]...",
    .summary = "record a program of llama.cpp as it runs, or speed up its sampler",
    .options = own_options,
    .runs_program = true,
    .run = run_wrap,
};
