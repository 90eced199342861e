/* One native dump that the engine's process writes, a whole row at a time. All need the lock. */
#ifndef PRELOAD_DUMP_H
#define PRELOAD_DUMP_H

#include "format/native_rows.h"

#include <sys/types.h>

struct dump {
    int fd;
    pid_t pid; /* of the process that may write it */
    char name[64];
    struct header shape;       /* it holds no lists */
    struct byte_array pending; /* the header, until the first row is written with it */
    int64_t size;
    uint64_t rows;
    bool unreplayable;
};

/* The file appears with the first row. */
struct dump *dump_new(const struct header *header, struct error *error);
void dump_free(struct dump *dump);

/* After a failure the file still holds only whole rows. */
bool dump_row(struct dump *dump, const struct row_buffer *buffer, int32_t token,
              struct error *error);

/* Takes back rows, to where `rows` and `size` once were. */
bool dump_rewind(struct dump *dump, uint64_t rows, int64_t size, struct error *error);

/* Says in the header that rows from this one on cannot be replayed, unless it says so already. */
bool dump_mark(struct dump *dump, uint64_t row, const char *reason, struct error *error);

#endif
