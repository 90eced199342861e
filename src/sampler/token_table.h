/* A number for each of some tokens. Its memory follows the tokens held, not the vocabulary. */
#ifndef SAMPLER_TOKEN_TABLE_H
#define SAMPLER_TOKEN_TABLE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct token_entry {
    int32_t token;
    uint32_t next; /* in its hash bucket: an index of `at` plus 1, or 0 */
    uint64_t value;
};

/* Zeroed is empty. */
struct token_table {
    struct token_entry *at; /* in no order */
    size_t count, capacity;
    uint32_t *buckets; /* `capacity` of them, a power of two */
};

/* NULL if the token is not there. The pointer lasts until the table changes. */
uint64_t *token_table_find(const struct token_table *table, int32_t token);

/* The same, but a token that is not there is added with the value 0. NULL if memory runs out. */
uint64_t *token_table_add(struct token_table *table, int32_t token, struct error *error);

void token_table_remove(struct token_table *table, int32_t token); /* which is there */
void token_table_clear(struct token_table *table);

/* `copy` must be empty. */
bool token_table_copy(struct token_table *copy, const struct token_table *table,
                      struct error *error);
void token_table_free(struct token_table *table);

static inline uint64_t token_table_get(const struct token_table *table, int32_t token) {
    const uint64_t *value = token_table_find(table, token);
    return value ? *value : 0;
}

#endif
