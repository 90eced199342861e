/* SWEEP/1, the file that holds one shard of a sweep. In order: the line "SWEEP/1"; the layout;
 * every shape's total and then every draw's, or with --per-row each row's results; the extent; and
 * an FNV-1a hash of all that. Numbers are little-endian. Flags are stored by name.
 *
 * A shard that was given --columns is SWEEP/2. Its layout ends with the `extras`, the names of the
 * columns, and each chain's line. Each draw's total is followed by its `extra_total`. In a row,
 * each shape ends with `recorded_log_p`, and the draws are followed by their `alone_result`s.
 *
 * A shard of partial rows, or with --stop-token, is SWEEP/3. It is as SWEEP/2, with EXTRA_MARKS
 * among the `extras`. The totals end with each draw's `mark_total`, and a row ends with a byte of
 * marks for each draw. */
#ifndef FORMAT_SHARD_H
#define FORMAT_SHARD_H

#include "base/ids.h"
#include "base/pieces.h"
#include "base/row.h"
#include "format/sweep_layout.h"

#include <stdio.h>

#define SHARD_START "SWEEP/"

/* The next six structs are stored as they lie in memory, so their members may never change. */

/* A sum in units of 2^-52, low word first. It has room for 2^64 terms of up to 2^130. */
struct exact {
    uint64_t word[4];
};

struct shape_total {
    uint64_t rows, kept;
    struct exact mass, entropy, lost, gained;
    double most_lost;
};

struct draw_total {
    uint64_t top, recorded, agreeing, changed;
    struct exact negative_log_prob;
};

struct extra_total {
    uint64_t recorded_kept;
    struct exact negative_recorded_log_p;
    uint64_t eps_candidates, cpu_ns;
    uint64_t rows_without_eps, rows_without_cpu;
};

struct mark_total {
    uint64_t marks; /* of any row */
    uint64_t uncertain_rows;
};

/* A value of `input_ended`: every setting has met its stop token, so no later row counts. */
enum { INPUT_STOPPED = 2 };

/* Which rows a shard covers, and what is needed to check that shards belong together. */
struct shard_extent {
    uint64_t first, end;            /* its rows */
    uint64_t input_first;           /* the first row of its input */
    uint64_t first_hash, next_hash; /* of rows `first` and `end` */
    uint64_t input_ended;           /* 1 if there is no row `end`, or INPUT_STOPPED */
    uint64_t context_hash;          /* 0 unless its results depend on earlier rows */
    uint64_t bad_rows;
    uint64_t layout_hash;
};

uint64_t hash_row(const struct row *row);
uint64_t hash_context(const struct ids *prompt, const struct pieces *pieces); /* never 0 */

/* The same functions write a file and read it. When reading, a short file or an impossible value
 * sets `failed`. When writing, the caller checks the stream for errors. */
struct shard {
    FILE *file;
    bool reading, failed;
    uint64_t hash;
};

void shard_bytes(struct shard *shard, void *bytes, size_t count);

/* Returns the value written or read. Reading a value above `most` fails, and returns 0. */
uint64_t shard_number(struct shard *shard, uint64_t value, uint64_t most);

/* Comes first. Reading fills a zeroed layout. */
void shard_layout(struct shard *shard, struct sweep_layout *layout);
void shard_row(struct shard *shard, const struct sweep_layout *layout, struct row_results *row);

/* `bins` is the shape's histogram. For reading, it must be zeroed. */
void shard_shape_total(struct shard *shard, struct shape_total *total, uint64_t *bins,
                       size_t bin_count);
void shard_draw_total(struct shard *shard, struct draw_total *total);
void shard_extra_total(struct shard *shard, struct extra_total *total);

/* Ends a file that is being written. */
void shard_end(struct shard *shard, struct shard_extent *extent);

/* Checks the hash of the rest of the file, and reads its extent. Errors do not name the file. */
bool shard_check(FILE *file, struct shard_extent *extent, struct error *error);

#endif
