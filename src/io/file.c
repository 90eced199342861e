#include "io/device.h"

#include "io/interrupt.h"
#include "io/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIPE_BYTES = 1 << 20, TICK_MS = 200, STALL_TICKS = 10 };

bool file_read_at(const struct file_device *file, void *into, size_t count, uint64_t offset,
                  size_t *got, struct error *error) {
    for (*got = 0; *got < count;) {
        off_t at = (off_t)((uint64_t)file->start + offset + *got);
        ssize_t result = pread(file->fd, (char *)into + *got, count - *got, at);
        if (result < 0 && (errno != EINTR || interrupt_signal))
            return fail(error, "%s", strerror(errno));
        if (result == 0 && offset + *got < (uint64_t)file->size && !*got)
            return fail(error, FILE_SHRANK);
        if (result == 0)
            break;
        *got += result > 0 ? (size_t)result : 0;
    }
    return true;
}

static bool read_regular(struct device *device, void *into, size_t room, size_t *got,
                         struct error *error) {
    struct file_device *file = (struct file_device *)device;
    if (interrupt_signal)
        return fail(error, "interrupted");
    if (file->bounded && room > (uint64_t)file->size - file->position)
        room = (uint64_t)file->size - file->position;
    if (!file_read_at(file, into, room, file->position, got, error))
        return false;
    file->position += *got;
    return true;
}

/* Waits in ticks, so that a signal is seen even if it came early or to another thread. */
static bool await_bytes(const struct file_device *file, struct error *error) {
    struct pollfd request = {.fd = file->fd, .events = POLLIN};
    if (!interrupt_signal && poll(&request, 1, 0) > 0)
        return true;
    if (file->hooks.before_wait)
        file->hooks.before_wait(file->hooks.context);
    for (uint64_t ticks = 1; !interrupt_signal; ticks++) {
        int ready = poll(&request, 1, TICK_MS);
        if (ready > 0)
            return true;
        if (ready < 0 && errno != EINTR)
            return fail(error, "%s", strerror(errno));
        if (ticks == STALL_TICKS && file->hooks.stalled)
            file->hooks.stalled(file->hooks.context);
    }
    return fail(error, "interrupted");
}

static bool read_stream(struct device *device, void *into, size_t room, size_t *got,
                        struct error *error) {
    struct file_device *file = (struct file_device *)device;
    *got = 0;
    /* Never read past the end: a terminal would wait for another Ctrl-D. */
    while (!file->ended) {
        if (!await_bytes(file, error))
            return false;
        ssize_t result = read(file->fd, into, room);
        if (result > 0) {
            *got = (size_t)result;
            break;
        }
        file->ended = result == 0;
        if (result < 0 && errno != EINTR && errno != EAGAIN)
            return fail(error, "%s", strerror(errno));
    }
    return true;
}

static void close_file(struct device *device) {
    struct file_device *file = (struct file_device *)device;
    mapping_release(file->mapping);
    if (file->owned)
        close(file->fd);
    free(file);
}

static bool inspect(struct file_device *file, struct error *error) {
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return fail(error, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return fail(error, "is a folder; name the files in it");
    if (S_ISREG(status.st_mode)) {
        file->start = file->owned ? 0 : lseek(file->fd, 0, SEEK_CUR);
        file->size = status.st_size > file->start ? status.st_size - file->start : 0;
        file->device.read = read_regular;
    }
#ifdef F_SETPIPE_SZ
    if (S_ISFIFO(status.st_mode))
        fcntl(file->fd, F_SETPIPE_SZ, PIPE_BYTES); /* a refusal costs only speed */
#endif
    return true;
}

struct file_device *file_device_new(int fd, bool owned, const struct wait_hooks *hooks,
                                    struct error *error) {
    struct file_device value = {
        .device = {.read = read_stream, .close = close_file}, .fd = fd, .owned = owned, .size = -1};
    if (hooks)
        value.hooks = *hooks;
    struct file_device *file = malloc(sizeof *file);
    if (file ? inspect(&value, error) : fail_memory(error)) {
        *file = value;
        return file;
    }
    free(file);
    if (owned)
        close(fd);
    return NULL;
}

const void *file_map(struct file_device *file, uint64_t offset, size_t count, size_t alignment,
                     struct mapping **mapping) {
    uint64_t at = (uint64_t)file->start + offset;
    if (offset + count > (uint64_t)file->size || at % alignment)
        return NULL;
    if (!mapping_find(file->mapping, at, count)) {
        mapping_release(file->mapping);
        file->mapping = mapping_new(file->fd, at, count, (uint64_t)(file->start + file->size));
    }
    const void *bytes = mapping_find(file->mapping, at, count);
    if (bytes)
        *mapping = mapping_retain(file->mapping);
    return bytes;
}
