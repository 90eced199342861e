/* The bytes of a row in a native dump. logits(5) describes the layouts. */
#ifndef FORMAT_NATIVE_ROWS_H
#define FORMAT_NATIVE_ROWS_H

#include "format/reader.h"

enum record_flags {
    RECORD_SHIFTED = 1,
    RECORD_OVERFULL = 2,
    RECORD_AFTER_CHAIN = 4,
    RECORD_WHOLE = 8,  /* every logit follows, and no ids */
    RECORD_TEXTS = 16, /* not a row: see native_texts.h */
};

/* Every record starts with this. No count spells "LOGI", so a header line is told from it. */
struct record_start {
    uint32_t count, flags;
};

struct byte_array {
    unsigned char *at;
    size_t count, capacity;
};

/* `part` is the latest header line. The row's values must fit its dtype exactly. */
bool top_row_append(struct byte_array *out, const struct header *part,
                    const struct row_buffer *buffer, int32_t token, struct error *error);

/* `*seen` is scratch memory, which starts as NULL and which the caller frees. */
bool top_row_read(struct source *source, const struct header *part, uint64_t **seen,
                  struct row_buffer *buffer, struct error *error);
bool top_row_skip(struct source *source, const struct header *part, struct error *error);

/* A row of every logit, in any native layout. */
bool whole_row_append(struct byte_array *out, const struct header *part, const struct row *row,
                      struct error *error);
enum input_status whole_row_read(struct source *source, const struct header *part,
                                 struct row_buffer *buffer, struct error *error);

#endif
