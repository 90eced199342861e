/* Makes a partial row of the leading tokens of a row, with true bounds on the mass of the rest. */
#ifndef CLI_SHORTEN_H
#define CLI_SHORTEN_H

#include "format/input.h"

/* Start it zeroed. */
struct shortener {
    bool rough; /* bounds the rest from a sum in float, which is faster but less tight */
    struct row_buffer result;
    struct ranking *ranking;
    struct {
        struct candidate *at;
        size_t count, capacity;
    } head;
    struct ids ids;
    struct {
        float *at;
        size_t count, capacity;
    } logits;
};

/* The row with its first `count` tokens listed, and `token` as its recorded one; NULL on an error.
 * It lasts until the next call. A row with no more tokens than that is returned as it is, and so is
 * a bad row, which must stay as evidence. */
const struct row_buffer *shorten(struct shortener *self, const struct row_buffer *buffer,
                                 uint32_t count, int32_t token, struct error *error);

void shortener_free(struct shortener *self);

#endif
