/* What llama-debug --save-logits writes: one row as NAME.txt and as NAME.bin, and the prompt as
 * NAME-tokens.bin. Only their names, which start "llamacpp-", tell NAME.bin from any other bytes.
 */
#include "base/array.h"
#include "format/decimal.h"
#include "format/id_list.h"
#include "format/reader.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_LINE = 100 };

struct debug {
    struct {
        float *at;
        size_t count, capacity;
    } row;
    size_t line;
    bool pending; /* the first row, read to learn its length */
};

static bool find_prompt(const char *path, const char *suffix, char found[PATH_MAX]) {
    const char *dot = path ? strrchr(path, '.') : NULL;
    return dot && strcmp(dot, suffix) == 0 &&
           snprintf(found, PATH_MAX, "%.*s-tokens.bin", (int)(dot - path), path) < PATH_MAX &&
           access(found, R_OK) == 0;
}

static bool load_prompt(struct reader *reader, const char *suffix, struct error *error) {
    struct ids *prompt = &reader->header.prompt;
    char path[PATH_MAX];
    if (!find_prompt(reader->path, suffix, path))
        return true;
    if (!recorded_load(prompt, path, error))
        return false;
    for (size_t i = 0; i < prompt->count; i++)
        if ((uint32_t)prompt->at[i] >= reader->header.vocab_size)
            return fail(error, "its prompt, %s, holds the id %d, which its %u logits lack", path,
                        prompt->at[i], reader->header.vocab_size);
    return true;
}

static enum match match_listing(const struct head *head) {
    struct bytes bytes = past_mark(head->bytes);
    enum match answer = match_magic(bytes, "0: ");
    return answer == MATCH_YES && memchr(bytes.at, 0, bytes.count) ? MATCH_NO : answer;
}

/* Shows the next line that is not blank, without the spaces round it; none at the end. */
static bool peek_line(struct reader *reader, struct bytes *line, struct error *error) {
    struct debug *self = reader->state;
    for (;; source_take(reader->source, 1)) {
        if (!source_peek(reader->source, 1, line, error))
            return false;
        if (!line->count || !isspace(*line->at))
            break;
        self->line += *line->at == '\n';
    }
    if (!source_peek(reader->source, MAX_LINE, line, error))
        return false;
    size_t length = 0;
    while (length < line->count && length < MAX_LINE && line->at[length] != '\n' &&
           line->at[length] != '\r')
        length++;
    while (length && isspace(line->at[length - 1]))
        length--;
    line->count = length;
    return true;
}

/* A row ends where the next begins again at 0, as in listings joined by cat. */
static bool read_listing(struct reader *reader, struct error *error) {
    struct debug *self = reader->state;
    for (self->row.count = 0; self->row.count <= MAX_VOCAB_SIZE; self->row.count++) {
        struct bytes line;
        if (!peek_line(reader, &line, error) || !array_grow(&self->row, 1, error))
            return false;
        struct bytes text = past_mark(line);
        if (!line.count || (self->row.count && match_magic(text, "0: ") == MATCH_YES))
            break;
        char label[24];
        size_t length = (size_t)snprintf(label, sizeof label, "%zu: ", self->row.count);
        if (match_magic(text, label) != MATCH_YES ||
            !decimal_parse((struct bytes){text.at + length, text.count - length},
                           &self->row.at[self->row.count]))
            return fail(error,
                        "line %zu is not '%sLOGIT', as in llama-debug's listing; rows of "
                        "text take no label",
                        self->line + 1, label);
        source_take(reader->source, line.count);
    }
    return true;
}

static bool open_listing(struct reader *reader, struct error *error) {
    struct debug *self = reader->state;
    self->pending = true;
    return read_listing(reader, error) && reader_set_vocab_size(reader, self->row.count, error) &&
           load_prompt(reader, ".txt", error);
}

static enum input_status next_listing(struct reader *reader, struct row_buffer *slot,
                                      struct error *error) {
    struct debug *self = reader->state;
    if (!self->pending && !read_listing(reader, error))
        return INPUT_ERROR;
    self->pending = false;
    if (!self->row.count)
        return INPUT_END;
    if (self->row.count != slot->row.size)
        return row_fail(error, "ragged rows: %zu logits follow %u", self->row.count,
                        slot->row.size);
    return row_buffer_copy(slot, self->row.at, error);
}

static void close_listing(struct reader *reader) {
    free(((struct debug *)reader->state)->row.at);
}

static enum match match_binary(const struct head *head) {
    char path[PATH_MAX];
    if (head->size <= 0 || !find_prompt(head->path, ".bin", path))
        return MATCH_NO;
    /* Anyone might give a dump of many rows and its tokens such names. */
    bool one_row = head->vocab_size ? head->size == head->vocab_size * (int64_t)sizeof(float)
                                    : strstr(head->path, "llamacpp-") != NULL;
    return one_row ? MATCH_YES : MATCH_NO;
}

static bool open_binary(struct reader *reader, struct error *error) {
    uint64_t size = (uint64_t)source_size(reader->source);
    if (size % sizeof(float))
        return fail(error, "cut off: llama-debug writes whole f32 logits");
    reader->header.rows = 1;
    return reader_set_vocab_size(reader, size / sizeof(float), error) &&
           load_prompt(reader, ".bin", error);
}

static enum input_status next_binary(struct reader *reader, struct row_buffer *slot,
                                     struct error *error) {
    return row_buffer_read(slot, reader->source, DTYPE_F32, slot->row.size, error);
}

const struct format llama_listing_format = {
    .name = "llama-debug",
    .match = match_listing,
    .state_size = sizeof(struct debug),
    .open = open_listing,
    .next = next_listing,
    .close = close_listing,
};

const struct format llama_debug_format = {
    .name = "llama-debug",
    .match = match_binary,
    .open = open_binary,
    .next = next_binary,
};
