/* Writing to descriptors, and temporary files. */
#ifndef IO_SINK_H
#define IO_SINK_H

#include "base/error.h"

#include <stddef.h>

bool write_all(int fd, const void *bytes, size_t count, struct error *error);

/* Creates a file of mode 0600 named `stem`, `suffix` and six random characters. The caller frees
 * `*path`. On failure it returns -1, with errno. */
int open_unique(const char *stem, const char *suffix, char **path);

/* A file in TMPDIR that has no name, or -1. */
int open_scratch(struct error *error);

#endif
