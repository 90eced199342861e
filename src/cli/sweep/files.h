/* How many rows a sweep's files hold, and so where each lies in the stream. */
#ifndef CLI_SWEEP_FILES_H
#define CLI_SWEEP_FILES_H

#include "cli/arguments.h"

/* Adds the --rows that --only stands for to `flags`, which has the input's options. */
bool files_choose(const struct words *files, const char *only, struct flags *flags,
                  struct error *error);

/* The rows in all the files, or 0 if only reading them could tell. */
uint64_t files_total(const struct words *files, const struct flags *flags);

#endif
