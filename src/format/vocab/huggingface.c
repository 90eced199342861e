/* Hugging Face's tokenizer.json, and the bare map of tokens to ids in vocab.json. */
#include "base/checked.h"
#include "base/row.h"
#include "base/utf8.h"
#include "format/json.h"
#include "format/vocab/readers.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* cJSON ends a string at \u0000, so it is handed this byte, which UTF-8 never uses, instead. */
#define HIDDEN_NUL '\xFF'

/* cJSON takes some 100 bytes for a value, however short its text. A vocabulary of 2^18 tokens
 * and their merges has about 2^21. */
#define MAX_VALUES (1U << 23)

static char *string_at(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(json_get(object, key));
}

static bool says(const cJSON *object, const char *key, const char *value) {
    const char *string = string_at(object, key);
    return string && strcmp(string, value) == 0;
}

static void hide_nuls(struct piece text, char *out) {
    static const char escape[] = "\\u0000";
    for (size_t i = 0; i < text.length; i++) {
        const char *at = text.bytes + i;
        if (*at == '\\' && piece_starts_with((struct piece){at, text.length - i}, escape)) {
            *out++ = HIDDEN_NUL;
            i += strlen(escape) - 1;
            continue;
        }
        *out++ = *at;
        if (*at == '\\' && i + 1 < text.length)
            *out++ = text.bytes[++i];
    }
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
                     cJSON_IsFalse(json_get(step, "add_prefix_space"));
        spelling->opening = never ? OPENING_KEPT : OPENING_UNMARKED;
        spelling->marker = string_at(step, "replacement");
        return spelling->marker && *spelling->marker;
    }
    if (says(step, "type", "Replace") && says(step, "content", " ") && !spelling->marker) {
        spelling->marker = string_at(json_get(step, "pattern"), "String");
        return spelling->marker && *spelling->marker;
    }
    if (says(step, "type", "Strip") && says(step, "content", " ") && *fused) {
        double start = cJSON_GetNumberValue(json_get(step, "start"));
        if (start == 1)
            spelling->opening = OPENING_TRIMMED;
        return (start == 0 || start == 1) && cJSON_GetNumberValue(json_get(step, "stop")) == 0;
    }
    return false;
}

static bool read_decoder(const cJSON *decoder, struct spelling *spelling, struct error *error) {
    if (!decoder) {
        *spelling = (struct spelling){.spaced = true, .opening = OPENING_TRIMMED};
        return true;
    }
    bool sequence = says(decoder, "type", "Sequence"), fused = false;
    const cJSON *step = sequence ? cJSON_GetArrayItem(json_get(decoder, "decoders"), 0) : decoder;
    for (; step; step = sequence ? step->next : NULL) {
        const char *type = string_at(step, "type");
        if (!type || !*type)
            return fail(error, "its decoder has no \"type\"");
        if (!read_decoder_step(step, &fused, spelling))
            return fail(error,
                        "its \"%.40s\" decoder is not supported, only those of byte-level BPE and "
                        "SentencePiece; print ids and decode them with the tokenizer",
                        type);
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
        return fail(error, "the id of \"%.40s\" is not a number; " GIVE_TOKENIZER, name);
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
        if (!read_id(json_get(entry, "id"), name, &token, error) ||
            !vocab_spell(vocab, token, reveal_nuls(name), spelling, error) ||
            (cJSON_IsTrue(json_get(entry, "special")) && !vocab_set_special(vocab, token, error)))
            return false;
    }
    return true;
}

/* vocab.json does not mark its special tokens, so they are told by their names. */
static bool guess_special(struct vocab *vocab, const cJSON *map, struct error *error) {
    static const char *const usual[] = {"<s>", "</s>", "<unk>", "<pad>", "<mask>"};
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        const char *name = entry->string;
        size_t length = strlen(name);
        bool special =
            length > 4 && strncmp(name, "<|", 2) == 0 && strcmp(name + length - 2, "|>") == 0;
        for (size_t i = 0; *name == '<' && i < COUNT_OF(usual); i++)
            special |= strcmp(name, usual[i]) == 0;
        if (special && !vocab_set_special(vocab, (uint32_t)entry->valueint, error))
            return false;
    }
    return true;
}

static bool read_document(struct vocab *vocab, const cJSON *root, struct error *error) {
    /* In vocab.json, "model" is a token like any other, and has a number. */
    const cJSON *tokens = json_get(json_get(root, "model"), "vocab");
    struct spelling spelling = {0};
    if (!cJSON_IsObject(tokens) && !cJSON_IsArray(tokens)) {
        spelling = guess_spelling(root);
        return read_map(vocab, root, &spelling, error) && guess_special(vocab, root, error);
    }
    return read_decoder(json_get(root, "decoder"), &spelling, error) &&
           (cJSON_IsArray(tokens) ? read_list : read_map)(vocab, tokens, &spelling, error) &&
           read_added(vocab, json_get(root, "added_tokens"), &spelling, error);
}

static size_t line_at(const char *text, const char *place) {
    size_t line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

/* The checks that cJSON does not make. */
static bool check_text(struct piece text, struct error *error) {
    size_t values = 0;
    for (size_t i = 0; i < text.length;) {
        struct utf8 character = utf8_next(text.bytes + i, text.length - i);
        if (character.form == UTF8_BROKEN || !text.bytes[i])
            return fail(error, "line %zu is not UTF-8 text; save the file as UTF-8",
                        line_at(text.bytes, text.bytes + i));
        values += character.code == ',' || character.code == '[' || character.code == '{';
        i += character.length;
    }
    return values <= MAX_VALUES || fail(error, "its JSON is past the limit of 2^23 values");
}

bool vocab_is_json(struct piece start) {
    size_t i = piece_starts_with(start, "\xEF\xBB\xBF") ? 3 : 0;
    while (i < start.length && isspace((uint8_t)start.bytes[i]))
        i++;
    return i < start.length && start.bytes[i] == '{';
}

bool vocab_read_json(struct vocab *vocab, struct piece file, struct error *error) {
    if (!check_text(file, error))
        return false;
    char *text = calloc(file.length + 1, 1);
    if (!text)
        return fail_memory(error);
    hide_nuls(file, text);
    const char *end = text;
    cJSON *root = cJSON_ParseWithOpts(text, &end, true);
    bool read = root ? read_document(vocab, root, error)
                     : fail(error, "the JSON is broken or cut off in line %zu", line_at(text, end));
    cJSON_Delete(root);
    free(text);
    return read;
}
