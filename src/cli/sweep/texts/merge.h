#ifndef CLI_SWEEP_TEXTS_MERGE_H
#define CLI_SWEEP_TEXTS_MERGE_H

#include "cli/arguments.h"

/* `sample sweep --merge` for shards of texts: joins them into what a single run prints. */
bool merge_text_shards(const struct arguments *arguments, struct error *error);

#endif
