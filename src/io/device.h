/* What a source reads from: a file, a pipe, a zstd decoder or an event stream. */
#ifndef IO_DEVICE_H
#define IO_DEVICE_H

#include "io/source.h"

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

/* Closes an owned descriptor on failure too. */
struct file_device *file_device_new(int fd, bool owned, const struct wait_hooks *hooks,
                                    struct error *error);

/* For any thread. `*got` falls short of `count` only at the end. */
bool file_read_at(const struct file_device *file, void *into, size_t count, uint64_t offset,
                  size_t *got, struct error *error);
const void *file_map(struct file_device *file, uint64_t offset, size_t count, size_t alignment,
                     struct mapping **mapping);

/* Decompresses `packed`, which it owns if it succeeds. `file` is packed's, if that has a size. */
struct device *unzstd_new(struct source *packed, const struct file_device *file, unsigned threads,
                          struct error *error);

/* Gives the data of the events in `lines`, which it owns if it succeeds. */
struct device *events_new(struct source *lines, struct error *error);

#endif
