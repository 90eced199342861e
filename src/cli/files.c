/* The files in a folder of inputs, and the rule for making and replacing a run's output file. */
#include "cli/write.h"
#include "input/format.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static int is_input(const struct dirent *entry) {
    bool found = false;
    for (const char *const *suffix =
             STRINGS(".logits", ".npy", ".safetensors", ".json", ".jsonl", ".ndjson", ".sse");
         *suffix; suffix++)
        found |= name_has_format(entry->d_name, *suffix);
    return found && *entry->d_name != '.';
}

static int by_name(const struct dirent **a, const struct dirent **b) {
    return natural_compare((*a)->d_name, (*b)->d_name);
}

void inputs_append(struct words *files, const char *path) {
    struct stat status;
    struct dirent **entries;
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        words_append(files, "%s", path);
        return;
    }
    int count = scandir(path, &entries, is_input, by_name);
    if (count < 0)
        die("%s: %s", path, strerror(errno));
    if (!count)
        die("%s: this folder has no dump or answer; their names end in .logits, .npy, "
            ".safetensors, .json, .jsonl, .ndjson or .sse, or in that and .zst",
            path);
    for (int i = 0; i < count; i++) {
        words_append(files, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/",
                     entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

struct outfile outfile;

/* Always fails, with errno. */
static bool failed(const char *path, struct error *error) {
    return fail(error, "%s: %s", path, strerror(errno));
}

/* The descriptor that a name such as /dev/fd/3 stands for, or -1. */
static int named_descriptor(const char *path) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX], real[PATH_MAX], descriptors[PATH_MAX], *end;
    long number = slash ? strtol(slash + 1, &end, 10) : -1;
    if (number < 0 || number > INT_MAX || *end || end == slash + 1)
        return -1;
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    return realpath(folder, real) && realpath("/dev/fd", descriptors) &&
                   strcmp(real, descriptors) == 0
               ? (int)number
               : -1;
}

/* Where a chain of links ends, even if no file is there yet. It stops at a descriptor's name, which
 * realpath would follow to the file. */
static char *follow_links(const char *path) {
    enum { MAX_LINKS = 40 };
    char *current = xprintf("%s", path), target[PATH_MAX];
    for (int links = 0; strcmp(path, "-") != 0 && named_descriptor(current) < 0; links++) {
        ssize_t length = readlink(current, target, sizeof target);
        if (length <= 0)
            break;
        const char *slash = *target == '/' ? NULL : strrchr(current, '/');
        char *next = xprintf("%.*s%.*s", slash ? (int)(slash + 1 - current) : 0, current,
                             (int)length, target);
        free(current);
        if (links == MAX_LINKS) {
            free(next);
            die("%s: %s", path, strerror(ELOOP));
        }
        current = next;
    }
    return current;
}

static bool ends_in(const char *path, size_t length, const char *suffix) {
    size_t count = strlen(suffix);
    return length >= count && strncasecmp(path + length - count, suffix, count) == 0;
}

bool name_has_format(const char *path, const char *suffix) {
    size_t length = strlen(path);
    return ends_in(path, length, suffix) ||
           (ends_in(path, length, ".zst") && ends_in(path, length - 4, suffix));
}

/* The ending of a name that promises another format than that of `start`, or NULL. */
static const char *false_ending(const char *path, const char *start) {
    static const struct {
        const char *ending, *start;
    } ours[] = {{".logits", "LOGITS/"}, {".npy", "\x93NUMPY"}, {".svg", "<"}, {".sweep", "SWEEP/"}};
    static const char *const others[] = {
        ".7z",   ".arrow",  ".bf16", ".bz2",         ".csv",     ".f16",   ".f32",    ".gguf",
        ".gz",   ".h5",     ".hdf5", ".html",        ".json",    ".jsonl", ".lz4",    ".mat",
        ".md",   ".ndjson", ".npz",  ".onnx",        ".parquet", ".pdf",   ".pickle", ".pkl",
        ".png",  ".pt",     ".pth",  ".safetensors", ".tar",     ".tgz",   ".tsv",    ".txt",
        ".xlsx", ".xml",    ".xz",   ".yaml",        ".yml",     ".zip"};
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        if (name_has_format(path, ours[i].ending) && strcmp(start, ours[i].start) != 0)
            return ours[i].ending;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (name_has_format(path, others[i]))
            return others[i];
    return strcmp(start, "SWEEP/") == 0 && name_has_format(path, ".zst") ? ".zst" : NULL;
}

static bool holds_bytes(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

/* In `--partial *.logits` the first dump is the output and not an input, so only its content can
 * protect it. A file that cannot be read is of another kind. */
static bool check_kind(struct error *error) {
    const char *path = outfile.path, *target = outfile.target;
    if (strcmp(path, "-") == 0 || named_descriptor(target) >= 0 || !holds_bytes(target))
        return true;
    int fd = open(target, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return failed(path, error);
    struct source *old = source_from_fd(fd, NULL, error);
    bool compressed, match;
    bool same = old && source_unwrap(old, 0, &compressed, error) &&
                source_starts_with(old, outfile.start, &match, error) && match;
    source_close(old);
    close(fd);
    return same || fail(error,
                        "%s exists and is a different kind of file, so it was not replaced; remove "
                        "it, or give another name",
                        path);
}

void outfile_check(const char *path, const char *start) {
    free(outfile.target);
    outfile.target = follow_links(path);
    outfile.path = path;
    outfile.start = start;
    must(check_kind(&failure));
    const char *ending = false_ending(path, start);
    if (ending)
        die("%s would not be a %s file; give a name that ends in %s", path, ending,
            strcmp(start, "SWEEP/") == 0 ? ".sweep"
                                         : ".logits or .logits.zst (pack also writes .npy)");
}

/* It has mode 0600. */
static int open_temporary(void) {
    char *name = xprintf("%s.part-XXXXXX", outfile.target);
    int fd = mkostemp(name, O_CLOEXEC), cause = errno;
    if (fd >= 0)
        outfile.temporary = name;
    else
        free(name);
    errno = cause;
    return fd;
}

FILE *outfile_open(const char *path, const char *start) {
    outfile_check(path, start);
    int descriptor = strcmp(path, "-") == 0 ? STDOUT_FILENO : named_descriptor(outfile.target);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!(outfile.over_rows && descriptor < 0 && guard_holds_rows(path)))
        must(guard_output(exists ? path : outfile.target, &failure));
    int fd = -1;
    if (descriptor >= 0)
        fd = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    else if (exists && !S_ISREG(status.st_mode))
        fd = open(path, O_WRONLY | O_CLOEXEC);
    else if (!exists || access(path, W_OK) == 0)
        fd = open_temporary();
    must((fd >= 0 && (outfile.stream = fdopen(fd, "w"))) || failed(path, &failure));
    if (isatty(fd))
        die("%s: will not write binary rows to a terminal", path);
    return outfile.stream;
}

bool outfile_ok(struct error *error) {
    return !ferror(outfile.stream) || failed(outfile.path, error);
}

bool outfile_replaces(void) {
    return outfile.temporary && holds_bytes(outfile.target);
}

/* The mode and group of the old file, or else of any new one, less what an input forbids. */
static void set_mode(void) {
    int fd = fileno(outfile.stream);
    struct stat old, own;
    mode_t mask = umask(077);
    umask(mask);
    bool exists = stat(outfile.target, &old) == 0;
    mode_t mode = exists ? old.st_mode & 0777 : 0666 & ~mask;
    if (exists && fchown(fd, (uid_t)-1, old.st_gid) != 0)
        mode &= mode_for_another_group(mode);
    if (fstat(fd, &own) == 0)
        fchmod(fd, mode & guard_widest_mode(own.st_gid));
}

static bool take_name(struct error *error) {
    if (rename(outfile.temporary, outfile.target) != 0)
        return failed(outfile.path, error);
    free(outfile.temporary);
    outfile.temporary = NULL;
    return true;
}

bool outfile_keep(struct error *error) {
    if (outfile.kept || !outfile.temporary)
        return true;
    set_mode();
    outfile.kept = outfile_replaces() || take_name(error);
    return outfile.kept;
}

bool outfile_finish(struct error *error) {
    int fd = fileno(outfile.stream);
    fflush(outfile.stream);
    if (!outfile_ok(error))
        return false;
    /* Without the sync, a power cut could leave an empty file in place of the old one. And some
     * file systems report a failed write only when a descriptor is closed. */
    if ((outfile.temporary && fsync(fd) != 0 && errno != EINVAL) || close(dup(fd)) != 0)
        return failed(outfile.path, error);
    outfile.finished = true;
    return outfile_keep(error);
}

void outfile_settle(void *unused, bool ok) {
    (void)unused;
    if (outfile.kept)
        set_mode(); /* more inputs may have been opened since */
    else if (outfile.temporary)
        unlink(outfile.temporary);
    if (!outfile.kept || !outfile.temporary)
        return;
    outfile.path = outfile.target;
    if (!ok || !outfile.finished)
        error_set(&failure, "the run failed, so %s is left as it was", outfile.path);
    else if (outfile.unread_pipe)
        error_set(&failure,
                  "the input pipe was not read to its end and may come from %s, so that file is "
                  "left as it was",
                  outfile.path);
    else if (check_kind(&failure) && take_name(&failure))
        return;
    /* Unlike die, this speaks after a signal too: it says where the rows are. */
    report("%s; the new output is in %s", failure.text, outfile.temporary);
    finish(STATUS_ERROR);
}
