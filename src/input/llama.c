/* GGUF, and the logits that llama.cpp's tools save. */
#include "dump/dump.h"
#include "input/format.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_STRING_BYTES ((uint64_t)64 << 20)
#define MAX_METADATA_BYTES ((uint64_t)256 << 20)
#define CUT_OFF "the GGUF header is cut off"

static const unsigned char sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

static bool within_limit(const struct gguf *gguf, uint64_t count, uint64_t size,
                         struct error *error) {
    uint64_t end;
    if (checked_mul(count, size, &end) && checked_add(end, source_offset(gguf->source), &end) &&
        end <= MAX_METADATA_BYTES)
        return true;
    return fail(error, "the GGUF header claims more than the limit of 256 MiB");
}

static bool take(struct gguf *gguf, size_t count, struct bytes *view, struct error *error) {
    if (!within_limit(gguf, count, 1, error) || !source_peek(gguf->source, count, view, error))
        return false;
    if (view->count < count)
        return fail(error, CUT_OFF);
    source_take(gguf->source, count);
    return true;
}

static bool read_unsigned(struct gguf *gguf, size_t size, uint64_t *value, struct error *error) {
    struct bytes view;
    if (!take(gguf, size, &view, error))
        return false;
    *value = little_unsigned(view.at, size);
    return true;
}

static bool read_string(struct gguf *gguf, struct piece *text, struct error *error) {
    uint64_t length;
    struct bytes view;
    if (!read_unsigned(gguf, 8, &length, error))
        return false;
    if (length > MAX_STRING_BYTES)
        return fail(error, "a GGUF string claims %" PRIu64 " bytes; the limit is 64 MiB", length);
    if (!take(gguf, length, &view, error))
        return false;
    *text = (struct piece){(const char *)view.at, length};
    return true;
}

static bool read_name(struct gguf *gguf, char name[GGUF_NAME_SIZE], struct error *error) {
    struct piece text;
    if (!read_string(gguf, &text, error))
        return false;
    size_t length = text.length < GGUF_NAME_SIZE ? text.length : GGUF_NAME_SIZE - 1;
    memcpy(name, text.bytes, length);
    name[length] = 0;
    return true;
}

static bool read_type(struct gguf *gguf, enum gguf_type *type, struct error *error) {
    uint64_t number;
    if (!read_unsigned(gguf, 4, &number, error))
        return false;
    if (number >= COUNT_OF(sizes))
        return fail(error, "a GGUF key has the unknown type %" PRIu64, number);
    *type = (enum gguf_type)number;
    return true;
}

static bool skip_values(struct gguf *gguf, struct error *error) {
    for (; gguf->type == GGUF_STRING && gguf->values_left; gguf->values_left--) {
        struct piece text;
        if (!read_string(gguf, &text, error))
            return false;
    }
    uint64_t count = gguf->values_left * sizes[gguf->type], done;
    gguf->values_left = 0;
    return source_skip(gguf->source, count, &done, error) &&
           (done == count || fail(error, CUT_OFF));
}

bool gguf_open(struct gguf *gguf, struct source *source, struct error *error) {
    *gguf = (struct gguf){.source = source, .alignment = 32};
    struct bytes view;
    if (!take(gguf, 24, &view, error))
        return false;
    uint64_t version = little_unsigned(view.at + 4, 4);
    if (memcmp(view.at, GGUF_MAGIC, 4) != 0)
        return fail(error, "not a GGUF file");
    if (version != 2 && version != 3)
        return fail(error, "GGUF version %" PRIu64 "; only little-endian 2 and 3 are read",
                    version);
    gguf->tensors_left = little_unsigned(view.at + 8, 8);
    gguf->keys_left = little_unsigned(view.at + 16, 8);
    return within_limit(gguf, gguf->tensors_left, 24, error) &&
           within_limit(gguf, gguf->keys_left, 13, error);
}

/* Leaves the value for the caller to read too. */
static bool note_alignment(struct gguf *gguf, struct error *error) {
    struct bytes view;
    if (!source_peek(gguf->source, 4, &view, error))
        return false;
    gguf->alignment = view.count >= 4 && gguf->type == GGUF_U32 ? little_unsigned(view.at, 4) : 0;
    return gguf->alignment || fail(error, "the GGUF key general.alignment is not valid");
}

bool gguf_next_key(struct gguf *gguf, struct gguf_key *key, struct error *error) {
    if (!gguf->keys_left)
        return fail(error, "the GGUF file has no more keys");
    gguf->keys_left--;
    if (!skip_values(gguf, error) || !read_name(gguf, key->name, error) ||
        !read_type(gguf, &key->type, error))
        return false;
    key->array = key->type == GGUF_ARRAY;
    key->count = 1;
    if (key->array &&
        (!read_type(gguf, &key->type, error) || !read_unsigned(gguf, 8, &key->count, error)))
        return false;
    if (key->type == GGUF_ARRAY)
        return fail(error,
                    "a GGUF key holds arrays of arrays, which llama.cpp does not read either");
    if (!within_limit(gguf, key->count, key->type == GGUF_STRING ? 8 : sizes[key->type], error))
        return false;
    gguf->type = key->type;
    gguf->values_left = key->count;
    return strcmp(key->name, "general.alignment") != 0 || note_alignment(gguf, error);
}

bool gguf_string(struct gguf *gguf, struct piece *text, struct error *error) {
    if (!gguf->values_left || gguf->type != GGUF_STRING)
        return fail(error, "a GGUF key lacks the string that it should hold");
    gguf->values_left--;
    return read_string(gguf, text, error);
}

bool gguf_integer(struct gguf *gguf, int64_t *value, struct error *error) {
    enum gguf_type type = gguf->type;
    if (!gguf->values_left || !sizes[type] || type == GGUF_F32 || type == GGUF_F64)
        return fail(error, "a GGUF key lacks the integer that it should hold");
    gguf->values_left--;
    uint64_t bits;
    if (!read_unsigned(gguf, sizes[type], &bits, error))
        return false;
    bool is_signed = type == GGUF_I8 || type == GGUF_I16 || type == GGUF_I32 || type == GGUF_I64;
    *value = is_signed ? little_signed(&bits, sizes[type]) : (int64_t)bits;
    return is_signed || *value >= 0 || fail(error, "a GGUF key holds too large a number");
}

struct gguf_tensor {
    char name[GGUF_NAME_SIZE];
    uint32_t type;
    uint32_t axes;
    uint64_t shape[GGUF_MAX_AXES]; /* 1 past `axes` */
    uint64_t offset;               /* from gguf_data_offset */
};

/* Skips the keys that are left. */
static bool gguf_next_tensor(struct gguf *gguf, struct gguf_tensor *tensor, struct error *error) {
    for (struct gguf_key key; gguf->keys_left;)
        if (!gguf_next_key(gguf, &key, error))
            return false;
    if (!gguf->tensors_left)
        return fail(error, "the GGUF file has no more tensors");
    gguf->tensors_left--;
    uint64_t axes, type;
    *tensor = (struct gguf_tensor){.shape = {1, 1, 1, 1}};
    if (!skip_values(gguf, error) || !read_name(gguf, tensor->name, error) ||
        !read_unsigned(gguf, 4, &axes, error))
        return false;
    if (axes > GGUF_MAX_AXES)
        return fail(error, "a GGUF tensor claims %" PRIu64 " axes", axes);
    for (size_t i = 0; i < axes; i++)
        if (!read_unsigned(gguf, 8, &tensor->shape[i], error))
            return false;
    if (!read_unsigned(gguf, 4, &type, error) || !read_unsigned(gguf, 8, &tensor->offset, error))
        return false;
    tensor->axes = (uint32_t)axes;
    tensor->type = (uint32_t)type;
    return true;
}

/* Where the tensors' data begins, once the last of them has been described. */
static uint64_t gguf_data_offset(const struct gguf *gguf) {
    uint64_t end = source_offset(gguf->source) + gguf->alignment - 1;
    return end - end % gguf->alignment;
}

/* What llama-debug --save-logits writes: one row as NAME.txt and as NAME.bin, and the prompt as
 * NAME-tokens.bin. Only their names, which start "llamacpp-", tell NAME.bin from any other bytes.
 */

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

/* The file of llama-perplexity --kl-divergence-base: 16-bit log-probabilities for the second half
 * of each chunk of a text. Values more than 16 below the top were raised to that floor. They are
 * not known, so such a row is partial. */

enum { HEADER_BYTES = 20, ROW_LEAD = 8 };

struct perplexity {
    struct ids tokens, listed;
    struct {
        float *at;
        size_t count, capacity;
    } values;
    uint64_t context, chunk_rows, given;
};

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
        !reader_read_ids(reader, chunks * self->context, &self->tokens, error))
        return false;
    self->chunk_rows = self->context - 1 - self->context / 2;
    header->rows = (int64_t)(chunks * self->chunk_rows);
    header->tokens = header->log_probs = header->partial = true;
    for (size_t i = 0; i <= self->context / 2; i++)
        if (!ids_push(&header->prompt, self->tokens.at[i], error))
            return false;
    return true;
}

static enum input_status next_perplexity(struct reader *reader, struct row_buffer *slot,
                                         struct error *error) {
    struct perplexity *self = reader->state;
    size_t size = slot->row.size;
    if (self->given == (uint64_t)reader->header.rows)
        return expect_end(reader->source, source_offset(reader->source), error);
    struct bytes view;
    enum input_status status =
        take_row_bytes(reader->source, ROW_LEAD + 2 * (size + size % 2), &view, error);
    if (status == INPUT_END)
        return row_fail(error, "cut off: the header promises %" PRId64 " rows",
                        reader->header.rows);
    if (status != INPUT_ROW || !array_grow(&self->listed, size, error) ||
        !array_grow(&self->values, size, error))
        return INPUT_ERROR;
    float scale = float_from_bits((uint32_t)little_unsigned(view.at, 4));
    float lowest = float_from_bits((uint32_t)little_unsigned(view.at + 4, 4));
    bool floored = scale * UINT16_MAX > 15.999F;
    struct top_list list = {
        .ids = self->listed.at, .logits = self->values.at, .recorded_logit = NAN};
    for (size_t i = 0; i < size; i++) {
        uint16_t steps = (uint16_t)little_unsigned(view.at + ROW_LEAD + 2 * i, 2);
        self->listed.at[list.count] = (int32_t)i;
        self->values.at[list.count] = scale * (float)steps + lowest;
        list.count += steps || !floored;
    }
    listed_bound_rest(&list, (struct rounding){.absolute = scale / 2});
    uint64_t chunk = self->given / self->chunk_rows, row = self->given % self->chunk_rows;
    int32_t token = self->tokens.at[chunk * self->context + self->context / 2 + 1 + row];
    self->given++;
    if (chunk && !row) /* each chunk is a text of its own */
        input_note_prompt(reader, &(struct header){.prompt = self->tokens}, slot->row.number);
    return listed_fill(slot, &list, token, error) ? INPUT_ROW : INPUT_ERROR;
}

static void close_perplexity(struct reader *reader) {
    struct perplexity *self = reader->state;
    ids_free(&self->tokens);
    ids_free(&self->listed);
    free(self->values.at);
}

const struct format llama_perplexity_format = {
    .name = "llama-perplexity",
    .magic = "_logits_",
    .state_size = sizeof(struct perplexity),
    .open = open_perplexity,
    .next = next_perplexity,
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
    return tensor_plan(reader, &self->logits, error) &&
           move_to(reader->source, data + tokens.offset, error) &&
           reader_read_ids(reader, rows, &self->tokens, error) &&
           ids_push(&reader->header.prompt, self->tokens.at[0], error);
}

static enum input_status next_results(struct reader *reader, struct row_buffer *slot,
                                      struct error *error) {
    struct results *self = reader->state;
    enum input_status status = tensor_next(reader, &self->logits, slot, error);
    if (status == INPUT_ROW && self->logits.given < self->tokens.count)
        slot->row.recorded = self->tokens.at[self->logits.given];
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
    .state_size = sizeof(struct results),
    .open = open_results,
    .next = next_results,
    .skip = skip_results,
    .close = close_results,
};
