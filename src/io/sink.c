#include "io/sink.h"

#include "io/guard.h"
#include "io/interrupt.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool write_all(int fd, const void *bytes, size_t count, struct error *error) {
    for (size_t done = 0; done < count;) {
        ssize_t result = write(fd, (const char *)bytes + done, count - done);
        if (result < 0 && (errno != EINTR || interrupt_signal))
            return fail(error, "%s", strerror(errno));
        done += result > 0 ? (size_t)result : 0;
    }
    return true;
}

/* Creates a file named `stem`, `suffix` and six random characters. */
static int create_unique(const char *stem, const char *suffix, char **path) {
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

int open_scratch(struct error *error) {
    const char *folder = getenv("TMPDIR");
    char *path;
    if (!folder || !*folder)
        folder = P_tmpdir;
    int fd = create_unique(folder, "/sample-", &path);
    if (fd < 0)
        error_set(error, "cannot make a temporary file in %s: %s", folder, strerror(errno));
    else
        unlink(path);
    free(path);
    return fd;
}

static mode_t new_file_mode(void) {
    mode_t mask = umask(077);
    umask(mask);
    return 0666 & ~mask;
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

static bool open_sink(struct sink *sink, const char *path, bool over_rows, struct error *error) {
    *sink = (struct sink){.fd = -1};
    bool standard = strcmp(path, "-") == 0;
    if (!(sink->path = standard ? strdup(path) : follow_links(path)))
        return fail(error, "%s", strerror(errno));
    int descriptor = standard ? STDOUT_FILENO : named_descriptor(sink->path);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!(over_rows && descriptor < 0 && guard_holds_rows(path)) &&
        !guard_output(exists ? path : sink->path, error))
        return false;
    if (descriptor >= 0) {
        sink->fd = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    } else if (exists && !S_ISREG(status.st_mode)) {
        sink->fd = open(path, O_WRONLY | O_CLOEXEC);
    } else if (!exists || access(path, W_OK) == 0) {
        sink->replaces = exists && status.st_size > 0;
        sink->fd = create_unique(sink->path, ".part-", &sink->temporary);
        if (sink->fd >= 0)
            fchmod(sink->fd, exists ? status.st_mode & 0777 : new_file_mode());
    }
    if (sink->fd < 0)
        return fail(error, "%s", strerror(errno));
    return !isatty(sink->fd) || fail(error, "will not write binary rows to a terminal");
}

bool sink_open(struct sink *sink, const char *path, struct error *error) {
    return open_sink(sink, path, false, error);
}

bool sink_open_over_rows(struct sink *sink, const char *path, struct error *error) {
    return open_sink(sink, path, true, error);
}

bool sink_publish(struct sink *sink, struct error *error) {
    if (sink->temporary && rename(sink->temporary, sink->path) != 0)
        return fail(error, "%s", strerror(errno));
    free(sink->temporary);
    sink->temporary = NULL;
    return true;
}

bool sink_finish(struct sink *sink, struct error *error) {
    /* Without the sync, a power cut could leave an empty file in place of the old one. */
    if (sink->temporary && fsync(sink->fd) != 0 && errno != EINVAL)
        return fail(error, "%s", strerror(errno));
    int result = close(sink->fd);
    sink->fd = -1;
    return result == 0 ? sink_publish(sink, error) : fail(error, "%s", strerror(errno));
}

void sink_free(struct sink *sink) {
    if (sink->fd >= 0)
        close(sink->fd);
    if (sink->temporary)
        unlink(sink->temporary);
    free(sink->temporary);
    free(sink->path);
    *sink = (struct sink){.fd = -1};
}
