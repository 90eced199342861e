/* Keeps a run from writing to a file that it reads, and from writing two outputs to one file.
 *
 * Files are compared by device and inode, so links and redirections count. Each call notes a file
 * and fails if it clashes with one noted before, in either order. source_open, source_from_fd and
 * sink_open make these calls themselves: only code that opens a file in another way has to.
 * As a path, "-" is standard input or standard output. Any thread may call. */
#ifndef IO_GUARD_H
#define IO_GUARD_H

#include "base/error.h"

/* A file that does not exist passes: opening it will say so. */
bool guard_input(const char *path, struct error *error);
bool guard_input_fd(int fd, const char *name, struct error *error);

/* An input that holds rows. They are noted before any output, as some are opened only later. */
bool guard_rows(const char *path, struct error *error);

/* Whether guard_rows has noted this file. */
bool guard_holds_rows(const char *path);

/* Once for each output. The file need not exist yet. */
bool guard_output(const char *path, struct error *error);

#endif
