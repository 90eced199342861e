/* Writes native dumps. */
#ifndef FORMAT_WRITER_H
#define FORMAT_WRITER_H

#include "format/input.h"

enum writer_mode {
    WRITER_PACK,   /* the file appears by rename, whole or not at all */
    WRITER_RECORD, /* each row is with the kernel before writer_row returns */
};

struct writer;

/* Stores the header's vocab_size, dtype, planes, tokens, rows, first_row, prompt, stop, args and
 * meta, in checksummed zstd if it says `compressed`. */
struct writer *writer_open(const char *path, const struct header *header, enum writer_mode mode,
                           struct error *error);

/* Stores the logits, in the header's dtype, and `row->recorded` if the header has tokens. */
bool writer_row(struct writer *writer, const struct row *row, struct error *error);

/* Each frees the writer. Abandoning removes a pack and leaves a recording as it stands. */
bool writer_finish(struct writer *writer, struct error *error);
void writer_abandon(struct writer *writer);

#endif
