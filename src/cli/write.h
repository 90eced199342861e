/* The file that a command writes: a dump, a .npy array, a shard or a plot. */
#ifndef CLI_WRITE_H
#define CLI_WRITE_H

#include "cli/cli.h"
#include "input/guard.h"
#include "input/source.h"

/* files.c. A run writes at most one file, under a temporary name. If its own name is free, it takes
 * that name once it is worth keeping. An old file is replaced only when the whole run has
 * succeeded. A link goes on pointing at the file. Pipes, devices and open descriptors ("-",
 * /dev/stdout, /dev/fd/3) are written in place. Errors name the file. */

extern struct outfile {
    bool over_rows;   /* set by the caller: it may replace a file of rows that the run reads */
    bool unread_pipe; /* set by the caller: an input pipe may be bringing the old file's rows */
    FILE *stream;     /* write to it or to its descriptor, but not to both */
    const char *path, *start;
    char *target;    /* `path` with its links followed */
    char *temporary; /* NULL once the file has its name, or if it is written in place */
    bool kept, finished;
} outfile;

/* Whether a name ends in `suffix`, or in that and .zst, in any letter case. */
bool name_has_format(const char *path, const char *suffix);

/* `start` is the bytes that this kind of file starts with. Refuses an old file that has others, and
 * a name that promises another format. */
void outfile_check(const char *path, const char *start);

/* Also refuses an input or another output of this run (see input/guard.h). */
FILE *outfile_open(const char *path, const char *start);

/* Fails if a write has. Call it right after writing, while errno still tells why. */
bool outfile_ok(struct error *error);

/* Whether an old file that is not empty has the name. */
bool outfile_replaces(void);

/* From here on the file outlives a failure or a kill: under its name, or beside an old file. */
bool outfile_keep(struct error *error);

/* Keeps the file, which is complete. */
bool outfile_finish(struct error *error);

/* For at_end, as the last step. Removes a file that was not kept. One that was kept beside an old
 * file replaces it, or else a message names the new one. */
void outfile_settle(void *unused, bool ok);

/* writer.c: the dump or .npy array of pack and --record. */

extern struct dump_options {
    const char *path; /* -o or --record; "-" is standard output */
    const char *top, *note;
    bool keep_context;
} dump_options;

#define TOP_AUTO UINT32_MAX

/* The value of --top, or 0 for NULL. */
uint32_t parse_top(const char *text);

enum writer_mode {
    WRITER_PACK,   /* the file is kept only if it is finished, and then it counts its own rows */
    WRITER_RECORD, /* each row is written and kept before writer_row returns, to outlive a kill */
};

/* Refuses, before any work, a name that writer_open would refuse. */
void writer_check(enum writer_mode mode);

/* Applies --top to the header and to the rows to come. `sampler` stands before the first row, with
 * the chain that the header names, or is NULL; `repeatable` says that a replay has the same seed.
 */
void writer_apply_top(struct header *header, struct cursor *cursor,
                      const struct sample_sampler *sampler, bool repeatable);

/* Whether byte planes make this row, a sample of those to come, pack smaller. */
bool planes_pack_smaller(const struct header *header, const struct row *row);

/* Begins a sequence, and for the first one the file. Stores all of the header but its format, in
 * checksummed zstd if it says `compressed`. */
void writer_open(const struct header *header, enum writer_mode mode);

/* Stores the logits, and `token` if the header has tokens. It never rounds.
 * Nothing is written of a row whose file has shrunk. */
bool writer_row(const struct row_buffer *buffer, int32_t token, struct error *error);

/* A dump with no row never replaces a file: finishing it then fails. */
bool writer_finish(const struct cursor *cursor, struct error *error);

/* slice.c */

struct slice {
    struct cursor *cursor;
    struct sample_sampler *sampler; /* of the chain that the dump will name, or NULL */
    bool repeatable; /* its tokens are those of the run, and not of a new random seed */
    bool pass_bad_rows;
};

/* Goes to the sequence's first row among --rows. */
void slice_seek(struct slice slice);

/* The header of a dump that starts there, with --top and --note applied. It borrows from the input.
 * The sampler must not have moved on. */
const struct header *slice_header(void);

/* --record saves the rows of a run, with their tokens, the prompt and the flags. */

/* Before any input is opened. */
void recording_check_options(void);

/* Before a sequence's rows. With --rows, its header waits for recording_begin, as none of those may
 * be among them. */
void recording_seek(struct cursor *cursor, struct sample_sampler *sampler, bool followed,
                    uint64_t followed_first_row);

/* Before each row is sampled. */
void recording_begin(void);
bool recording_add(const struct row_buffer *buffer, int32_t token, struct error *error);

/* Also if it was never started. `whole` is false if the run failed. */
bool recording_finish(bool whole, struct error *error);

#endif
