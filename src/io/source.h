/* Bytes from a file or a pipe, buffered so that a reader can look before it takes. No call waits
 * for more bytes than it was asked for. Errors do not name the file: the caller does. */
#ifndef IO_SOURCE_H
#define IO_SOURCE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct bytes {
    const unsigned char *at;
    size_t count;
};

/* Either may be NULL. */
struct wait_hooks {
    void *context;
    void (*before_wait)(void *context); /* a read is about to block */
    void (*stalled)(void *context);     /* it has blocked for two seconds */
};

struct source;
struct mapping;

/* `hooks` may be NULL. A descriptor that the caller gave is left open. A file that is also an
 * output of this run is refused (see io/guard.h). */
struct source *source_open(const char *path, const struct wait_hooks *hooks, struct error *error);
struct source *source_from_fd(int fd, const struct wait_hooks *hooks, struct error *error);
void source_close(struct source *source);

/* If the bytes are zstd, the source gives their content from here on. */
bool source_unwrap(struct source *source, unsigned threads, bool *compressed, struct error *error);

/* The source gives only the data of an event stream from here on. It then has no size. */
bool source_unwrap_events(struct source *source, struct error *error);

/* Shows all that is buffered: at least `want` bytes, unless the end comes first. The view lasts
 * until the next call other than source_take. */
bool source_peek(struct source *source, size_t want, struct bytes *view, struct error *error);

/* Moves past `count` bytes of the last view. */
void source_take(struct source *source, size_t count);

/* Waits for more bytes only while those that have come agree with `prefix`. */
bool source_starts_with(struct source *source, const char *prefix, bool *match,
                        struct error *error);

/* `*done` falls short of `count` only at the end. */
bool source_read(struct source *source, void *into, size_t count, size_t *done,
                 struct error *error);
bool source_skip(struct source *source, uint64_t count, uint64_t *done, struct error *error);

/* Passes over as many whole frames of rows (see io/marker.h) as fit in `limit` bytes. */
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
void spool_close(struct spool *spool);

/* Takes `count` bytes without copying them, and a reference to their mapping. NULL, with nothing
 * taken, if they cannot be mapped at a multiple of `alignment`. */
const void *source_map(struct source *source, size_t count, size_t alignment,
                       struct mapping **mapping);

/* The same for a row, unless source_copy_rows has turned that off. */
const void *source_map_row(struct source *source, size_t count, size_t alignment,
                           struct mapping **mapping);
void source_copy_rows(struct source *source, bool copy);

#endif
