/* The file of llama-perplexity --kl-divergence-base: 16-bit log-probabilities for the second half
 * of each chunk of a text. */
#include "format/tensor.h"
#include "io/little.h"

#include <inttypes.h>

enum { HEADER_BYTES = 20, ROW_LEAD = 8 };

struct perplexity {
    struct ids tokens;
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
    header->tokens = header->log_probs = true;
    for (size_t i = 0; i <= self->context / 2; i++)
        if (!ids_push(&header->prompt, self->tokens.at[i], error))
            return false;
    reader_warn(reader, WARN_LOSSY,
                "llama-perplexity keeps 16 bits of each log-probability, and raises every value "
                "below the top minus 16 to that limit");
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
    float *logits =
        status == INPUT_ROW ? row_buffer_logits(slot, DTYPE_F32, slot->row.size, error) : NULL;
    if (!logits)
        return INPUT_ERROR;
    float scale = float_from_bits((uint32_t)little_unsigned(view.at, 4));
    float lowest = float_from_bits((uint32_t)little_unsigned(view.at + 4, 4));
    for (size_t i = 0; i < size; i++)
        logits[i] =
            scale * (float)(uint16_t)little_unsigned(view.at + ROW_LEAD + 2 * i, 2) + lowest;
    uint64_t chunk = self->given / self->chunk_rows, row = self->given % self->chunk_rows;
    slot->row.recorded = self->tokens.at[chunk * self->context + self->context / 2 + 1 + row];
    self->given++;
    return INPUT_ROW;
}

static void close_perplexity(struct reader *reader) {
    ids_free(&((struct perplexity *)reader->state)->tokens);
}

const struct format llama_perplexity_format = {
    .name = "llama-perplexity",
    .magic = "_logits_",
    .state_size = sizeof(struct perplexity),
    .open = open_perplexity,
    .next = next_perplexity,
    .close = close_perplexity,
};
