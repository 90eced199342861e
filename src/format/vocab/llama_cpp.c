/* The tokenizer in a GGUF, spelled as llama_token_to_piece spells it with special tokens shown. */
#include "base/array.h"
#include "base/checked.h"
#include "base/row.h"
#include "format/gguf.h"
#include "format/vocab/readers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum token_type { UNDEFINED, NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };
enum { NAME_SIZE = 48 };

/* Keys come in any order, so all are gathered before a token is spelled. */
struct tokenizer {
    char model[NAME_SIZE], pre[NAME_SIZE];
    int64_t add_space_prefix; /* -1 if absent */
    struct vocab *names;
    struct {
        uint8_t *at;
        size_t count, capacity;
    } types;
};

static const struct model {
    const char *name;
    struct spelling normal;
} models[] = {
    {"llama", {.marker = METASPACE, .opening = OPENING_TRIMMED}},
    {"gpt2", {.byte_level = true}},
    {"gemma4", {.marker = METASPACE}},
    {"t5", {.marker = METASPACE}},
    {"bert", {.marker = METASPACE}},
};

/* Those values of tokenizer.ggml.pre that change how the tokens of "gpt2" are spelled. */
static const struct model pre_tokenizers[] = {
    {"domyn-small", {.marker = METASPACE}},
    {"gemma4", {.marker = METASPACE}},
    {"granite-embed-multi-311m", {.marker = METASPACE}},
    {"mmbert", {.marker = METASPACE}},
    {"sarvam-moe", {.marker = METASPACE}},
    {"soprano", {.byte_level = false}},
};

static bool read_name(struct gguf *gguf, char name[NAME_SIZE], struct error *error) {
    struct piece text;
    if (!gguf_string(gguf, &text, error))
        return false;
    snprintf(name, NAME_SIZE, "%.*s", (int)text.length, text.bytes);
    return true;
}

static bool read_tokens(struct gguf *gguf, uint64_t count, struct vocab *names,
                        struct error *error) {
    if (count > MAX_VOCAB_SIZE)
        return fail(error, "it claims %" PRIu64 " tokens; the limit is %u", count, MAX_VOCAB_SIZE);
    struct piece name;
    for (uint32_t token = 0; token < count; token++)
        if (!gguf_string(gguf, &name, error) || !vocab_set(names, token, name, error))
            return false;
    return true;
}

static bool read_types(struct gguf *gguf, uint64_t count, struct tokenizer *tokenizer,
                       struct error *error) {
    for (int64_t type; count; count--) {
        if (!gguf_integer(gguf, &type, error) || !array_grow(&tokenizer->types, 1, error))
            return false;
        tokenizer->types.at[tokenizer->types.count++] =
            type >= 0 && type <= BYTE ? type : UNDEFINED;
    }
    return true;
}

static bool read_key(struct gguf *gguf, struct tokenizer *tokenizer, struct error *error) {
    struct gguf_key key;
    if (!gguf_next_key(gguf, &key, error))
        return false;
    if (strcmp(key.name, "tokenizer.ggml.model") == 0)
        return read_name(gguf, tokenizer->model, error);
    if (strcmp(key.name, "tokenizer.ggml.pre") == 0)
        return read_name(gguf, tokenizer->pre, error);
    if (strcmp(key.name, "tokenizer.ggml.add_space_prefix") == 0)
        return gguf_integer(gguf, &tokenizer->add_space_prefix, error);
    if (strcmp(key.name, "tokenizer.ggml.tokens") == 0)
        return read_tokens(gguf, key.count, tokenizer->names, error);
    if (strcmp(key.name, "tokenizer.ggml.token_type") == 0)
        return read_types(gguf, key.count, tokenizer, error);
    return true;
}

static bool find_spelling(const struct tokenizer *tokenizer, struct spelling *normal,
                          struct error *error) {
    const struct model *model = models;
    while (strcmp(model->name, tokenizer->model) != 0)
        if (++model == models + COUNT_OF(models))
            return fail(error, "its \"%s\" tokenizer is not supported; try its tokenizer.json",
                        tokenizer->model);
    *normal = model->normal;
    for (size_t i = 0; normal->byte_level && i < COUNT_OF(pre_tokenizers); i++)
        if (strcmp(pre_tokenizers[i].name, tokenizer->pre) == 0)
            *normal = pre_tokenizers[i].normal;
    if (tokenizer->add_space_prefix >= 0)
        normal->opening = tokenizer->add_space_prefix ? OPENING_TRIMMED : OPENING_KEPT;
    return true;
}

static bool spell_tokens(struct vocab *vocab, const struct tokenizer *tokenizer,
                         struct error *error) {
    const struct pieces *names = vocab_pieces(tokenizer->names);
    size_t typed = tokenizer->types.count;
    struct spelling normal;
    if (!names->count)
        return fail(error, "this GGUF holds no tokenizer; give the model's, or its first part");
    if (typed && typed < names->count)
        return fail(error, "it has %u tokens, but types for only %zu", names->count, typed);
    if (!find_spelling(tokenizer, &normal, error))
        return false;
    for (uint32_t token = 0; token < names->count; token++) {
        enum token_type type = typed ? tokenizer->types.at[token] : NORMAL;
        struct spelling literal = {.byte_fallback = type == BYTE, .opening = normal.opening};
        bool silent = type == UNDEFINED || type == UNUSED;
        if (!vocab_spell(vocab, token, silent ? (struct piece){"", 0} : names->at[token],
                         type == NORMAL ? &normal : &literal, error) ||
            ((type == CONTROL || type == UNKNOWN) && !vocab_set_special(vocab, token, error)))
            return false;
    }
    return true;
}

bool vocab_read_gguf(struct vocab *vocab, struct source *source, struct error *error) {
    struct tokenizer tokenizer = {.add_space_prefix = -1, .names = vocab_new(error)};
    struct gguf gguf;
    bool read = tokenizer.names && gguf_open(&gguf, source, error);
    while (read && gguf.keys_left)
        read = read_key(&gguf, &tokenizer, error);
    read = read && spell_tokens(vocab, &tokenizer, error);
    vocab_free(tokenizer.names);
    free(tokenizer.types.at);
    return read;
}
