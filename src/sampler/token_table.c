#include "sampler/token_table.h"

#include "base/array.h"

#include <stdlib.h>

static uint32_t *bucket_of(const struct token_table *table, int32_t token) {
    return &table->buckets[(uint64_t)((uint32_t)token * 0x9E3779B1U) * table->capacity >> 32];
}

/* The link that leads to the token, or the 0 that ends its bucket. */
static uint32_t *link_to(const struct token_table *table, int32_t token) {
    uint32_t *link = bucket_of(table, token);
    while (*link && table->at[*link - 1].token != token)
        link = &table->at[*link - 1].next;
    return link;
}

/* Counts from 1, so 0 means that the token is not there. */
static uint32_t place_of(const struct token_table *table, int32_t token) {
    return table->count ? *link_to(table, token) : 0;
}

uint64_t *token_table_find(const struct token_table *table, int32_t token) {
    uint32_t place = place_of(table, token);
    return place ? &table->at[place - 1].value : NULL;
}

static void link_entry(struct token_table *table, size_t index) {
    uint32_t *bucket = bucket_of(table, table->at[index].token);
    table->at[index].next = *bucket;
    *bucket = (uint32_t)index + 1;
}

static bool grow(struct token_table *table, struct error *error) {
    size_t capacity = table->capacity ? 2 * table->capacity : 16;
    uint32_t *buckets = calloc(capacity, sizeof *buckets);
    if (!buckets ||
        !array_reserve(&table->at, &table->capacity, capacity, sizeof *table->at, error)) {
        free(buckets);
        return fail_memory(error);
    }
    free(table->buckets);
    table->buckets = buckets;
    for (size_t i = 0; i < table->count; i++)
        link_entry(table, i);
    return true;
}

uint64_t *token_table_add(struct token_table *table, int32_t token, struct error *error) {
    uint32_t place = place_of(table, token);
    if (place)
        return &table->at[place - 1].value;
    if (table->count == table->capacity && !grow(table, error))
        return NULL;
    table->at[table->count] = (struct token_entry){.token = token};
    link_entry(table, table->count);
    return &table->at[table->count++].value;
}

void token_table_remove(struct token_table *table, int32_t token) {
    uint32_t *link = link_to(table, token);
    uint32_t place = *link;
    *link = table->at[place - 1].next;
    if (place == table->count--)
        return;
    *link_to(table, table->at[table->count].token) = place;
    table->at[place - 1] = table->at[table->count];
}

void token_table_clear(struct token_table *table) {
    while (table->count)
        *bucket_of(table, table->at[--table->count].token) = 0;
}

bool token_table_copy(struct token_table *copy, const struct token_table *table,
                      struct error *error) {
    for (size_t i = 0; i < table->count; i++) {
        uint64_t *value = token_table_add(copy, table->at[i].token, error);
        if (!value)
            return false;
        *value = table->at[i].value;
    }
    return true;
}

void token_table_free(struct token_table *table) {
    free(table->at);
    free(table->buckets);
    *table = (struct token_table){0};
}
