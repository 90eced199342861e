/* Reads vocabularies from tokenizers' files. */
#include "input/gguf.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

/* From a token's name in a tokenizer's file to the bytes that it stands for. */

/* What happens to spaces in the first token of a text. */
enum opening {
    OPENING_KEPT,
    OPENING_TRIMMED,  /* one leading space goes */
    OPENING_UNMARKED, /* every space marker goes */
};

struct spelling {
    bool byte_level;    /* each byte is written as a printable character, as in GPT-2 */
    bool byte_fallback; /* <0x0A> is a byte */
    bool spaced;        /* a space comes before every token */
    const char *marker; /* what stands for a space, or NULL */
    enum opening opening;
};

static bool piece_starts_with(struct piece piece, const char *prefix) {
    return bytes_start_with((struct bytes){(const unsigned char *)piece.bytes, piece.length},
                            prefix);
}

/* Printable Latin-1 stands for itself, and the 68 other bytes follow in order from U+0100.
 * Returns -1 for a character outside that alphabet. */
static int byte_of_character(unsigned code) {
    if (code < 0x100)
        return (code > 0x20 && code < 0x7F) || (code > 0xA0 && code != 0xAD) ? (int)code : -1;
    if (code <= 0x120)
        return (int)code - 0x100;
    if (code <= 0x142)
        return (int)code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}

static bool read_byte_level(struct piece name, char *out, size_t *length) {
    const uint8_t *bytes = (const uint8_t *)name.bytes;
    *length = 0;
    for (size_t i = 0; i < name.length; i++) {
        unsigned code = bytes[i];
        if (code >= 0x80) {
            if ((code & 0xE0) != 0xC0 || ++i == name.length)
                return false;
            code = (code & 0x1F) << 6 | (bytes[i] & 0x3FU);
        }
        int byte = byte_of_character(code);
        if (byte < 0)
            return false;
        out[(*length)++] = (char)byte;
    }
    return true;
}

static bool read_byte_token(struct piece name, char *out) {
    if (name.length != 6 || !piece_starts_with(name, "<0x") || name.bytes[5] != '>' ||
        !isxdigit((uint8_t)name.bytes[3]) || !isxdigit((uint8_t)name.bytes[4]))
        return false;
    *out = (char)strtoul(name.bytes + 3, NULL, 16);
    return true;
}

static size_t replace_markers(struct piece name, const char *marker, bool drop, char *out) {
    size_t length = 0;
    while (name.length) {
        bool marked = marker && piece_starts_with(name, marker);
        if (!marked || !drop)
            out[length++] = marked ? ' ' : *name.bytes;
        size_t step = marked ? strlen(marker) : 1;
        name = (struct piece){name.bytes + step, name.length - step};
    }
    return length;
}

/* `room` holds a byte more than the name. */
static struct piece spell(struct piece name, const struct spelling *spelling, enum opening opening,
                          char *room) {
    char *out = room + 1;
    size_t length = 1;
    if (!(spelling->byte_fallback && read_byte_token(name, out)) &&
        !(spelling->byte_level && read_byte_level(name, out, &length)))
        length = replace_markers(name, spelling->marker, opening == OPENING_UNMARKED, out);
    if (spelling->spaced) {
        *--out = ' ';
        length++;
    }
    bool trim = opening == OPENING_TRIMMED && length && *out == ' ';
    return (struct piece){out + trim, length - trim};
}

static bool vocab_spell(struct vocab *vocab, uint32_t token, struct piece name,
                        const struct spelling *spelling, struct error *error) {
    char *room = malloc(name.length + 2);
    if (!room)
        return fail_memory(error);
    bool stored =
        vocab_set(vocab, token, spell(name, spelling, OPENING_KEPT, room), error) &&
        vocab_set_opening(vocab, token, spell(name, spelling, spelling->opening, room), error);
    free(room);
    return stored;
}

/* Hugging Face's tokenizer.json, and the bare map of tokens to ids in vocab.json. */

/* cJSON ends a string at \u0000, so it is handed this byte, which UTF-8 never uses, instead. */
#define HIDDEN_NUL '\xFF'

/* cJSON takes some 100 bytes for a value, however short its text. A vocabulary of 2^18 tokens
 * and their merges has about 2^21. */
#define MAX_VALUES (1U << 23)

static char *string_at(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(json_get(object, key));
}

static bool says(const cJSON *object, const char *key, const char *value) {
    return strcmp(json_text(object, key), value) == 0;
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
        const char *type = json_text(step, "type");
        if (!*type)
            return fail(error, "its decoder has no \"type\"");
        if (!read_decoder_step(step, &fused, spelling))
            return fail(error,
                        "its \"%.40s\" decoder is not supported, only those of byte-level BPE and "
                        "SentencePiece; print ids and decode them with the tokenizer",
                        type);
    }
    return true;
}

/* U+2581, which SentencePiece writes for a space. */
#define METASPACE "\xE2\x96\x81"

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

#define GIVE_TOKENIZER "give the model's tokenizer.json, vocab.json, GGUF or tokenizer.bin"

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
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        const char *name = entry->string;
        size_t length = strlen(name);
        bool special = *name == '<' &&
                       (string_in(name, STRINGS("<s>", "</s>", "<unk>", "<pad>", "<mask>")) ||
                        (length > 4 && name[1] == '|' && strcmp(name + length - 2, "|>") == 0));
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

static bool vocab_is_json(struct bytes start) {
    struct bytes text = past_mark(start);
    size_t i = 0;
    while (i < text.count && isspace(text.at[i]))
        i++;
    return i < text.count && text.at[i] == '{';
}

static bool vocab_read_json(struct vocab *vocab, struct piece file, struct error *error) {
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

/* llama2.c's tokenizer.bin: the longest token's length, then each token's score, length and
 * bytes. */

enum { FILE_HEAD = 4, TOKEN_HEAD = 8, BOS = 1, EOS = 2, LONGEST_LIKELY = 4096 };

/* There is no magic number, but no text file opens with two such small numbers. */
static bool vocab_is_llama2c(struct piece start) {
    if (start.length <= FILE_HEAD + TOKEN_HEAD)
        return false;
    uint32_t longest = little_unsigned(start.bytes, 4),
             first = little_unsigned(start.bytes + FILE_HEAD + 4, 4);
    return longest <= LONGEST_LIKELY && first >= 1 && first <= longest;
}

static bool vocab_read_llama2c(struct vocab *vocab, struct piece file, struct error *error) {
    uint32_t longest = little_unsigned(file.bytes, 4);
    vocab_set_opener(vocab, BOS);
    size_t at = FILE_HEAD;
    for (uint32_t token = 0; at < file.length; token++) {
        size_t left = file.length - at;
        uint32_t length = left < TOKEN_HEAD ? 0 : little_unsigned(file.bytes + at + 4, 4);
        if (length > longest)
            return fail(error, "token %u claims %u bytes, but this tokenizer.bin allows only %u",
                        token, length, longest);
        if (left < TOKEN_HEAD + length)
            return fail(error, "the file is cut off in token %u", token);
        struct piece name = {file.bytes + at + TOKEN_HEAD, length};
        /* run.c trims before it looks for a byte token, so <0x20> stays a space. */
        struct spelling spelling = {
            .byte_fallback = true,
            .opening = piece_starts_with(name, " ") ? OPENING_TRIMMED : OPENING_KEPT,
        };
        if (!vocab_spell(vocab, token, name, &spelling, error) ||
            (token <= EOS && !vocab_set_special(vocab, token, error)))
            return false;
        at += TOKEN_HEAD + length;
    }
    return true;
}

/* The tokenizer in a GGUF, spelled as llama_token_to_piece spells it with special tokens shown. */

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

static bool vocab_read_gguf(struct vocab *vocab, struct source *source, struct error *error) {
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

/* Tells which kind of vocabulary a file holds. */

enum {
    MAX_FILE_MIB = 256,
    GLANCE = 4096,
    SHOWN_BYTES = 12,
    FILE_PATH_SIZE = PATH_MAX + NAME_MAX + 1
};

static struct piece piece_of(struct bytes bytes) {
    return (struct piece){(const char *)bytes.at, bytes.count};
}

static bool refuse(struct piece start, struct error *error) {
    if (!start.length)
        return fail(error, "the file is empty");
    if (piece_starts_with(start, "\xFF\xFE") || piece_starts_with(start, "\xFE\xFF"))
        return fail(error, "this is UTF-16; save the file as UTF-8");
    if (piece_starts_with(start, "version https://git-lfs"))
        return fail(error, "this is a Git LFS pointer; fetch the file with: git lfs pull");
    /* A protocol buffer whose first field is a message whose first field is a string. */
    if (start.length > 2 && start.bytes[0] == '\n' && start.bytes[2] == '\n' &&
        memchr(start.bytes, '\0', start.length))
        return fail(error, "SentencePiece's own .model files are not read; " GIVE_TOKENIZER);
    int shown = start.length < SHOWN_BYTES ? (int)start.length : SHOWN_BYTES;
    for (int i = 0; i < shown; i++)
        if (start.bytes[i] == '\n' || start.bytes[i] == '\r')
            shown = i;
    return fail(error, "no vocabulary starts with \"%.*s\"; " GIVE_TOKENIZER, shown, start.bytes);
}

/* Any file that vocab_load takes. */
static bool vocab_read(struct vocab *vocab, struct source *source, struct error *error) {
    bool compressed, ok;
    struct bytes view;
    if (!source_unwrap(source, 1, &compressed, error) || !source_peek(source, GLANCE, &view, error))
        return false;
    bool llama2c = vocab_is_llama2c(piece_of(view));
    if (bytes_start_with(view, GGUF_MAGIC))
        ok = vocab_read_gguf(vocab, source, error);
    else if (llama2c || vocab_is_json(view))
        ok = source_peek_all(source, MAX_FILE_MIB, false, &view, error) &&
             (llama2c ? vocab_read_llama2c : vocab_read_json)(vocab, piece_of(view), error);
    else
        ok = refuse(piece_of(view), error);
    return ok && (vocab_pieces(vocab)->count || fail(error, "it holds no tokens"));
}

/* How good a file of a model's folder is for its texts; 0 if it is of no use. vocab.json comes last
 * because it lacks the added tokens. */
static size_t merit_of(const char *name) {
    static const char *const known[] = {"vocab.json", "tokenizer.bin", ".gguf", "tokenizer.json"};
    const char *dot = strrchr(name, '.');
    bool gguf = dot && strcasecmp(dot, ".gguf") == 0;
    if (*name == '.' ||
        (gguf && (strstr(name, "mmproj") || (strstr(name, "-of-") && !strstr(name, "-00001-of-")))))
        return 0;
    size_t merit = COUNT_OF(known);
    while (merit && strcmp(gguf ? ".gguf" : name, known[merit - 1]) != 0)
        merit--;
    return merit;
}

static bool find_in_folder(DIR *folder, char name[NAME_MAX + 1], struct error *error) {
    size_t best = 0, count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        size_t merit = merit_of(entry->d_name);
        count = merit > best ? 1 : count + (merit == best);
        if (merit > best)
            snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
        best = merit > best ? merit : best;
    }
    if (!best)
        return fail(error, "this folder holds no vocabulary; " GIVE_TOKENIZER);
    return count == 1 || fail(error, "this folder holds %zu GGUFs; name one of them", count);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A GGUF lists the padding ids too. Other files leave them out, and Gemma's has an id too many. */
static bool fits(const struct vocab *vocab, uint32_t size, bool gguf) {
    uint32_t count = vocab_pieces(vocab)->count, known = 0;
    for (uint32_t token = 0; token < count; token++)
        known += vocab_has(vocab, (int32_t)token);
    return gguf ? count == size : known >= size - size / 16 && count <= size + size / 1024;
}

/* A GGUF may have any name, as ollama's do. Other JSON can pass for a vocab.json, so there the name
 * must say what the file is. */
static bool read_named_file(struct vocab *vocab, const char *path, uint32_t size,
                            struct error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return false;
    struct source *source = source_open(path, NULL, error);
    struct bytes view;
    bool ok = source && source_peek(source, GLANCE, &view, error);
    bool gguf = ok && bytes_start_with(view, GGUF_MAGIC);
    ok = ok &&
         (gguf || ends_with(path, "tokenizer.json") || ends_with(path, "vocab.json") ||
          ends_with(path, "tokenizer.bin")) &&
         vocab_read(vocab, source, error) && fits(vocab, size, gguf);
    source_close(source);
    return ok;
}

static bool read_file(struct vocab *vocab, const char *path, struct error *error) {
    struct source *source = source_open(path, NULL, error);
    bool read = source && vocab_read(vocab, source, error);
    source_close(source);
    return read || fail_in(error, "%s", path);
}

/* `path` itself or, for a folder, its best file, whose path is put in `file`. NULL on an error. */
static const char *find_file(const char *path, char file[FILE_PATH_SIZE], struct error *error) {
    DIR *folder = opendir(path);
    if (!folder)
        return path;
    char name[NAME_MAX + 1];
    bool found = find_in_folder(folder, name, error) || fail_in(error, "%s", path);
    closedir(folder);
    if (!found)
        return NULL;
    snprintf(file, FILE_PATH_SIZE, "%s%s%s", path, ends_with(path, "/") ? "" : "/", name);
    return file;
}

struct vocab *vocab_load(const char *path, struct error *error) {
    char file[FILE_PATH_SIZE];
    struct vocab *vocab = (path = find_file(path, file, error)) ? vocab_new(error) : NULL;
    if (!vocab || read_file(vocab, path, error))
        return vocab;
    vocab_free(vocab);
    return NULL;
}

struct vocab *vocab_load_named(const char *path, uint32_t vocab_size) {
    char file[FILE_PATH_SIZE];
    struct error secret;
    struct vocab *vocab = (path = find_file(path, file, &secret)) ? vocab_new(&secret) : NULL;
    if (!vocab || read_named_file(vocab, path, vocab_size, &secret))
        return vocab;
    vocab_free(vocab);
    return NULL;
}
