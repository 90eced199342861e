#include "io/source.h"

#include "base/array.h"
#include "io/device.h"
#include "io/guard.h"
#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_READ = 4096, READ_AHEAD = 1 << 17, LARGE_READ = 1 << 15, GLANCE = 64 };

struct source {
    struct device *device;
    struct file_device *file; /* the device, if it is a plain regular file */
    struct bytes held;        /* arrived and not taken: in `buffer`, or lent by the device */
    unsigned char *buffer;
    size_t capacity;
    size_t read_ahead;
    uint64_t arrived;
    bool copy_rows;
};

static void attach_file(struct source *source, struct file_device *file) {
    source->device = &file->device;
    source->file = file->size >= 0 ? file : NULL;
}

static struct source *source_new(int fd, bool owned, const struct wait_hooks *hooks,
                                 struct error *error) {
    struct file_device *file = file_device_new(fd, owned, hooks, error);
    if (!file)
        return NULL;
    struct source *source = calloc(1, sizeof *source);
    if (!source) {
        file->device.close(&file->device);
        (void)fail_memory(error);
        return NULL;
    }
    attach_file(source, file);
    source->read_ahead = READ_AHEAD;
    return source;
}

struct source *source_open(const char *path, const struct wait_hooks *hooks, struct error *error) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_set(error, "%s", strerror(errno));
    else if (guard_input_fd(fd, path, error))
        return source_new(fd, true, hooks, error);
    else
        close(fd);
    return NULL;
}

struct source *source_from_fd(int fd, const struct wait_hooks *hooks, struct error *error) {
    return fd != STDIN_FILENO || guard_input("-", error) ? source_new(fd, false, hooks, error)
                                                         : NULL;
}

void source_close(struct source *source) {
    if (!source)
        return;
    source->device->close(source->device);
    free(source->buffer);
    free(source);
}

static bool starts_with_zstd(struct source *source, bool *match, struct error *error) {
    struct bytes view;
    if (!source_peek(source, 1, &view, error))
        return false;
    bool skippable = view.count && (view.at[0] & 0xF0) == 0x50;
    char magic[] = "\x50\x2A\x4D\x18";
    if (skippable)
        magic[0] = (char)view.at[0];
    return source_starts_with(source, skippable ? magic : "\x28\xB5\x2F\xFD", match, error);
}

/* Puts a decoder between the source and its bytes. */
static bool decode(struct source *source, bool events, unsigned threads, struct error *error) {
    struct source *inner = malloc(sizeof *inner);
    if (!inner)
        return fail_memory(error);
    *inner = *source;
    struct device *device =
        events ? events_new(inner, error) : unzstd_new(inner, inner->file, threads, error);
    if (!device) {
        free(inner);
        return false;
    }
    *source = (struct source){.device = device, .read_ahead = READ_AHEAD};
    return true;
}

bool source_unwrap(struct source *source, unsigned threads, bool *compressed, struct error *error) {
    return starts_with_zstd(source, compressed, error) &&
           (!*compressed || decode(source, false, threads, error));
}

bool source_unwrap_events(struct source *source, struct error *error) {
    return decode(source, true, 0, error);
}

/* Moves what is held to the start of a buffer of at least `size` bytes. */
static bool gather(struct source *source, size_t size, struct error *error) {
    unsigned char *old = NULL;
    if (size > source->capacity) {
        size_t capacity = size > 2 * source->capacity ? size : 2 * source->capacity;
        unsigned char *grown = malloc(capacity);
        if (!grown)
            return fail_memory(error);
        old = source->buffer;
        source->buffer = grown;
        source->capacity = capacity;
    }
    if (source->held.count && source->held.at != source->buffer)
        memmove(source->buffer, source->held.at, source->held.count);
    source->held.at = source->buffer;
    free(old);
    return true;
}

static bool fill(struct source *source, size_t want, struct error *error) {
    struct device *device = source->device;
    if (device->lend && !source->held.count) {
        if (!device->lend(device, &source->held, error))
            return false;
        source->arrived += source->held.count;
        if (source->held.count >= want)
            return true;
    }
    size_t ahead = source->arrived ? source->read_ahead : FIRST_READ;
    size_t size = want > source->held.count + ahead ? want : source->held.count + ahead;
    if (!gather(source, size, error))
        return false;
    for (size_t got = 1; got && source->held.count < want;) {
        size_t count = source->held.count;
        if (!device->read(device, source->buffer + count, size - count, &got, error))
            return false;
        source->held.count += got;
        source->arrived += got;
    }
    return true;
}

bool source_peek(struct source *source, size_t want, struct bytes *view, struct error *error) {
    if (source->held.count < want && !fill(source, want, error))
        return false;
    *view = source->held;
    return true;
}

void source_take(struct source *source, size_t count) {
    if (count)
        source->held = (struct bytes){source->held.at + count, source->held.count - count};
}

bool source_starts_with(struct source *source, const char *prefix, bool *match,
                        struct error *error) {
    *match = true;
    for (size_t i = 0; *match && prefix[i]; i++) {
        struct bytes view;
        if (!source_peek(source, i + 1, &view, error))
            return false;
        *match = view.count > i && view.at[i] == (unsigned char)prefix[i];
    }
    return true;
}

bool source_read(struct source *source, void *into, size_t count, size_t *done,
                 struct error *error) {
    size_t got = 1;
    for (*done = 0; got && *done < count; *done += got) {
        unsigned char *next = (unsigned char *)into + *done;
        size_t left = count - *done;
        if (!source->held.count && left >= LARGE_READ) {
            if (!source->device->read(source->device, next, left, &got, error))
                return false;
            source->arrived += got;
            continue;
        }
        struct bytes view;
        if (!source_peek(source, 1, &view, error))
            return false;
        got = view.count < left ? view.count : left;
        if (got)
            memcpy(next, view.at, got);
        source_take(source, got);
    }
    return true;
}

bool source_skip(struct source *source, uint64_t count, uint64_t *done, struct error *error) {
    uint64_t offset = source_offset(source);
    uint64_t size = source->file ? (uint64_t)source->file->size : 0;
    *done = 0;
    if (offset < size) {
        *done = count < size - offset ? count : size - offset;
        source_seek(source, offset + *done);
    }
    for (size_t got = 1; got && *done < count; *done += got) {
        uint64_t left = count - *done;
        struct bytes view = source->held;
        if (!view.count &&
            !source_peek(source, left < READ_AHEAD ? left : READ_AHEAD, &view, error))
            return false;
        got = view.count < left ? view.count : left;
        source_take(source, got);
    }
    return true;
}

bool source_skip_frames(struct source *source, uint64_t limit, uint64_t *done,
                        struct error *error) {
    *done = 0;
    if (source->held.count || !source->device->skip_frames)
        return true;
    bool ok = source->device->skip_frames(source->device, limit, done, error);
    source->arrived += *done;
    return ok;
}

void source_expect(struct source *source, size_t size) {
    source->read_ahead = size >= LARGE_READ ? GLANCE : READ_AHEAD;
}

uint64_t source_offset(const struct source *source) {
    return source->arrived - source->held.count;
}

uint64_t source_arrived(const struct source *source) {
    return source->arrived;
}

int64_t source_size(const struct source *source) {
    return source->file ? source->file->size : -1;
}

void source_seek(struct source *source, uint64_t offset) {
    uint64_t now = source_offset(source);
    if (now <= offset && offset <= source->arrived) {
        source_take(source, offset - now);
        return;
    }
    source->held.count = 0;
    source->arrived = source->file->position = offset;
}

static bool copy_rest(struct source *source, int fd, struct error *error) {
    struct bytes view;
    do {
        if (!source_peek(source, READ_AHEAD, &view, error))
            return false;
        if (!write_all(fd, view.at, view.count, error))
            return fail_in(error, "cannot copy it to a temporary file (see TMPDIR)");
        source_take(source, view.count);
    } while (view.count);
    return true;
}

/* Goes on reading from a copy, in which the source's offset 0 would lie at `start`. */
static bool attach_copy(struct source *source, int fd, bool owned, int64_t start, uint64_t offset,
                        int64_t size, struct error *error) {
    struct file_device *file = file_device_new(fd, owned, NULL, error);
    if (!file)
        return false;
    file->start = start;
    file->size = size;
    file->bounded = true;
    file->position = source->arrived = offset;
    source->held = (struct bytes){0};
    source->device->close(source->device);
    attach_file(source, file);
    return true;
}

bool source_spool(struct source *source, struct error *error) {
    if (source->file)
        return true;
    uint64_t offset = source_offset(source);
    int fd = open_scratch(error);
    if (fd < 0)
        return false;
    if (!copy_rest(source, fd, error)) {
        close(fd);
        return false;
    }
    return attach_copy(source, fd, true, -(int64_t)offset, offset, (int64_t)source->arrived, error);
}

struct spool_part {
    bool copied;
    int64_t start, size;
};

bool source_spool_once(struct source *source, struct spool *spool, size_t number,
                       struct error *error) {
    if (source->file)
        return true;
    while (spool->parts.count <= number) {
        if (!array_grow(&spool->parts, 1, error) ||
            (!spool->parts.count && (spool->fd = open_scratch(error)) < 0))
            return false;
        spool->parts.at[spool->parts.count++] = (struct spool_part){0};
    }
    struct spool_part *part = &spool->parts.at[number];
    if (!part->copied) {
        if ((part->start = lseek(spool->fd, 0, SEEK_END)) < 0)
            return fail(error, "%s", strerror(errno));
        if (!(part->copied = copy_rest(source, spool->fd, error)))
            return false;
        part->size = (int64_t)source->arrived;
    }
    return attach_copy(source, spool->fd, false, part->start, 0, part->size, error);
}

void spool_close(struct spool *spool) {
    if (spool->parts.count)
        close(spool->fd);
    free(spool->parts.at);
}

const void *source_map(struct source *source, size_t count, size_t alignment,
                       struct mapping **mapping) {
    uint64_t offset = source_offset(source);
    const void *at =
        source->file ? file_map(source->file, offset, count, alignment, mapping) : NULL;
    if (at)
        source_seek(source, offset + count);
    return at;
}

const void *source_map_row(struct source *source, size_t count, size_t alignment,
                           struct mapping **mapping) {
    return source->copy_rows ? NULL : source_map(source, count, alignment, mapping);
}

void source_copy_rows(struct source *source, bool copy) {
    source->copy_rows = copy;
}
