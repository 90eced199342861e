#ifndef CLI_SWEEP_MERGE_H
#define CLI_SWEEP_MERGE_H

#include "cli/arguments.h"

/* `sample sweep --merge`: joins shards into what a single run prints. */
bool merge_shards(const struct arguments *arguments, struct error *error);

#endif
