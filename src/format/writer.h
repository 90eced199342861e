/* Writes native dumps. */
#ifndef FORMAT_WRITER_H
#define FORMAT_WRITER_H

#include "format/input.h"

enum writer_mode {
    WRITER_PACK,   /* the file appears by rename, whole or not at all */
    WRITER_RECORD, /* each row is with the kernel before writer_row returns */
};

struct writer;

/* Sets `header->planes` if they make this row, a sample of those to come, pack smaller. */
bool writer_choose_layout(struct header *header, const struct row *row, struct error *error);

/* Stores all of the header but its format and vocab, in checksummed zstd if it says `compressed`.
 * "-" is standard output. A pack in a file counts its own rows; a recording promises none. */
struct writer *writer_open(const char *path, const struct header *header, enum writer_mode mode,
                           struct error *error);

/* Stores the logits, in the header's dtype, and `row->recorded` if the header has tokens. */
bool writer_row(struct writer *writer, const struct row *row, struct error *error);

/* Each frees the writer. Abandoning removes a pack and leaves a recording as it stands. */
bool writer_finish(struct writer *writer, struct error *error);
void writer_abandon(struct writer *writer);

#endif
