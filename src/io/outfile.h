/* The rule for every file that a command writes.
 *
 * A file is written under a temporary name. If its own name is free, it takes that name once it is
 * worth keeping. An old file is replaced only by outfile_settle, when the whole run has succeeded.
 * A link goes on pointing at the file. Pipes, devices and open descriptors ("-", /dev/stdout,
 * /dev/fd/3) are written in place. Errors name the file. */
#ifndef IO_OUTFILE_H
#define IO_OUTFILE_H

#include "base/error.h"

#include <stdio.h>

/* Start it zeroed. */
struct outfile {
    bool over_rows;   /* set by the caller: it may replace a file of rows that the run reads */
    bool unread_pipe; /* set by the caller: an input pipe may be bringing the old file's rows */
    FILE *stream;     /* write to it or to its descriptor, but not to both */
    const char *path, *start;
    char *target;    /* `path` with its links followed */
    char *temporary; /* NULL once the file has its name, or if it is written in place */
    bool kept, finished;
};

/* Whether a name ends in `suffix`, or in that and .zst, in any letter case. */
bool name_has_format(const char *path, const char *suffix);

/* `start` is the bytes that this kind of file starts with. Refuses an old file that has others, and
 * a name that promises another format. */
bool outfile_check(const char *path, const char *start, struct error *error);

/* Also refuses an input or another output of this run (see io/guard.h). `path` must outlive
 * the file, and `start` the run. */
bool outfile_open(struct outfile *file, const char *path, const char *start, struct error *error);

/* Fails if a write has. Call it right after writing, while errno still tells why. */
bool outfile_ok(const struct outfile *file, struct error *error);

/* Whether an old file that is not empty has the name. */
bool outfile_replaces(const struct outfile *file);

/* From here on the file outlives a failure or a kill: under its name, or beside an old file. */
bool outfile_keep(struct outfile *file, struct error *error);

/* Keeps the file, which is complete. */
bool outfile_finish(struct outfile *file, struct error *error);

/* Call it in any case. Removes a file that was not kept. */
void outfile_free(struct outfile *file);

/* The last step of a run, which writes at most one file. Replaces the old file, or fails with a
 * message that names the new one beside it. */
bool outfile_settle(bool succeeded, struct error *error);

#endif
