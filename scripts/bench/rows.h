/* The benchmark's rows, all in memory. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include "lib/base.h"

#include <stddef.h>
#include <stdint.h>

struct rows {
    float *logits;
    int32_t *tokens; /* one a row, to make a history of */
    uint32_t size;
    size_t count;
};

/* A dump's first rows, or made-up ones for a name such as "flat:262144". */
bool rows_load(struct rows *rows, const char *name, struct error *error);

#endif
