/* What the library's test programs share. They use only the public header. */
#ifndef LIBRARY_CLIENT_H
#define LIBRARY_CLIENT_H

#include "sample.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The mask has an odd number of words, and the last is not full. */
enum { SIZE = 1029, WORDS = (SIZE + 31) / 32, ROWS = 40 };

static inline void check(bool ok, int line, const char *text) {
    if (!ok) {
        fprintf(stderr, "line %d: %s\n", line, text);
        exit(1);
    }
}

#define CHECK(condition) check(condition, __LINE__, #condition)
#define MUST(call) CHECK((call) == SAMPLE_OK)

/* The same few tokens lead in every row, so that penalties and bans matter. */
static inline void fill_row(float *logits, uint32_t number) {
    uint64_t state = number;
    for (int token = 0; token < SIZE; token++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        logits[token] = (float)(state >> 40) * 0x1p-23F + 1 + (token % 200 == 28 ? 6.0F : 0.0F);
    }
}

static inline sample_row row_of(const void *logits) {
    sample_row row = SAMPLE_ROW_INIT;
    row.logits = logits;
    row.count = SIZE;
    return row;
}

/* `settings` is names and values, parted by spaces. */
static inline sample_config *config_of(size_t size, const char *settings) {
    sample_config *config;
    char name[64], value[64];
    MUST(sample_config_new(&config, size, NULL));
    for (int used; sscanf(settings, "%63s %63s%n", name, value, &used) == 2; settings += used)
        MUST(sample_config_set(config, name, value, NULL));
    return config;
}

static inline int32_t next_token(sample_sampler *sampler, sample_workspace *workspace,
                                 const sample_row *row) {
    int32_t token;
    MUST(sample_draw(sampler, workspace, row, &token, NULL, NULL));
    MUST(sample_accept(sampler, token, NULL));
    return token;
}

#endif
