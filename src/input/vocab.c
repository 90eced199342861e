/* The texts of tokens, and ids for the tokens that a server gives none. */
#include "input/format.h"

#include <stdlib.h>

enum { BLOCK_SIZE = 1 << 16 };

/* Bytes never move, so pieces that were handed out outlive later additions. */
struct block {
    struct block *older;
    size_t used, size;
    char bytes[];
};

/* An id that was never set has NULL for its bytes. */
struct table {
    struct pieces pieces;
    size_t capacity;
};

struct vocab {
    struct table running, opening, special;
    int32_t opener;
    struct block *newest;
};

struct vocab *vocab_new(struct error *error) {
    struct vocab *vocab = calloc(1, sizeof *vocab);
    if (vocab)
        vocab->opener = NO_TOKEN;
    else
        (void)fail_memory(error);
    return vocab;
}

void vocab_free(struct vocab *vocab) {
    if (!vocab)
        return;
    for (struct block *block = vocab->newest, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    free(vocab->running.pieces.at);
    free(vocab->opening.pieces.at);
    free(vocab->special.pieces.at);
    free(vocab);
}

static const char *keep(struct vocab *vocab, struct piece piece) {
    struct block *block = vocab->newest;
    if (!block || block->size - block->used < piece.length) {
        size_t size = piece.length > BLOCK_SIZE ? piece.length : BLOCK_SIZE;
        block = malloc(sizeof *block + size);
        if (!block)
            return NULL;
        *block = (struct block){.older = vocab->newest, .size = size};
        vocab->newest = block;
    }
    char *copy = block->bytes + block->used;
    if (piece.length)
        memcpy(copy, piece.bytes, piece.length);
    block->used += piece.length;
    return copy;
}

static const struct piece *find(const struct table *table, int32_t token) {
    const struct pieces *pieces = &table->pieces;
    return (uint32_t)token < pieces->count && pieces->at[token].bytes ? &pieces->at[token] : NULL;
}

static bool holds(const struct table *table, uint32_t token, struct piece piece) {
    const struct piece *old = find(table, (int32_t)token);
    return old && piece_equal(*old, piece);
}

/* Pages from calloc cost nothing until they are written, so a few high ids take little memory. */
static bool grow(struct table *table, uint32_t count, struct error *error) {
    struct pieces *pieces = &table->pieces;
    if (count > table->capacity) {
        size_t capacity = count > 2 * table->capacity ? count : 2 * table->capacity;
        struct piece *larger = calloc(capacity, sizeof *larger);
        if (!larger)
            return fail_memory(error);
        for (uint32_t token = 0; token < pieces->count; token++)
            if (pieces->at[token].bytes)
                larger[token] = pieces->at[token];
        free(pieces->at);
        pieces->at = larger;
        table->capacity = capacity;
    }
    pieces->count = count > pieces->count ? count : pieces->count;
    return true;
}

static bool put(struct vocab *vocab, struct table *table, uint32_t token, struct piece piece,
                struct error *error) {
    if (token >= MAX_VOCAB_SIZE)
        return fail(error, "token %u is past the limit of %u tokens", token, MAX_VOCAB_SIZE);
    if (holds(table, token, piece))
        return true;
    if (!grow(table, token + 1, error))
        return false;
    const char *bytes = keep(vocab, piece);
    if (!bytes)
        return fail_memory(error);
    table->pieces.at[token] = (struct piece){bytes, piece.length};
    return true;
}

bool vocab_set(struct vocab *vocab, uint32_t token, struct piece piece, struct error *error) {
    if (find(&vocab->opening, (int32_t)token))
        vocab->opening.pieces.at[token] = (struct piece){0};
    return put(vocab, &vocab->running, token, piece, error);
}

bool vocab_set_opening(struct vocab *vocab, uint32_t token, struct piece piece,
                       struct error *error) {
    return holds(&vocab->running, token, piece) || put(vocab, &vocab->opening, token, piece, error);
}

bool vocab_set_special(struct vocab *vocab, uint32_t token, struct error *error) {
    return put(vocab, &vocab->special, token, (struct piece){"", 0}, error);
}

bool vocab_is_special(const struct vocab *vocab, int32_t token) {
    return find(&vocab->special, token) != NULL;
}

void vocab_set_opener(struct vocab *vocab, int32_t token) {
    vocab->opener = token;
}

int32_t vocab_opener(const struct vocab *vocab) {
    return vocab->opener;
}

const struct pieces *vocab_pieces(const struct vocab *vocab) {
    return &vocab->running.pieces;
}

bool vocab_has(const struct vocab *vocab, int32_t token) {
    return find(&vocab->running, token) != NULL;
}

struct piece vocab_piece(const struct vocab *vocab, int32_t token) {
    const struct piece *piece = find(&vocab->running, token);
    return piece ? *piece : (struct piece){"", 0};
}

struct piece vocab_piece_after(const struct vocab *vocab, int32_t previous, int32_t token) {
    bool opens = previous == NO_TOKEN || previous == vocab->opener;
    const struct piece *piece = opens ? find(&vocab->opening, token) : NULL;
    return piece ? *piece : vocab_piece(vocab, token);
}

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
    while (*first && !piece_equal(vocab_piece(names->vocab, (int32_t)*first - 1), text))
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
