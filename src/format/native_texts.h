/* Records of token texts, which stand between the rows of the native layouts for partial rows. */
#ifndef FORMAT_NATIVE_TEXTS_H
#define FORMAT_NATIVE_TEXTS_H

#include "format/native_rows.h"
#include "format/vocab.h"

/* Start it zeroed but for the first two. */
struct texts_writer {
    const struct vocab *vocab;
    uint32_t vocab_size;
    uint64_t *written;         /* a bit for each token */
    struct byte_array entries; /* not yet in a record */
};

/* Each notes the texts that have not been written yet. A token may be NO_TOKEN. */
bool texts_add_prompt(struct texts_writer *texts, const struct ids *prompt, struct error *error);
bool texts_add_row(struct texts_writer *texts, const struct row *row, int32_t token,
                   struct error *error);

/* Appends what was noted as one record, or nothing. */
bool texts_append(struct texts_writer *texts, struct byte_array *out, struct error *error);
void texts_writer_free(struct texts_writer *texts);

/* Takes a record of texts if one comes next, into the stream's texts if it has any. */
bool texts_read(struct reader *reader, const struct header *part, bool *found, struct error *error);

#endif
