/* A row of logits, taken out of llama.cpp's array of candidates. */
#ifndef PRELOAD_FLOATS_H
#define PRELOAD_FLOATS_H

#include "base/row.h"
#include "preload/llama.h"

struct floats {
    float *at;
    size_t count, capacity;
};

/* False unless the array holds every id from 0 up, in order, and does not count as sorted. */
bool row_of_array(const struct token_array *array, struct floats *logits);

static inline struct row row_of_floats(const struct floats *logits, int32_t token) {
    return (struct row){.logits = logits->at,
                        .dtype = DTYPE_F32,
                        .size = (uint32_t)logits->count,
                        .recorded = token};
}

#endif
