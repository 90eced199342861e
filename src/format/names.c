#include "format/names.h"

#include "base/array.h"
#include "base/hash.h"
#include "base/row.h"

#include <stdlib.h>

enum { BUCKETS = 1 << 16 };

struct invented {
    uint32_t next; /* the first id of another text in its bucket, plus one */
    uint32_t twin; /* the next id with the same text, plus one */
    /* In the first id of a text: the last row that had the text, and the last id given there. */
    uint32_t given;
    uint64_t row;
};

struct names {
    struct vocab *vocab;
    bool learned;
    struct {
        struct invented *at;
        size_t count, capacity;
    } invented;
    uint32_t buckets[BUCKETS]; /* the first id of each, plus one */
};

struct names *names_new(struct error *error) {
    struct names *names = calloc(1, sizeof *names);
    if (names ? (names->vocab = vocab_new(error)) != NULL : fail_memory(error))
        return names;
    free(names);
    return NULL;
}

void names_free(struct names *names) {
    if (!names)
        return;
    vocab_free(names->vocab);
    free(names->invented.at);
    free(names);
}

struct vocab *names_vocab(const struct names *names) {
    return names->vocab;
}

#define MIXED "some tokens have ids and some have none"

bool names_learn(struct names *names, uint32_t id, struct piece text, struct error *error) {
    names->learned = true;
    if (names->invented.count)
        return fail(error, MIXED);
    bool known = text.length ? vocab_piece(names->vocab, (int32_t)id).length
                             : vocab_has(names->vocab, (int32_t)id);
    return known || vocab_set(names->vocab, id, text, error);
}

static bool has_text(const struct names *names, uint32_t id, struct piece text) {
    struct piece own = vocab_piece(names->vocab, (int32_t)id);
    return own.length == text.length && (!own.length || !memcmp(own.bytes, text.bytes, own.length));
}

bool names_invent(struct names *names, struct piece text, uint64_t row, uint32_t *id,
                  struct error *error) {
    if (names->learned)
        return fail(error, MIXED);
    if (!array_grow(&names->invented, 1, error))
        return false;
    uint64_t hash = 0;
    for (size_t i = 0; i < text.length; i++)
        hash = draw_split(hash, (unsigned char)text.bytes[i]);
    struct invented *all = names->invented.at;
    uint32_t *first = &names->buckets[hash % BUCKETS];
    while (*first && !has_text(names, *first - 1, text))
        first = &all[*first - 1].next;
    uint32_t *link =
        *first && all[*first - 1].row == row ? &all[all[*first - 1].given].twin : first;
    if (!*link) {
        if (!vocab_set(names->vocab, (uint32_t)names->invented.count, text, error))
            return false;
        all[names->invented.count] = (struct invented){0};
        *link = (uint32_t)++names->invented.count;
    }
    *id = all[*first - 1].given = *link - 1;
    all[*first - 1].row = row;
    return true;
}
