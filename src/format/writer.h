/* Writes native dumps and .npy arrays, by the rule of io/outfile.h. */
#ifndef FORMAT_WRITER_H
#define FORMAT_WRITER_H

#include "format/input.h"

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

#endif
