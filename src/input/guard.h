/* Keeps a run from writing to a file that it reads, and from writing two outputs to one file.
 *
 * Files are compared by device and inode, so links and redirections count. Each call notes a file
 * and fails if it clashes with one noted before, in either order. source_open, source_from_fd and
 * outfile_open make these calls themselves: only code that opens a file in another way has to.
 * As a path, "-" is standard input or standard output. Any thread may call. */
#ifndef INPUT_GUARD_H
#define INPUT_GUARD_H

#include "lib/base.h"

#include <sys/types.h>

/* A file that does not exist passes: opening it will say so. */
bool guard_input(const char *path, struct error *error);
bool guard_input_fd(int fd, const char *name, struct error *error);

/* An input that holds rows. They are noted before any output, as some are opened only later. */
bool guard_rows(const char *path, struct error *error);

/* Whether guard_rows has noted this file. */
bool guard_holds_rows(const char *path);

/* Fails if this file has been noted as an input. It notes nothing. */
bool guard_not_input(const char *path, struct error *error);

/* Once for each output. The file need not exist yet. */
bool guard_output(const char *path, struct error *error);

/* The members of another group get no more than everyone has. */
mode_t mode_for_another_group(mode_t mode);

/* The widest mode for a file of `group` that lets nobody use it who may not use every input. */
mode_t guard_widest_mode(gid_t group);

/* Writing to descriptors, and temporary files. */

bool write_all(int fd, const void *bytes, size_t count, struct error *error);

/* A file in TMPDIR that has no name, or -1. */
int open_scratch(struct error *error);

#endif
