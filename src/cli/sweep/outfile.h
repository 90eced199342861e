/* A stream to a file that appears by rename, complete or not at all. */
#ifndef CLI_SWEEP_OUTFILE_H
#define CLI_SWEEP_OUTFILE_H

#include "io/sink.h"

#include <stdio.h>

/* A zeroed one can be freed. Errors name the file. */
struct outfile {
    const char *path;
    struct sink sink;
    FILE *stream;
};

/* Replaces only a file that is empty or has the same `start`. In `--partial *.logits` the first
 * dump is the output and not an input, so io/guard.h cannot protect it. */
bool outfile_open(struct outfile *file, const char *path, const char *start, struct error *error);

/* Fails if a write has. Call it right after writing, while errno still tells why. */
bool outfile_ok(const struct outfile *file, struct error *error);
bool outfile_finish(struct outfile *file, struct error *error);
void outfile_free(struct outfile *file);

#endif
