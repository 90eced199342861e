#include "format/native_texts.h"

#include "base/array.h"
#include "format/names.h"
#include "format/vocab/store.h"

#include <math.h>
#include <stdlib.h>

enum entry_kind { ENTRY_TEXT, ENTRY_OPENING, ENTRY_OPENER };

/* The text follows. */
struct entry {
    uint32_t token;
    uint16_t length, kind;
};

static bool append(struct byte_array *out, const void *bytes, size_t count, struct error *error) {
    if (!array_grow(out, count, error))
        return false;
    if (count)
        memcpy(out->at + out->count, bytes, count);
    out->count += count;
    return true;
}

static bool add_entry(struct texts_writer *texts, int32_t token, enum entry_kind kind,
                      struct piece text, struct error *error) {
    struct entry entry = {(uint32_t)token, (uint16_t)text.length, kind};
    if (text.length > UINT16_MAX)
        return fail(error, "token %d's text is past the limit of %d bytes", token, UINT16_MAX);
    return append(&texts->entries, &entry, sizeof entry, error) &&
           append(&texts->entries, text.bytes, text.length, error);
}

static bool add_token(struct texts_writer *texts, int32_t token, struct error *error) {
    if (!texts->written &&
        !(texts->written = calloc(texts->vocab_size / 64 + 1, sizeof *texts->written)))
        return fail_memory(error);
    if (token == NO_TOKEN || texts->written[token / 64] >> token % 64 & 1 ||
        !vocab_has(texts->vocab, token))
        return true;
    texts->written[token / 64] |= UINT64_C(1) << token % 64;
    struct piece text = vocab_piece(texts->vocab, token);
    struct piece opening = vocab_piece_after(texts->vocab, NO_TOKEN, token);
    return add_entry(texts, token, ENTRY_TEXT, text, error) &&
           (opening.bytes == text.bytes ||
            add_entry(texts, token, ENTRY_OPENING, opening, error)) &&
           (token != vocab_opener(texts->vocab) ||
            add_entry(texts, token, ENTRY_OPENER, (struct piece){0}, error));
}

static bool add_tokens(struct texts_writer *texts, const int32_t *tokens, size_t count,
                       struct error *error) {
    for (size_t i = 0; i < count; i++)
        if (!add_token(texts, tokens[i], error))
            return false;
    return true;
}

bool texts_add_prompt(struct texts_writer *texts, const struct ids *prompt, struct error *error) {
    return add_tokens(texts, prompt->at, prompt->count, error);
}

/* Any token of a whole row may be drawn, unless the row is bad. */
static bool add_whole_row(struct texts_writer *texts, const struct row *row, struct error *error) {
    for (uint32_t token = 0; token < row->size; token++)
        if (!(dtype_load(row->logits, row->dtype, token) < INFINITY))
            return add_token(texts, (int32_t)token, error);
    for (uint32_t token = 0; token < row->size; token++)
        if (dtype_load(row->logits, row->dtype, token) > -INFINITY &&
            !add_token(texts, (int32_t)token, error))
            return false;
    return true;
}

bool texts_add_row(struct texts_writer *texts, const struct row *row, int32_t token,
                   struct error *error) {
    return add_token(texts, token, error) &&
           (row->list ? add_tokens(texts, row->list->ids, row->list->count, error)
                      : add_whole_row(texts, row, error));
}

bool texts_append(struct texts_writer *texts, struct byte_array *out, struct error *error) {
    size_t count = texts->entries.count;
    struct record_start start = {(uint32_t)count, RECORD_TEXTS};
    texts->entries.count = 0;
    if (count > MAX_HEADER_BYTES)
        return fail(error, "the texts of one row are past the limit of 64 MiB");
    return !count || (append(out, &start, sizeof start, error) &&
                      append(out, texts->entries.at, count, error));
}

void texts_writer_free(struct texts_writer *texts) {
    free(texts->written);
    free(texts->entries.at);
}

/* Each dump of a server's texts has made up its own ids, so two of them may disagree. */
static bool learn(struct names *names, bool invented_ids, struct entry entry, struct piece text,
                  struct error *error) {
    struct vocab *vocab = names_vocab(names);
    int32_t token = (int32_t)entry.token;
    if (entry.kind == ENTRY_OPENER)
        vocab_set_opener(vocab, token);
    if (entry.kind != ENTRY_TEXT)
        return entry.kind == ENTRY_OPENER || vocab_set_opening(vocab, entry.token, text, error);
    struct piece old = vocab_piece(vocab, token);
    if (invented_ids && vocab_has(vocab, token) &&
        (old.length != text.length || memcmp(old.bytes, text.bytes, text.length) != 0))
        return fail(error,
                    "token %d has another text in an earlier dump: the server gave no ids, so "
                    "these dumps cannot be joined; pack the server's answers together",
                    token);
    return names_learn(names, entry.token, text, error);
}

static bool read_entries(struct reader *reader, const struct header *part, struct bytes left,
                         struct error *error) {
    struct names *names = reader->stream->names;
    bool invented_ids = part->invented_ids || input_header_of(reader)->invented_ids;
    while (left.count) {
        struct entry entry = {0};
        if (left.count >= sizeof entry)
            memcpy(&entry, left.at, sizeof entry);
        size_t size = sizeof entry + entry.length;
        if (size > left.count || entry.kind > ENTRY_OPENER || entry.token >= part->vocab_size)
            return fail(error, "the record of token texts before it is damaged");
        struct piece text = {(const char *)left.at + sizeof entry, entry.length};
        if (names && !learn(names, invented_ids, entry, text, error))
            return false;
        left = (struct bytes){left.at + size, left.count - size};
    }
    return true;
}

bool texts_read(struct reader *reader, const struct header *part, bool *found,
                struct error *error) {
    struct record_start start = {0};
    struct bytes view;
    if (!source_peek(reader->source, sizeof start, &view, error))
        return false;
    if (view.count >= sizeof start)
        memcpy(&start, view.at, sizeof start);
    if (!(*found = start.flags == RECORD_TEXTS))
        return true;
    if (!part->texts)
        return fail(error, "token texts come before it, but the header lacks \"texts\":true");
    if (start.count > MAX_HEADER_BYTES)
        return fail(error, "the token texts before it are past the limit of 64 MiB");
    size_t size = sizeof start + start.count;
    if (!source_peek(reader->source, size, &view, error))
        return false;
    if (view.count < size)
        return fail(error, "cut off in the token texts before it");
    source_take(reader->source, size);
    return read_entries(reader, part, (struct bytes){view.at + sizeof start, start.count}, error);
}
