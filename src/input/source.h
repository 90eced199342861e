/* Bytes from files and pipes, plain or compressed. */
#ifndef INPUT_SOURCE_H
#define INPUT_SOURCE_H

#include "lib/base.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* The signal that asked the program to stop, or 0. cli sets it from a handler without
 * SA_RESTART, so a wait that fails with EINTR looks here and gives up if it is set. */
extern atomic_int interrupt_signal;

struct bytes {
    const unsigned char *at;
    size_t count;
};

static inline struct bytes bytes_from(struct bytes bytes, size_t start) {
    return (struct bytes){bytes.at + start, bytes.count - start};
}

enum match { MATCH_NO, MATCH_YES, MATCH_MORE };

/* Whether the bytes begin with `magic`, or yet may. */
enum match match_magic(struct bytes bytes, const char *magic);
bool bytes_start_with(struct bytes bytes, const char *prefix);

/* The bytes after a UTF-8 byte order mark, if they have one. */
struct bytes past_mark(struct bytes bytes);

/* Bytes from a file or a pipe, buffered so that a reader can look before it takes. No call waits
 * for more bytes than it was asked for. Errors do not name the file: the caller does. */

/* Either may be NULL. */
struct wait_hooks {
    void *context;
    void (*before_wait)(void *context); /* a read is about to block */
    void (*stalled)(void *context);     /* it has blocked for two seconds */
};

struct source;
struct mapping;

/* `hooks` may be NULL. A descriptor that the caller gave is left open. A file that is also an
 * output of this run is refused (see guard.h). */
struct source *source_open(const char *path, const struct wait_hooks *hooks, struct error *error);
struct source *source_from_fd(int fd, const struct wait_hooks *hooks, struct error *error);

/* For a file that the user names, where "-" is standard input; and its name for messages. */
struct source *source_open_argument(const char *path, const struct wait_hooks *hooks,
                                    struct error *error);
const char *argument_name(const char *path);

/* The text must outlast the source. */
struct source *source_from_text(const char *text, struct error *error);

/* Takes NULL too. */
void source_close(struct source *source);

/* If the bytes are zstd, the source gives their content from here on. */
bool source_unwrap(struct source *source, unsigned threads, bool *compressed, struct error *error);

/* The source gives only the data of an event stream from here on. It then has no size. */
bool source_unwrap_events(struct source *source, struct error *error);

/* Shows all that is buffered: at least `want` bytes, unless the end comes first. The view lasts
 * until the next call other than source_take. */
bool source_peek(struct source *source, size_t want, struct bytes *view, struct error *error);

/* The same for what has come, with no wait. */
struct bytes source_held(const struct source *source);

/* The same for all of a small file. If it must be `text`, a zero byte is an error. */
bool source_peek_all(struct source *source, unsigned limit_mib, bool text, struct bytes *view,
                     struct error *error);

/* Moves past `count` bytes of the last view. */
void source_take(struct source *source, size_t count);

/* Waits for more bytes only while those that have come agree with `prefix`. */
bool source_starts_with(struct source *source, const char *prefix, bool *match,
                        struct error *error);

/* `*done` falls short of `count` only at the end. */
bool source_read(struct source *source, void *into, size_t count, size_t *done,
                 struct error *error);
bool source_skip(struct source *source, uint64_t count, uint64_t *done, struct error *error);

/* Passes over as many whole frames of rows (see struct marker) as fit in `limit` bytes. */
bool source_skip_frames(struct source *source, uint64_t limit, uint64_t *done, struct error *error);

/* Says that reads of `size` bytes will follow, so that large ones can bypass the buffer. */
void source_expect(struct source *source, size_t size);

/* How many bytes were taken, and how many have arrived. */
uint64_t source_offset(const struct source *source);
uint64_t source_arrived(const struct source *source);

/* The size of a plain regular file, or -1. */
int64_t source_size(const struct source *source);

/* Moves to any offset of a source that has a size. */
void source_seek(struct source *source, uint64_t offset);

/* Gives a source a size, by copying the bytes not yet taken to a temporary file if it must. */
bool source_spool(struct source *source, struct error *error);

/* One temporary file with the content of files that are read many times. Start it zeroed. */
struct spool {
    int fd; /* open if there is any part */
    struct {
        struct spool_part *at;
        size_t count, capacity;
    } parts;
};

/* source_spool for a source of which nothing was taken, and which is opened many times: only the
 * first call with a `number` copies it. The spool must outlive the source. */
bool source_spool_once(struct source *source, struct spool *spool, size_t number,
                       struct error *error);

/* Sets `*source` to a new one for that copy, or to NULL if it has not been made. */
bool spool_open(const struct spool *spool, size_t number, struct source **source,
                struct error *error);
void spool_close(struct spool *spool);

/* Takes `count` bytes without copying them, and a reference to their mapping. NULL, with nothing
 * taken, if they cannot be mapped at a multiple of `alignment`. */
const void *source_map(struct source *source, size_t count, size_t alignment,
                       struct mapping **mapping);

/* The same for a row, unless source_copy_rows has turned that off. */
const void *source_map_row(struct source *source, size_t count, size_t alignment,
                           struct mapping **mapping);
void source_copy_rows(struct source *source, bool copy);

/* A window of a regular file in memory, shared by reference count among threads. Reading a part
 * that the file has lost gives zeros rather than SIGBUS, and mapping_intact then says so. */

void mapping_release(struct mapping *mapping);

/* Reads those bytes from the file, leaving their pages untouched. False if not all came. */
bool mapping_copy(const struct mapping *mapping, const void *at, size_t count, void *into);

/* Whether all that was read of these bytes until now was the file's. */
bool mapping_intact(const struct mapping *mapping, const void *at, size_t count,
                    struct error *error);

/* What a source reads from: a file, a pipe, a zstd decoder or an event stream. */

struct device {
    /* Gives at least one byte, or none at the end. */
    bool (*read)(struct device *, void *into, size_t room, size_t *got, struct error *);
    /* Optional: gives the next bytes in place, until the next call, or none if they must be read.
     */
    bool (*lend)(struct device *, struct bytes *, struct error *);
    /* Optional: source_skip_frames. */
    bool (*skip_frames)(struct device *, uint64_t limit, uint64_t *done, struct error *);
    void (*close)(struct device *);
};

struct file_device {
    struct device device;
    int fd;
    bool owned, ended;
    bool bounded;            /* other bytes follow ours in the file */
    int64_t size;            /* from `start`; -1 unless a regular file */
    int64_t start;           /* where in the file our offset 0 lies */
    uint64_t position;       /* of the next read of a regular file */
    struct mapping *mapping; /* the latest window */
    struct wait_hooks hooks;
};

/* For any thread. `*got` falls short of `count` only at the end. */
bool file_read_at(const struct file_device *file, void *into, size_t count, uint64_t offset,
                  size_t *got, struct error *error);

/* Decompresses `packed`, which it owns; NULL if there is no memory. `file` is packed's, if that has
 * a size. */
struct device *unzstd_new(struct source *packed, const struct file_device *file, unsigned threads);

/* Before each zstd frame that we write stands a skippable frame, which zstd itself ignores. It
 * lets a reader check the frame whole, give it to another thread, or pass over it. */

#define MARKER_MAGIC 0x184D2A5BU

/* The most content in a frame: a row of 2^18 f32 logits, and some to spare. */
#define MAX_FRAME_CONTENT ((1U << 20) + (1U << 12))

struct marker {
    uint32_t magic, length; /* of the skippable frame; the length is that of the next four fields */
    uint32_t packed;        /* the bytes up to the next marker */
    uint32_t content;
    uint32_t only_rows; /* 1 if no part of a header is among them, else 0 */
    uint32_t check;     /* no frame's checksum covers the marker */
};

static inline struct marker marker_make(uint32_t packed, uint32_t content, uint32_t only_rows) {
    return (struct marker){MARKER_MAGIC, 16,        packed,
                           content,      only_rows, ~(packed + content + only_rows)};
}

/* The thread pool: tasks start in the order in which they were submitted. One thread at a time may
 * call these functions. */

/* The caller owns a task. It must stay in place until it is waited for, or the pool is freed. */
struct task {
    /* `thread` is 1 or more on the pool's threads, and 0 inside thread_pool_wait. */
    void (*run)(void *argument, unsigned thread);
    void *argument;

    /* The pool's own. */
    struct task *next;
    enum { TASK_QUEUED, TASK_RUNNING, TASK_DONE } state;
};

struct thread_pool;

/* Threads start only when tasks need them, `most` at most. They block the signals that stop the
 * program, so that such a signal interrupts the caller. */
struct thread_pool *thread_pool_new(unsigned most, struct error *error);

/* Waits for the running tasks, and drops the queued ones. Takes NULL too. */
void thread_pool_free(struct thread_pool *pool);

void thread_pool_submit(struct thread_pool *pool, struct task *task);

/* Runs the task itself if no thread has taken it. So a thread that cannot start costs only time. */
void thread_pool_wait(struct thread_pool *pool, struct task *task);

#endif
