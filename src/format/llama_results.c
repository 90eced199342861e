/* The GGUF that llama-results writes: a prompt's tokens, and the row that follows each. */
#include "format/gguf.h"
#include "format/tensor.h"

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
