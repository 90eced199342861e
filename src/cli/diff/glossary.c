#include "cli/diff/glossary.h"

#include <math.h>
#include <stdlib.h>

/* A server's own ids, for a few leading tokens, leave gaps. */
bool numbered_by_appearance(const struct header *header) {
    if (!header->vocab || !header->partial)
        return false;
    for (uint32_t token = 0; token < vocab_pieces(header->vocab)->count; token++)
        if (!vocab_has(header->vocab, (int32_t)token))
            return false;
    return true;
}

bool glossary_init(struct glossary *glossary, uint32_t vocab_size, struct error *error) {
    for (size_t side = 0; side < 2; side++)
        if (!(glossary->logits[side] = calloc(vocab_size, sizeof(float))))
            return fail_memory(error);
    return (glossary->names = names_new(error));
}

void glossary_free(struct glossary *glossary) {
    names_free(glossary->names);
    free(glossary->logits[0]);
    free(glossary->logits[1]);
}

bool glossary_translate(struct glossary *glossary, size_t side, const struct vocab *texts,
                        struct row *row, struct error *error) {
    float *logits = glossary->logits[side];
    struct row translated = {.logits = logits,
                             .dtype = DTYPE_F32,
                             .size = row->size,
                             .number = row->number,
                             .recorded = NO_TOKEN};
    for (uint32_t token = 0; token < row->size; token++)
        logits[token] = -INFINITY;
    glossary->rows++;
    for (int32_t token = 0; token < (int32_t)row->size && vocab_has(texts, token); token++) {
        float logit = row_logit(row, (uint32_t)token);
        uint32_t id;
        if (logit == -INFINITY && token != row->recorded)
            continue;
        if (!names_invent(glossary->names, vocab_piece(texts, token), glossary->rows, &id, error))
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
