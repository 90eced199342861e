/* Bytes from a file or a pipe. */
#include "input/source.h"
#include "input/guard.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

atomic_int interrupt_signal;

enum match match_magic(struct bytes bytes, const char *magic) {
    size_t length = strlen(magic);
    size_t shown = bytes.count < length ? bytes.count : length;
    if (shown && memcmp(bytes.at, magic, shown) != 0)
        return MATCH_NO;
    return shown == length ? MATCH_YES : MATCH_MORE;
}

bool bytes_start_with(struct bytes bytes, const char *prefix) {
    return match_magic(bytes, prefix) == MATCH_YES;
}

struct bytes past_mark(struct bytes bytes) {
    return bytes_start_with(bytes, "\xEF\xBB\xBF") ? bytes_from(bytes, 3) : bytes;
}

/* Windows keep the page tables small however long the file is. They start on a huge page. */
#define WINDOW_BYTES ((uint64_t)32 << 20)
#define WINDOW_ALIGNMENT ((uint64_t)2 << 20)

struct mapping {
    atomic_uint references;
    int fd; /* a duplicate, since rows outlive their reader */
    unsigned char *at;
    uint64_t offset;
    size_t count;
};

/* Every page that the SIGBUS handler replaced with zeros lies between these addresses. */
static atomic_uintptr_t lost_first = UINTPTR_MAX, lost_end;

static void replace_lost_page(int number, siginfo_t *info, void *context) {
    (void)context;
    uintptr_t size = (uintptr_t)getpagesize();
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % size;
    uintptr_t first = lost_first, end = lost_end, address = (uintptr_t)page;
    while (address < first && !atomic_compare_exchange_weak(&lost_first, &first, address))
        ;
    while (address + size > end && !atomic_compare_exchange_weak(&lost_end, &end, address + size))
        ;
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    if (info->si_code != BUS_ADRERR || mmap(page, size, PROT_READ, flags, -1, 0) == MAP_FAILED) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

/* Maps at least `count` bytes from `offset`, or returns NULL. */
static struct mapping *mapping_new(int fd, uint64_t offset, size_t count, uint64_t file_size) {
    struct sigaction action = {.sa_sigaction = replace_lost_page, .sa_flags = SA_SIGINFO};
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    uint64_t end = offset + (count > WINDOW_BYTES ? count : WINDOW_BYTES);
    atomic_init(&mapping->references, 1);
    mapping->offset = offset - offset % WINDOW_ALIGNMENT;
    mapping->count = (end < file_size ? end : file_size) - mapping->offset;
    mapping->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    mapping->at = mmap(NULL, mapping->count, PROT_READ, MAP_SHARED, fd, (off_t)mapping->offset);
    if (mapping->at != MAP_FAILED && mapping->fd >= 0 && sigaction(SIGBUS, &action, NULL) == 0)
        return mapping;
    mapping_release(mapping);
    return NULL;
}

/* The address of those bytes of the file, or NULL if `mapping` is NULL or lacks any of them. */
static const void *mapping_find(const struct mapping *mapping, uint64_t offset, size_t count) {
    if (!mapping || offset < mapping->offset || offset + count > mapping->offset + mapping->count)
        return NULL;
    return mapping->at + (offset - mapping->offset);
}

void mapping_release(struct mapping *mapping) {
    if (!mapping || --mapping->references)
        return;
    if (mapping->at != MAP_FAILED)
        munmap(mapping->at, mapping->count);
    if (mapping->fd >= 0)
        close(mapping->fd);
    free(mapping);
}

static uint64_t offset_of(const struct mapping *mapping, const void *at) {
    return mapping->offset + (uint64_t)((const unsigned char *)at - mapping->at);
}

bool mapping_copy(const struct mapping *mapping, const void *at, size_t count, void *into) {
    return pread(mapping->fd, into, count, (off_t)offset_of(mapping, at)) == (ssize_t)count;
}

#define FILE_SHRANK "the file shrank while it was being read"

/* The rest of the page in which a file now ends reads as zeros with no signal, so the size is
 * checked too. The kernel lowers it before it clears that page. */
bool mapping_intact(const struct mapping *mapping, const void *at, size_t count,
                    struct error *error) {
    uint64_t end = offset_of(mapping, at) + count;
    struct stat status;
    if (fstat(mapping->fd, &status) != 0 || (uint64_t)status.st_size < end)
        return fail(error, FILE_SHRANK);
    if ((uintptr_t)at < lost_end && (uintptr_t)at + count > lost_first)
        return fail(error, FILE_SHRANK ", or its disk failed");
    return true;
}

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

/* Closes an owned descriptor on failure too. */
static struct file_device *file_device_new(int fd, bool owned, const struct wait_hooks *hooks,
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

static const void *file_map(struct file_device *file, uint64_t offset, size_t count,
                            size_t alignment, struct mapping **mapping) {
    uint64_t at = (uint64_t)file->start + offset;
    if (offset + count > (uint64_t)file->size || at % alignment)
        return NULL;
    if (!mapping_find(file->mapping, at, count)) {
        mapping_release(file->mapping);
        file->mapping = mapping_new(file->fd, at, count, (uint64_t)(file->start + file->size));
    }
    const void *bytes = mapping_find(file->mapping, at, count);
    if (bytes)
        (*mapping = file->mapping)->references++;
    return bytes;
}

/* Gives the data of a stream of server-sent events, as the HTML standard defines them. A line ends
 * with CR, LF or both. Lines that are no field, such as plain JSON, pass as they are. */

enum { LONGEST_NAME = 64 };

struct events {
    struct device device;
    struct source *lines;
    bool in_line, wanted;
};

/* Takes the name of the line's field, if it has one. A comment is a field with an empty name, and
 * an older llama-server sends its errors in a field of their own. */
static bool start_line(struct events *self, struct error *error) {
    struct bytes view;
    size_t length = 0;
    do {
        if (!source_peek(self->lines, length + 1, &view, error))
            return false;
    } while (length < view.count && (isalnum(view.at[length]) || view.at[length] == '-') &&
             ++length < LONGEST_NAME);
    bool field = length < view.count && view.at[length] == ':';
    self->in_line = true;
    self->wanted = !field || (length == 4 && !memcmp(view.at, "data", 4)) ||
                   (length == 5 && !memcmp(view.at, "error", 5));
    bool bare_name = length < view.count && (view.at[length] == '\r' || view.at[length] == '\n') &&
                     ((length == 4 && !memcmp(view.at, "data", 4)) ||
                      (length == 2 && !memcmp(view.at, "id", 2)));
    source_take(self->lines, field ? length + 1 : bare_name ? length : 0);
    return true;
}

static bool read_data(struct device *device, void *into, size_t room, size_t *got,
                      struct error *error) {
    struct events *self = (struct events *)device;
    for (*got = 0; !*got;) {
        struct bytes view;
        if ((!self->in_line && !start_line(self, error)) ||
            !source_peek(self->lines, 1, &view, error))
            return false;
        if (!view.count)
            break;
        size_t count = 0;
        for (; self->in_line && count < view.count && count < room; count++)
            self->in_line = view.at[count] != '\n' && view.at[count] != '\r';
        if (self->wanted)
            memcpy(into, view.at, *got = count);
        source_take(self->lines, count);
    }
    return true;
}

static void close_events(struct device *device) {
    source_close(((struct events *)device)->lines);
    free(device);
}

/* Gives the data of the events in `lines`, which it owns. NULL if there is no memory. */
static struct device *events_new(struct source *lines) {
    struct events *self = malloc(sizeof *self);
    if (self)
        *self =
            (struct events){.device = {.read = read_data, .close = close_events}, .lines = lines};
    return (struct device *)self;
}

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

struct source *source_open_argument(const char *path, const struct wait_hooks *hooks,
                                    struct error *error) {
    return strcmp(path, "-") == 0 ? source_from_fd(STDIN_FILENO, hooks, error)
                                  : source_open(path, hooks, error);
}

const char *argument_name(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

struct text_device {
    struct device device;
    const char *rest;
};

static bool text_read(struct device *device, void *into, size_t room, size_t *got,
                      struct error *error) {
    struct text_device *text = (struct text_device *)device;
    (void)error;
    memcpy(into, text->rest, *got = strnlen(text->rest, room));
    text->rest += *got;
    return true;
}

static void text_close(struct device *device) {
    free(device);
}

struct source *source_from_text(const char *text, struct error *error) {
    struct source *source = malloc(sizeof *source);
    struct text_device *device = source ? malloc(sizeof *device) : NULL;
    if (!device) {
        free(source);
        error_set_memory(error);
        return NULL;
    }
    *device = (struct text_device){{.read = text_read, .close = text_close}, text};
    *source = (struct source){.device = &device->device, .read_ahead = READ_AHEAD};
    return source;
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
    struct device *device = events ? events_new(inner) : unzstd_new(inner, inner->file, threads);
    if (!device) {
        free(inner);
        return fail_memory(error);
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

struct bytes source_held(const struct source *source) {
    return source->held;
}

bool source_peek_all(struct source *source, unsigned limit_mib, bool text, struct bytes *view,
                     struct error *error) {
    size_t limit = (size_t)limit_mib << 20;
    for (size_t want = 1 << 16; source_size(source) <= (int64_t)limit;
         want = want < limit / 2 ? 2 * want : limit) {
        if (!source_peek(source, want + 1, view, error))
            return false;
        if (text && view->count && memchr(view->at, 0, view->count))
            return fail(error, "this is not plain text; save it as UTF-8");
        if (view->count <= want)
            return true;
        if (want == limit)
            break;
    }
    return fail(error, "it is past the limit of %u MiB", limit_mib);
}

void source_take(struct source *source, size_t count) {
    if (count)
        source->held = bytes_from(source->held, count);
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

bool spool_open(const struct spool *spool, size_t number, struct source **source,
                struct error *error) {
    const struct spool_part *part = number < spool->parts.count ? &spool->parts.at[number] : NULL;
    *source = NULL;
    return !part || !part->copied ||
           ((*source = source_new(spool->fd, false, NULL, error)) &&
            attach_copy(*source, spool->fd, false, part->start, 0, part->size, error));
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
