/* The file of llama-perplexity --kl-divergence-base: 16-bit log-probabilities for the second half
 * of each chunk of a text. Values more than 16 below the top were raised to that floor. They are
 * not known, so such a row is partial. */
#include "base/array.h"
#include "format/listed.h"
#include "format/tensor.h"
#include "io/little.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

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
