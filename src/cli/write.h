/* The files that commands write. */
#ifndef CLI_WRITE_H
#define CLI_WRITE_H

#include "cli/runner.h"
#include "input/guard.h"
#include "input/source.h"

#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>

/* The rule for every file that a command writes.
 *
 * A file is written under a temporary name. If its own name is free, it takes that name once it is
 * worth keeping. An old file is replaced only by outfile_settle, when the whole run has succeeded.
 * A link goes on pointing at the file. Pipes, devices and open descriptors ("-", /dev/stdout,
 * /dev/fd/3) are written in place. Errors name the file. */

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

/* Writes marked, checksummed zstd frames (see io/marker.h). */

struct enzstd;

struct frame_plan {
    bool only_rows;
    size_t plane; /* the size of a byte plane, each to be coded by its own statistics; or 0 */
    bool padded;  /* takes the same room whatever the bytes are, so that it can be rewritten */
};

struct enzstd *enzstd_new(struct error *error);
void enzstd_free(struct enzstd *self);

/* Writes `content` as one frame, or as several if it is too large. */
bool enzstd_write(struct enzstd *self, int fd, struct bytes content, struct frame_plan plan,
                  struct error *error);

/* The bytes that enzstd_write would write. */
bool enzstd_measure(struct enzstd *self, struct bytes content, struct frame_plan plan, size_t *size,
                    struct error *error);

/* Writes native dumps and .npy arrays, by the rule of io/outfile.h. */

enum writer_mode {
    WRITER_PACK,   /* the file is kept only if it is finished */
    WRITER_RECORD, /* each row is written and kept before writer_row returns, to outlive a kill */
};

struct writer;

/* Refuses, before any work, a name that writer_open would refuse. */
bool writer_check(const char *path, enum writer_mode mode, struct error *error);

/* Sets `header->planes` if they make this row, a sample of those to come, pack smaller. */
bool writer_choose_layout(struct header *header, const struct row *row, struct error *error);

/* Stores all of the header but its format, in checksummed zstd if it says `compressed`. With
 * `texts`, its vocab must outlive the writer, as `path` must.
 * "-" is standard output. A pack in a file counts its own rows; a recording does not. */
struct writer *writer_open(const char *path, const struct header *header, enum writer_mode mode,
                           struct error *error);

/* Stores the logits, and `token` if the header has tokens. It never rounds.
 * Nothing is written of a row whose file has shrunk. */
bool writer_row(struct writer *writer, const struct row_buffer *buffer, int32_t token,
                struct error *error);

/* Says that the rows came from a pipe that was not read to its end, so no old file is replaced. */
void writer_note_unread_pipe(struct writer *writer);

/* Each frees the writer. A dump with no row never replaces a file: finishing it then fails. */
bool writer_finish(struct writer *writer, struct error *error);
void writer_abandon(struct writer *writer);

/* --top and --note, which pack and --record share. */

/* Zeroed, it leaves rows as they are. */
struct top_options {
    struct top_n_recorder recorder;
    bool automatic;
    const char *note; /* or NULL */
    struct row_buffer result;
};

bool top_read_flags(struct top_options *top, const struct flags *flags, struct error *error);

/* Completes the header of the output. `sampler` stands before its first row, with the chain that it
 * names, or is NULL; `repeatable` says that a replay will have the same seed. */
bool top_start(struct top_options *top, struct session *session,
               const struct sample_sampler *sampler, bool repeatable, struct header *header,
               struct error *error);

/* The row to store with `token`, until the next call; NULL on an error. */
const struct row_buffer *top_row(struct top_options *top, const struct row_buffer *buffer,
                                 int32_t token, struct error *error);

void top_free(struct top_options *top);

/* What a dump that starts in mid-run (pack or --record, with --rows) must hold of the rows before
 * it, so that it gives the tokens of the whole run. People pass cuts on, so it holds no more. */

/* Set the first four, and zero the rest. */
struct slice {
    struct session *session;
    struct sample_sampler *sampler; /* of the chain that the dump will name, or NULL */
    bool repeatable; /* its tokens are those of the run, and not of a new random seed */
    bool pass_bad_rows;

    struct ids history; /* the last of the prompt and the tokens of the earlier rows */
    uint64_t omitted;   /* how many tokens came before those */
    struct sampler_state state;
    bool has_state;
};

/* Goes to the first of --rows. Fails if the chain needs earlier tokens that are not known. */
bool slice_seek(struct slice *slice, struct error *error);

/* The input's header, changed to start at the cut. It borrows from the input and from `cut`. */
struct header slice_header(const struct slice *slice);

void slice_free(struct slice *slice);

/* --record: saves the rows of a run, with their tokens, the prompt and the flags. */

/* Zeroed, it records nothing, and may be finished. */
struct recording {
    struct writer *writer;
    struct top_options top;
    const struct session *session;
    bool keeps_input_tokens, told_of_tokens;
};

/* Checks --record, --top and --note before any input is opened. */
bool recording_check_flags(const struct flags *flags, struct error *error);

/* Goes to the first of --rows, as session_seek does, and opens the file. */
bool recording_start(struct recording *recording, struct session *session,
                     struct sample_sampler *sampler, const struct follow *follow, const char *path,
                     struct error *error);

bool recording_add(struct recording *recording, const struct row_buffer *buffer, int32_t token,
                   struct error *error);

/* `whole` is false if the run failed. */
bool recording_finish(struct recording *recording, bool whole, struct error *error);

#endif
