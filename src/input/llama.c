/* The logits that llama.cpp's tools save. */
#include "input/gguf.h"
#include "input/tensor.h"
#include "input/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* What llama-debug --save-logits writes: one row as NAME.txt and as NAME.bin, and the prompt as
 * NAME-tokens.bin. Only their names, which start "llamacpp-", tell NAME.bin from any other bytes.
 */

enum { MAX_LINE = 100 };

struct debug {
    struct floats row;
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
    struct bytes bytes = head->text;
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
        if (!line.count || (self->row.count && bytes_start_with(text, "0: ")))
            break;
        char label[24];
        size_t length = (size_t)snprintf(label, sizeof label, "%zu: ", self->row.count);
        if (!bytes_start_with(text, label) ||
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

static enum input_status next_listing(struct reader *reader, struct row_buffer *buffer,
                                      struct error *error) {
    struct debug *self = reader->state;
    if (!self->pending && !read_listing(reader, error))
        return INPUT_ERROR;
    self->pending = false;
    if (!self->row.count)
        return INPUT_END;
    if (self->row.count != buffer->row.size)
        return row_fail(error, "ragged rows: %zu logits follow %u", self->row.count,
                        buffer->row.size);
    return row_buffer_copy(buffer, self->row.at, error);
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

static enum input_status next_binary(struct reader *reader, struct row_buffer *buffer,
                                     struct error *error) {
    return row_buffer_read(buffer, reader->source, DTYPE_F32, buffer->row.size, error);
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

/* The file of llama-perplexity --kl-divergence-base: 16-bit log-probabilities for the second half
 * of each chunk of a text. Values more than 16 below the top were raised to that floor. They are
 * not known, so such a row is partial. */

enum { HEADER_BYTES = 20, ROW_LEAD = 8 };

struct perplexity {
    struct ids tokens;
    uint64_t context;
    uint64_t next, end; /* among the tokens: that of the next row, and the end of its chunk */
};

/* Reads the int32 token ids that are part of a header. */
static bool read_tokens(struct reader *reader, uint64_t count, struct ids *ids,
                        struct error *error) {
    if (count > MAX_HEADER_BYTES / sizeof(int32_t))
        return fail(error, "it claims %" PRIu64 " tokens; the limit is 2^24", count);
    for (uint64_t i = 0; i < count; i++) {
        int32_t id;
        size_t got;
        if (!source_read(reader->source, &id, sizeof id, &got, error))
            return false;
        if (got < sizeof id)
            return fail(error, "cut off in its list of tokens");
        if ((uint32_t)id >= reader->header.vocab_size)
            return fail(error, "its tokens include %d, which its %u logits lack", id,
                        reader->header.vocab_size);
        if (!ids_push(ids, id, error))
            return false;
    }
    return true;
}

/* How many rows `chunks` chunks hold. */
static int64_t rows_of(const struct perplexity *self, uint64_t chunks) {
    return (int64_t)(chunks * (self->context - 1 - self->context / 2));
}

/* Each chunk is a sequence of its own, whose first half is its prompt. */
static enum input_status next_chunk(struct reader *reader, struct error *error) {
    struct perplexity *self = reader->state;
    if (self->end == self->tokens.count)
        return expect_end(reader->source, source_offset(reader->source), error);
    for (; self->next <= self->end + self->context / 2; self->next++)
        if (!ids_push(&reader->header.prompt, self->tokens.at[self->next], error))
            return INPUT_ERROR;
    self->end += self->context;
    return INPUT_ROW;
}

static bool open_perplexity(struct reader *reader, struct error *error) {
    struct perplexity *self = reader->state;
    struct header *header = &reader->header;
    struct bytes view;
    if (!source_peek(reader->source, HEADER_BYTES, &view, error))
        return false;
    if (view.count < HEADER_BYTES)
        return fail(error, "llama-perplexity's header is cut off");
    self->context = little_unsigned(view.at + 8, 4);
    uint64_t size = little_unsigned(view.at + 12, 4), chunks = little_unsigned(view.at + 16, 4);
    source_take(reader->source, HEADER_BYTES);
    if (self->context < 3 || !chunks)
        return fail(error, "%" PRIu64 " chunks of %" PRIu64 " tokens hold no row", chunks,
                    self->context);
    if (!reader_set_vocab_size(reader, size, error) ||
        !read_tokens(reader, chunks * self->context, &self->tokens, error))
        return false;
    header->rows = reader->options->split && chunks > 1 ? -1 : rows_of(self, chunks);
    header->tokens = header->log_probs = header->partial = true;
    return next_chunk(reader, error) == INPUT_ROW;
}

static enum input_status next_perplexity(struct reader *reader, struct row_buffer *buffer,
                                         struct error *error) {
    struct perplexity *self = reader->state;
    size_t size = buffer->row.size;
    if (self->next == self->end)
        return INPUT_END;
    struct bytes view;
    enum input_status status =
        take_row_bytes(reader->source, ROW_LEAD + 2 * (size + size % 2), &view, error);
    if (status == INPUT_END)
        return row_fail(error, "cut off: the header promises %" PRId64 " rows",
                        rows_of(self, self->tokens.count / self->context));
    if (status != INPUT_ROW || !draft_start(&reader->draft, size, error))
        return INPUT_ERROR;
    float scale = float_from_bits((uint32_t)little_unsigned(view.at, 4));
    float lowest = float_from_bits((uint32_t)little_unsigned(view.at + 4, 4));
    bool floored = scale * UINT16_MAX > 15.999F;
    for (size_t i = 0; i < size; i++) {
        uint16_t steps = (uint16_t)little_unsigned(view.at + ROW_LEAD + 2 * i, 2);
        if (steps || !floored)
            draft_add(&reader->draft, (int32_t)i, scale * (float)steps + lowest);
    }
    struct top_list *list = &reader->draft.list;
    listed_bound_rest(list, (struct rounding){.absolute = scale / 2});
    return listed_fill(buffer, list, self->tokens.at[self->next++], error) ? INPUT_ROW
                                                                           : INPUT_ERROR;
}

static void close_perplexity(struct reader *reader) {
    ids_free(&((struct perplexity *)reader->state)->tokens);
}

const struct format llama_perplexity_format = {
    .name = "llama-perplexity",
    .magic = "_logits_",
    .binary_header = true,
    .state_size = sizeof(struct perplexity),
    .open = open_perplexity,
    .next = next_perplexity,
    .next_sequence = next_chunk,
    .close = close_perplexity,
};

/* The GGUF that llama-results writes: a prompt's tokens, and the row that follows each. */

struct results {
    struct tensor logits;
    struct ids tokens;
};

static bool find_tensors(struct gguf *gguf, struct gguf_tensor *tokens, struct gguf_tensor *logits,
                         struct error *error) {
    while (gguf->tensors_left) {
        struct gguf_tensor tensor;
        if (!gguf_next_tensor(gguf, &tensor, error))
            return false;
        if (strcmp(tensor.name, "tokens") == 0)
            *tokens = tensor;
        else if (strcmp(tensor.name, "logits") == 0)
            *logits = tensor;
    }
    if (!logits->axes)
        return fail(error, "a GGUF model, not its logits; run it with --exec and the runner "
                           "scripts/run_llama.c, or give it to --vocab");
    if (tokens->type != GGUF_TENSOR_I32 || tokens->axes != 1 || logits->type != GGUF_TENSOR_F32 ||
        logits->axes > 2 ||
        (logits->shape[0] != tokens->shape[0] && logits->shape[1] != tokens->shape[0]) ||
        !tokens->shape[0] || tokens->offset > logits->offset || logits->offset > UINT32_MAX)
        return fail(error,
                    "its tensors 'tokens' and 'logits' are not as llama-results writes them");
    return true;
}

static bool open_results(struct reader *reader, struct error *error) {
    struct results *self = reader->state;
    struct gguf gguf;
    struct gguf_tensor tokens = {0}, logits = {0};
    if (!gguf_open(&gguf, reader->source, error) || !find_tensors(&gguf, &tokens, &logits, error))
        return false;
    /* The shape is declared in either order; the data is rows of V in both. */
    uint64_t rows = tokens.shape[0], size = logits.shape[logits.shape[0] == rows];
    uint64_t data = gguf_data_offset(&gguf);
    self->logits = (struct tensor){.shape = {3, {1, rows, size}},
                                   .dtype = DTYPE_F32,
                                   .width = 4,
                                   .offset = data + logits.offset};
    reader->header.tokens = true;
    reader->header.rows = (int64_t)rows;
    return tensor_plan(reader, &self->logits, NULL, error) &&
           move_to(reader->source, data + tokens.offset, error) &&
           read_tokens(reader, rows, &self->tokens, error) &&
           ids_push(&reader->header.prompt, self->tokens.at[0], error);
}

static enum input_status next_results(struct reader *reader, struct row_buffer *buffer,
                                      struct error *error) {
    struct results *self = reader->state;
    enum input_status status = tensor_next(reader, &self->logits, NULL, buffer, error);
    if (status == INPUT_ROW && self->logits.given < self->tokens.count)
        buffer->row.recorded = self->tokens.at[self->logits.given];
    if (status != INPUT_END)
        return status;
    /* GGUF pads its last tensor too. */
    uint64_t padding;
    if (!move_to(reader->source, self->logits.offset + self->logits.bytes, error) ||
        !source_skip(reader->source, 31, &padding, error))
        return INPUT_ERROR;
    return expect_end(reader->source, source_offset(reader->source), error);
}

static bool skip_results(struct reader *reader, uint64_t count, uint64_t *done,
                         struct error *error) {
    (void)error;
    *done = tensor_skip(reader, &((struct results *)reader->state)->logits, count);
    return true;
}

static void close_results(struct reader *reader) {
    ids_free(&((struct results *)reader->state)->tokens);
}

const struct format llama_results_format = {
    .name = "llama-results",
    .magic = GGUF_MAGIC,
    .binary_header = true,
    .state_size = sizeof(struct results),
    .open = open_results,
    .next = next_results,
    .skip = skip_results,
    .close = close_results,
};
