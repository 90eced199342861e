/* Checks that shards come from one sweep, and hold each of its rows exactly once. */
#ifndef ANALYSIS_SWEEP_COVERAGE_H
#define ANALYSIS_SWEEP_COVERAGE_H

#include "format/shard.h"

struct shard_entry {
    const char *path;
    struct shard_extent extent;
};

/* Also sorts the shards by their rows. `first` and `end` are --rows, or 0 and UINT64_MAX. */
bool coverage_check(struct shard_entry *shards, size_t count, uint64_t first, uint64_t end,
                    struct error *error);

#endif
