#include "analysis/diff/token_map.h"

#include <math.h>
#include <stdlib.h>

/* Ids given in order of appearance have no gaps. A server's own ids do. */
bool numbered_by_appearance(const struct header *header) {
    if (!header->vocab || !header->partial)
        return false;
    for (uint32_t token = 0; token < vocab_pieces(header->vocab)->count; token++)
        if (!vocab_has(header->vocab, (int32_t)token))
            return false;
    return true;
}

bool token_map_init(struct token_map *token_map, uint32_t vocab_size, struct error *error) {
    for (size_t side = 0; side < 2; side++)
        if (!(token_map->logits[side] = calloc(vocab_size, sizeof(float))))
            return fail_memory(error);
    return (token_map->names = names_new(error));
}

void token_map_free(struct token_map *token_map) {
    names_free(token_map->names);
    free(token_map->logits[0]);
    free(token_map->logits[1]);
}

bool token_map_translate(struct token_map *token_map, size_t side, const struct vocab *texts,
                         struct row *row, struct error *error) {
    float *logits = token_map->logits[side];
    struct row translated = {.logits = logits,
                             .dtype = DTYPE_F32,
                             .size = row->size,
                             .number = row->number,
                             .recorded = NO_TOKEN};
    for (uint32_t token = 0; token < row->size; token++)
        logits[token] = -INFINITY;
    token_map->rows++;
    for (int32_t token = 0; token < (int32_t)row->size && vocab_has(texts, token); token++) {
        float logit = row_logit(row, (uint32_t)token);
        uint32_t id;
        if (logit == -INFINITY && token != row->recorded)
            continue;
        if (!names_invent(token_map->names, vocab_piece(texts, token), token_map->rows, &id, error))
            return false;
        if (id >= row->size)
            return fail(error, "the dumps name more than %u tokens; give a larger --vocab-size",
                        row->size);
        logits[id] = logit;
        translated.recorded = token == row->recorded ? (int32_t)id : translated.recorded;
    }
    *row = translated;
    return true;
}
