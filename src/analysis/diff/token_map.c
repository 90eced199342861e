#include "analysis/diff/token_map.h"

#include <math.h>
#include <stdlib.h>

bool numbered_by_appearance(const struct header *header) {
    return header->vocab && header->invented_ids;
}

bool token_map_init(struct token_map *token_map, uint32_t vocab_size, struct error *error) {
    /* Pages that a list does not reach are never touched. */
    for (struct mapped_row *side = token_map->sides; side < token_map->sides + 2; side++)
        if (!(side->ids = calloc(vocab_size, sizeof *side->ids)) ||
            !(side->logits = calloc(vocab_size, sizeof *side->logits)))
            return fail_memory(error);
    return (token_map->names = names_new(error));
}

void token_map_free(struct token_map *token_map) {
    names_free(token_map->names);
    for (size_t side = 0; side < 2; side++) {
        free(token_map->sides[side].ids);
        free(token_map->sides[side].logits);
    }
}

static bool map_token(struct token_map *token_map, const struct vocab *texts, uint32_t size,
                      int32_t *token, struct error *error) {
    uint32_t id;
    if (!names_invent(token_map->names, vocab_piece(texts, *token), token_map->rows, &id, error))
        return false;
    *token = (int32_t)id;
    return id < size ||
           fail(error, "the dumps name more than %u tokens; give a larger --vocab-size", size);
}

/* A list has equal logits by rising id. */
static void insert_id(struct mapped_row *mapped, uint32_t place, int32_t id) {
    const float *logits = mapped->list.logits;
    for (; place > 0 && logits[place - 1] == logits[place] && mapped->ids[place - 1] > id; place--)
        mapped->ids[place] = mapped->ids[place - 1];
    mapped->ids[place] = id;
}

bool token_map_translate(struct token_map *token_map, size_t side, const struct vocab *texts,
                         struct row *row, struct error *error) {
    struct mapped_row *mapped = &token_map->sides[side];
    const struct row given = *row;
    token_map->rows++;
    row->recorded = NO_TOKEN;
    if (given.list) {
        mapped->list = *given.list;
        mapped->list.ids = mapped->ids;
        row->list = &mapped->list;
    } else {
        for (uint32_t token = 0; token < row->size; token++)
            mapped->logits[token] = -INFINITY;
        row->logits = mapped->logits;
        row->dtype = DTYPE_F32;
    }
    for (uint32_t i = 0; i < (given.list ? given.list->count : given.size); i++) {
        int32_t token = given.list ? given.list->ids[i] : (int32_t)i, id = token;
        if (!given.list && dtype_load(given.logits, given.dtype, i) == -INFINITY)
            continue;
        if (!map_token(token_map, texts, row->size, &id, error))
            return false;
        if (given.list)
            insert_id(mapped, i, id);
        else
            mapped->logits[id] = dtype_load(given.logits, given.dtype, i);
        row->recorded = token == given.recorded ? id : row->recorded;
    }
    if (row->recorded != NO_TOKEN || given.recorded == NO_TOKEN)
        return true;
    row->recorded = given.recorded;
    return map_token(token_map, texts, row->size, &row->recorded, error);
}
