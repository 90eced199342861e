/* Hugging Face's tokenizer.json, and the bare map of tokens to ids in vocab.json. */
#include "base/row.h"
#include "format/vocab/readers.h"

#include <cjson/cJSON.h>
#include <string.h>

/* cJSON ends a string at \u0000, so it is handed this byte, which UTF-8 never uses, instead. */
#define HIDDEN_NUL '\xFF'

#define WANTED "give the model's tokenizer.json"

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static char *string_at(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(member(object, key));
}

static bool says(const cJSON *object, const char *key, const char *value) {
    const char *string = string_at(object, key);
    return string && strcmp(string, value) == 0;
}

static size_t hide_nuls(char *text, size_t length) {
    static const char escape[] = "\\u0000";
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\\' && strncmp(text + i, escape, strlen(escape)) == 0) {
            text[kept++] = HIDDEN_NUL;
            i += strlen(escape) - 1;
            continue;
        }
        text[kept++] = text[i];
        if (text[i] == '\\' && i + 1 < length)
            text[kept++] = text[++i];
    }
    text[kept] = '\0';
    return kept;
}

static struct piece reveal_nuls(char *name) {
    struct piece piece = {name, strlen(name)};
    for (char *hidden = name; (hidden = strchr(hidden, HIDDEN_NUL));)
        *hidden++ = '\0';
    return piece;
}

/* Returns false for a step that cannot be told a token at a time, or that we do not know. */
static bool read_decoder_step(const cJSON *step, bool *fused, struct spelling *spelling) {
    if (says(step, "type", "ByteLevel"))
        return spelling->byte_level = *fused = true;
    if (says(step, "type", "ByteFallback"))
        return spelling->byte_fallback = true;
    if (says(step, "type", "Fuse"))
        return *fused = true;
    if (says(step, "type", "Metaspace")) {
        bool never = says(step, "prepend_scheme", "never") ||
                     cJSON_IsFalse(member(step, "add_prefix_space"));
        spelling->opening = never ? OPENING_KEPT : OPENING_UNMARKED;
        spelling->marker = string_at(step, "replacement");
        return spelling->marker && *spelling->marker;
    }
    if (says(step, "type", "Replace") && says(step, "content", " ") && !spelling->marker) {
        spelling->marker = string_at(member(step, "pattern"), "String");
        return spelling->marker && *spelling->marker;
    }
    if (says(step, "type", "Strip") && says(step, "content", " ") && *fused) {
        double start = cJSON_GetNumberValue(member(step, "start"));
        if (start == 1)
            spelling->opening = OPENING_TRIMMED;
        return (start == 0 || start == 1) && cJSON_GetNumberValue(member(step, "stop")) == 0;
    }
    return false;
}

static bool read_decoder(const cJSON *decoder, struct spelling *spelling, struct error *error) {
    if (!decoder || cJSON_IsNull(decoder)) {
        *spelling = (struct spelling){.spaced = true, .opening = OPENING_TRIMMED};
        return true;
    }
    bool sequence = says(decoder, "type", "Sequence"), fused = false;
    const cJSON *step = sequence ? cJSON_GetArrayItem(member(decoder, "decoders"), 0) : decoder;
    for (; step; step = sequence ? step->next : NULL) {
        const char *type = string_at(step, "type");
        if (!read_decoder_step(step, &fused, spelling))
            return fail(error,
                        "its \"%.40s\" decoder is not supported, only those of byte-level BPE and "
                        "SentencePiece; print ids and decode them with the tokenizer",
                        type ? type : "");
    }
    return true;
}

/* vocab.json names no decoder, but its words show how they write a leading space. */
static struct spelling guess_spelling(const cJSON *map) {
    size_t byte_level = 0, sentencepiece = 0;
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        struct piece name = {entry->string, strlen(entry->string)};
        byte_level += piece_starts_with(name, "\xC4\xA0");
        sentencepiece += piece_starts_with(name, METASPACE);
    }
    if (byte_level > sentencepiece)
        return (struct spelling){.byte_level = true};
    if (sentencepiece)
        return (struct spelling){
            .marker = METASPACE, .byte_fallback = true, .opening = OPENING_TRIMMED};
    return (struct spelling){0};
}

static bool read_id(const cJSON *number, const char *name, uint32_t *token, struct error *error) {
    double id = cJSON_GetNumberValue(number);
    if (!cJSON_IsNumber(number))
        return fail(error, "not a map of tokens to ids: \"%.40s\" has no id; " WANTED, name);
    if (!(id >= 0 && id < MAX_VOCAB_SIZE) || id != (uint32_t)id)
        return fail(error, "the id of \"%.40s\" is %.10g, not a whole number from 0 to %u", name,
                    id, MAX_VOCAB_SIZE - 1);
    *token = (uint32_t)id;
    return true;
}

static bool read_map(struct vocab *vocab, const cJSON *map, const struct spelling *spelling,
                     struct error *error) {
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        uint32_t token;
        if (!read_id(entry, entry->string, &token, error))
            return false;
        if (vocab_has(vocab, (int32_t)token))
            return fail(error, "two tokens have the id %u; the second is \"%.40s\"", token,
                        entry->string);
        if (!vocab_spell(vocab, token, reveal_nuls(entry->string), spelling, error))
            return false;
    }
    return true;
}

/* Unigram lists [text, score] in order of id. */
static bool read_list(struct vocab *vocab, const cJSON *list, const struct spelling *spelling,
                      struct error *error) {
    uint32_t token = 0;
    for (const cJSON *entry = list->child; entry; entry = entry->next, token++) {
        char *name = cJSON_GetStringValue(entry->child);
        if (!name)
            return fail(error, "token %u is not a pair of a text and a score", token);
        if (!vocab_spell(vocab, token, reveal_nuls(name), spelling, error))
            return false;
    }
    return true;
}

static bool read_added(struct vocab *vocab, const cJSON *added, const struct spelling *spelling,
                       struct error *error) {
    for (const cJSON *entry = cJSON_GetArrayItem(added, 0); entry; entry = entry->next) {
        char *name = string_at(entry, "content");
        uint32_t token;
        if (!name)
            return fail(error, "an added token has no \"content\"");
        if (!read_id(member(entry, "id"), name, &token, error) ||
            !vocab_spell(vocab, token, reveal_nuls(name), spelling, error))
            return false;
    }
    return true;
}

static bool read_document(struct vocab *vocab, const cJSON *root, struct error *error) {
    if (!cJSON_IsObject(root))
        return fail(error, "not a map of tokens to ids; " WANTED);
    /* In vocab.json, "model" is a token like any other, and has a number. */
    const cJSON *tokens = member(member(root, "model"), "vocab");
    struct spelling spelling = {0};
    if (!cJSON_IsObject(tokens) && !cJSON_IsArray(tokens)) {
        spelling = guess_spelling(root);
        return read_map(vocab, root, &spelling, error);
    }
    return read_decoder(member(root, "decoder"), &spelling, error) &&
           (cJSON_IsArray(tokens) ? read_list : read_map)(vocab, tokens, &spelling, error) &&
           read_added(vocab, member(root, "added_tokens"), &spelling, error);
}

static size_t line_at(const char *text, const char *place) {
    size_t line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

bool vocab_read_json(struct vocab *vocab, char *text, size_t length, struct error *error) {
    const char *stray = memchr(text, HIDDEN_NUL, length);
    if (stray || (stray = memchr(text, '\0', length)))
        return fail(error, "line %zu is not UTF-8; save the file as UTF-8", line_at(text, stray));
    length = hide_nuls(text, length);
    const char *end = text;
    cJSON *root = cJSON_ParseWithLengthOpts(text, length + 1, &end, true);
    if (!root)
        return fail(error, "the JSON is broken or cut off in line %zu", line_at(text, end));
    bool read = read_document(vocab, root, error);
    cJSON_Delete(root);
    return read;
}
