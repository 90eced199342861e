/* Output files. */
#include "cli/write.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZSTD_STATIC_LINKING_ONLY /* for the name of one parameter, which may be refused */
#include <zstd.h>

/* Creates a file of mode 0600 named `stem`, `suffix` and six random characters. The caller frees
 * `*path`. On failure it returns -1, with errno. */
static int open_unique(const char *stem, const char *suffix, char **path) {
    if (asprintf(path, "%s%sXXXXXX", stem, suffix) < 0) {
        *path = NULL;
        return -1;
    }
    int fd = mkostemp(*path, O_CLOEXEC);
    if (fd < 0) {
        int cause = errno;
        free(*path);
        *path = NULL;
        errno = cause;
    }
    return fd;
}

/* The file that was kept beside an old one. */
static struct outfile waiting;

static bool failed(const struct outfile *file, struct error *error) {
    return fail(error, "%s: %s", file->path, strerror(errno));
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
 * realpath would follow to the file. NULL, with errno, on failure. */
static char *follow_links(const char *path) {
    enum { MAX_LINKS = 40 };
    char *current = strdup(path), target[PATH_MAX];
    for (int links = 0; current && named_descriptor(current) < 0; links++) {
        ssize_t length = readlink(current, target, sizeof target);
        if (length <= 0)
            break;
        const char *slash = *target == '/' ? NULL : strrchr(current, '/');
        char *next;
        errno = ELOOP;
        if (links == MAX_LINKS ||
            asprintf(&next, "%.*s%.*s", slash ? (int)(slash + 1 - current) : 0, current,
                     (int)length, target) < 0)
            next = NULL;
        free(current);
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
static bool check_kind(const char *path, const char *target, const char *start,
                       struct error *error) {
    if (strcmp(path, "-") == 0 || named_descriptor(target) >= 0 || !holds_bytes(target))
        return true;
    int fd = open(target, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(error, "%s: %s", path, strerror(errno));
    struct source *old = source_from_fd(fd, NULL, error);
    bool compressed, match;
    bool same = old && source_unwrap(old, 0, &compressed, error) &&
                source_starts_with(old, start, &match, error) && match;
    source_close(old);
    close(fd);
    return same || fail(error,
                        "%s exists and is a different kind of file, so it was not replaced; remove "
                        "it, or give another name",
                        path);
}

bool outfile_check(const char *path, const char *start, struct error *error) {
    char *target = follow_links(path);
    bool ok = target ? check_kind(path, target, start, error)
                     : fail(error, "%s: %s", path, strerror(errno));
    free(target);
    const char *ending = false_ending(path, start);
    return ok &&
           (!ending ||
            fail(error, "%s would not be a %s file; give a name that ends in %s", path, ending,
                 strcmp(start, "SWEEP/") == 0 ? ".sweep"
                                              : ".logits or .logits.zst (pack also writes .npy)"));
}

bool outfile_open(struct outfile *file, const char *path, const char *start, struct error *error) {
    file->path = path;
    file->start = start;
    if (!outfile_check(path, start, error))
        return false;
    bool standard = strcmp(path, "-") == 0;
    if (!(file->target = standard ? strdup(path) : follow_links(path)))
        return failed(file, error);
    int descriptor = standard ? STDOUT_FILENO : named_descriptor(file->target), fd = -1;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!(file->over_rows && descriptor < 0 && guard_holds_rows(path)) &&
        !guard_output(exists ? path : file->target, error))
        return false;
    if (descriptor >= 0)
        fd = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    else if (exists && !S_ISREG(status.st_mode))
        fd = open(path, O_WRONLY | O_CLOEXEC);
    else if (!exists || access(path, W_OK) == 0)
        fd = open_unique(file->target, ".part-", &file->temporary);
    if (fd >= 0 && (file->stream = fdopen(fd, "w")))
        return !isatty(fd) || fail(error, "%s: will not write binary rows to a terminal", path);
    (void)failed(file, error);
    if (fd >= 0)
        close(fd);
    return false;
}

bool outfile_ok(const struct outfile *file, struct error *error) {
    return !ferror(file->stream) || failed(file, error);
}

bool outfile_replaces(const struct outfile *file) {
    return file->temporary && holds_bytes(file->target);
}

/* The mode and group of the old file, or else of any new one, less what an input forbids. */
static void set_mode(const struct outfile *file) {
    int fd = fileno(file->stream);
    struct stat old, own;
    mode_t mask = umask(077);
    umask(mask);
    bool exists = stat(file->target, &old) == 0;
    mode_t mode = exists ? old.st_mode & 0777 : 0666 & ~mask;
    if (exists && fchown(fd, (uid_t)-1, old.st_gid) != 0)
        mode &= mode_for_another_group(mode);
    if (fstat(fd, &own) == 0)
        fchmod(fd, mode & guard_widest_mode(own.st_gid));
}

static bool take_name(struct outfile *file, struct error *error) {
    if (rename(file->temporary, file->target) != 0)
        return failed(file, error);
    free(file->temporary);
    file->temporary = NULL;
    return true;
}

bool outfile_keep(struct outfile *file, struct error *error) {
    if (file->kept || !file->temporary)
        return true;
    set_mode(file);
    file->kept = outfile_replaces(file) || take_name(file, error);
    return file->kept;
}

bool outfile_finish(struct outfile *file, struct error *error) {
    fflush(file->stream);
    if (!outfile_ok(file, error))
        return false;
    /* Without the sync, a power cut could leave an empty file in place of the old one. */
    if (file->temporary && fsync(fileno(file->stream)) != 0 && errno != EINVAL)
        return failed(file, error);
    /* Some file systems report a failed write only when a descriptor is closed. */
    if (close(dup(fileno(file->stream))) != 0)
        return failed(file, error);
    file->finished = true;
    return outfile_keep(file, error);
}

void outfile_free(struct outfile *file) {
    if (file->kept)
        set_mode(file); /* more inputs may have been opened since */
    if (file->stream)
        fclose(file->stream);
    if (file->temporary && file->kept) {
        waiting = *file;
        waiting.path = waiting.target;
    } else {
        if (file->temporary)
            unlink(file->temporary);
        free(file->temporary);
        free(file->target);
    }
    *file = (struct outfile){0};
}

bool outfile_settle(bool succeeded, struct error *error) {
    struct outfile *file = &waiting;
    if (!file->temporary)
        return true;
    if (!succeeded || !file->finished)
        error_set(error, "the run failed, so %s is left as it was", file->path);
    else if (file->unread_pipe)
        error_set(error,
                  "the input pipe was not read to its end and may come from %s, so that file is "
                  "left as it was",
                  file->path);
    else if (check_kind(file->path, file->target, file->start, error) && take_name(file, error))
        return true;
    struct error cause = *error;
    return fail(error, "%s; the new output is in %s", cause.text, file->temporary);
}

enum { LEVEL = 1, SEARCH_STEP = 1024, HUFFMAN_LITERALS = 1, SKIPPABLE_HEADER = 8 };

struct enzstd {
    ZSTD_CCtx *context;
    unsigned char frame[sizeof(struct marker) + ZSTD_COMPRESSBOUND(MAX_FRAME_CONTENT)];
};

struct enzstd *enzstd_new(struct error *error) {
    struct enzstd *self = malloc(sizeof *self);
    if (!self || !(self->context = ZSTD_createCCtx())) {
        free(self);
        (void)fail_memory(error);
        return NULL;
    }
    ZSTD_CCtx_setParameter(self->context, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(self->context, ZSTD_c_checksumFlag, 1);
    return self;
}

void enzstd_free(struct enzstd *self) {
    if (self)
        ZSTD_freeCCtx(self->context);
    free(self);
}

static void pad(ZSTD_outBuffer *out, size_t size) {
    uint32_t skippable[] = {ZSTD_MAGIC_SKIPPABLE_START,
                            (uint32_t)(size - out->pos - SKIPPABLE_HEADER)};
    memset((char *)out->dst + out->pos, 0, size - out->pos);
    memcpy((char *)out->dst + out->pos, skippable, sizeof skippable);
    out->pos = size;
}

/* A plane of logits has skewed bytes but few true repeats. Short matches there save under 1% and
 * slow unpacking by a third, so only long runs are looked for. That alone would also turn off the
 * coding of single bytes, which is all the gain. */
static void choose_search(ZSTD_CCtx *context, bool sparse) {
    size_t result =
        ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, HUFFMAN_LITERALS);
    ZSTD_CCtx_setParameter(context, ZSTD_c_targetLength,
                           sparse && !ZSTD_isError(result) ? SEARCH_STEP : 0);
}

/* Compresses a frame's worth of `content` from `*done` on, to `*size` bytes of `self->frame`. */
static bool compress(struct enzstd *self, struct bytes content, struct frame_plan plan,
                     size_t *done, size_t *size, struct error *error) {
    size_t first = *done;
    size_t end =
        content.count - first > MAX_FRAME_CONTENT ? first + MAX_FRAME_CONTENT : content.count;
    struct marker marker;
    ZSTD_outBuffer out = {self->frame + sizeof marker, sizeof self->frame - sizeof marker, 0};
    choose_search(self->context, plan.plane);
    ZSTD_CCtx_setPledgedSrcSize(self->context, end - first);
    while (*done < end) {
        size_t stop = plan.plane ? (*done / plan.plane + 1) * plan.plane : end;
        if (stop + plan.plane > content.count || stop > end)
            stop = end;
        ZSTD_inBuffer in = {content.at, stop, *done};
        size_t left =
            ZSTD_compressStream2(self->context, &out, &in, stop == end ? ZSTD_e_end : ZSTD_e_flush);
        if (left)
            return fail(error, "zstd: %s",
                        ZSTD_isError(left) ? ZSTD_getErrorName(left) : "no room");
        *done = stop;
    }
    if (plan.padded)
        pad(&out, ZSTD_compressBound(end - first) + SKIPPABLE_HEADER);
    marker = marker_make((uint32_t)out.pos, (uint32_t)(end - first), plan.only_rows);
    memcpy(self->frame, &marker, sizeof marker);
    *size = sizeof marker + out.pos;
    return true;
}

bool enzstd_write(struct enzstd *self, int fd, struct bytes content, struct frame_plan plan,
                  struct error *error) {
    for (size_t done = 0, size; done < content.count;)
        if (!compress(self, content, plan, &done, &size, error) ||
            !write_all(fd, self->frame, size, error))
            return false;
    return true;
}

bool enzstd_measure(struct enzstd *self, struct bytes content, struct frame_plan plan, size_t *size,
                    struct error *error) {
    *size = 0;
    for (size_t done = 0, part; done < content.count; *size += part)
        if (!compress(self, content, plan, &done, &part, error))
            return false;
    return true;
}
