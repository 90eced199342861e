/* The file in which a shard leaves its results: a line that names the format; the layout; the
 * totals, or with --per-row each row's results; the extent; and a hash of all that. Little-endian.
 */
#ifndef CLI_SWEEP_SHARD_H
#define CLI_SWEEP_SHARD_H

#include "cli/sweep/totals.h"

#include <stdio.h>

#define SHARD_START "SWEEP/"

/* Which rows a shard covers, and what is needed to tell that shards belong together. */
struct shard_extent {
    uint64_t first, end;            /* its rows */
    uint64_t input_first;           /* the first row of its input */
    uint64_t first_hash, next_hash; /* of rows `first` and `end` */
    uint64_t input_ended;           /* there is no row `end` */
    uint64_t context_hash;          /* 0 unless its results depend on the rows before it */
    uint64_t bad_rows;
    uint64_t layout_hash;
};

/* The same calls write a file and read it. When reading, `failed` is set by a short file or by a
 * value that cannot be right; when writing, the stream's error is the caller's to look at. */
struct shard {
    FILE *file;
    bool reading, failed;
    uint64_t hash;
};

uint64_t hash_row(const struct row *row);
uint64_t hash_context(const struct context *context); /* never 0 */

/* Starts at the top of the file. Reading fills a zeroed layout. */
void shard_layout(struct shard *shard, struct sweep_layout *layout);
void shard_row(struct shard *shard, const struct sweep_layout *layout, struct row_results *row);

/* Reading adds to the totals. */
void shard_totals(struct shard *shard, struct totals *totals);

/* Ends a file that is being written. */
void shard_end(struct shard *shard, struct shard_extent *extent);

/* Checks a whole file and reads its extent. Errors do not name the file. */
bool shard_check(FILE *file, struct shard_extent *extent, struct error *error);

#endif
