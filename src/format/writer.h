/* Writes native dumps. */
#ifndef FORMAT_WRITER_H
#define FORMAT_WRITER_H

#include "format/input.h"

/* A recording writes each row before writer_row returns, so that it outlives a kill. */
enum writer_mode {
    WRITER_PACK,   /* the file appears when it is finished */
    WRITER_RECORD, /* it appears with its first row, but replaces an old file only when finished */
    WRITER_LIVE,   /* for rows that cannot be read again: it appears with its first row */
};

struct writer;

/* Sets `header->planes` if they make this row, a sample of those to come, pack smaller. */
bool writer_choose_layout(struct header *header, const struct row *row, struct error *error);

/* Stores all of the header but its format, in checksummed zstd if it says `compressed`. With
 * `texts`, its vocab must outlive the writer.
 * "-" is standard output. A pack in a file counts its own rows; a recording does not. */
struct writer *writer_open(const char *path, const struct header *header, enum writer_mode mode,
                           struct error *error);

/* Stores the logits, and `token` if the header has tokens. It never rounds.
 * Nothing is written of a row whose file has shrunk. */
bool writer_row(struct writer *writer, const struct row_buffer *buffer, int32_t token,
                struct error *error);

/* Whether an old file will stay in place of this one. A dump with no row never replaces a file. */
bool writer_keeps_old_file(const struct writer *writer, bool finished);

/* Each frees the writer. Abandoning removes a file that has not appeared yet. */
bool writer_finish(struct writer *writer, struct error *error);
void writer_abandon(struct writer *writer);

#endif
