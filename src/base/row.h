/* One row of logits, as formats hand it to samplers. */
#ifndef BASE_ROW_H
#define BASE_ROW_H

#include "base/dtype.h"

#define MAX_VOCAB_SIZE (1U << 24)
#define NO_TOKEN (-1)

struct row {
    const void *logits; /* `size` values, aligned to their type; read-only */
    enum dtype dtype;
    uint32_t size;
    uint64_t number;  /* counted through the whole stream; it seeds the draw */
    int32_t recorded; /* the token that an engine chose here, below `size`, or NO_TOKEN */
};

static inline float row_logit(const struct row *row, uint32_t token) {
    return dtype_load(row->logits, row->dtype, token);
}

#endif
