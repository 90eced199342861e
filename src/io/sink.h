/* An output file, written under a temporary name and then renamed. A link goes on pointing at it.
 * Pipes, devices and open descriptors ("-", /dev/stdout, /dev/fd/3) are written in place. */
#ifndef IO_SINK_H
#define IO_SINK_H

#include "base/error.h"

#include <stddef.h>

struct sink {
    int fd;
    char *path;      /* where it is to appear */
    char *temporary; /* where it is until then; NULL once it has, or if written in place */
    bool replaces;   /* a file that is not empty is at `path` */
};

/* Refuses a file that is also an input or another output of this run (see io/guard.h). */
bool sink_open(struct sink *sink, const char *path, struct error *error);

/* The same, but it may replace a file of rows that the run reads. */
bool sink_open_over_rows(struct sink *sink, const char *path, struct error *error);

/* Gives the file its name. Writing may go on. */
bool sink_publish(struct sink *sink, struct error *error);

/* Closes the file, and then publishes it. */
bool sink_finish(struct sink *sink, struct error *error);

/* Call it last in any case. Removes a file that was not published. */
void sink_free(struct sink *sink);

bool write_all(int fd, const void *bytes, size_t count, struct error *error);

/* A file in TMPDIR that has no name, or -1. */
int open_scratch(struct error *error);

#endif
