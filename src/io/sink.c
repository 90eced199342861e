#include "io/sink.h"

#include "io/interrupt.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

int open_unique(const char *stem, const char *suffix, char **path) {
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
    int fd = open_unique(folder, "/sample-", &path);
    if (fd < 0)
        error_set(error, "cannot make a temporary file in %s: %s", folder, strerror(errno));
    else
        unlink(path);
    free(path);
    return fd;
}
