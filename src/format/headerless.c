/* Bare rows, whose shape the flags give. */
#include "format/reader.h"

#include "io/little.h"

#include <math.h>

enum { GLANCE = 256, HEADER_GLANCE = 64 };

static size_t stride(const struct header *header) {
    return header->vocab_size * dtype_size(header->dtype);
}

static enum match match_headerless(const struct head *head) {
    return !head->vocab_size ? MATCH_NO : head->final ? MATCH_YES : MATCH_MORE;
}

static bool open_headerless(struct reader *reader, struct error *error) {
    struct header *header = &reader->header;
    header->dtype = reader->options->has_dtype ? reader->options->dtype : DTYPE_F32;
    if (!reader_set_vocab_size(reader, reader->options->vocab_size, error))
        return false;
    int64_t size = source_size(reader->source);
    size -= reader->options->skip_bytes;
    if (size >= 0 && (uint64_t)size % stride(header) == 0)
        header->rows = size / (int64_t)stride(header);
    source_expect(reader->source, stride(header));
    return true;
}

/* Bytes of another type come out as huge numbers that differ, where a mask repeats one. */
static bool looks_misread(const struct row *row) {
    uint32_t count = row->size < GLANCE ? row->size : GLANCE, absurd = 0;
    float last = 0;
    for (uint32_t token = 0; token < count; token++) {
        float logit = row_logit(row, token);
        if (isfinite(logit) && fabsf(logit) > 1e4F && logit != last) {
            absurd++;
            last = logit;
        }
    }
    return absurd > 1 + count / 16;
}

/* Sizes and version numbers, as int32 or int64, come out as tiny numbers that no model gives. */
static bool starts_with_integers(const struct row *row) {
    size_t bytes = row->size * dtype_size(row->dtype);
    uint32_t limit = row->dtype == DTYPE_F32 ? MAX_VOCAB_SIZE : 1 << 10;
    for (size_t at = 0; at + 4 <= bytes && at < HEADER_GLANCE; at += 4) {
        uint64_t integer = little_unsigned((const char *)row->logits + at, 4);
        if (integer && integer < limit)
            return true;
    }
    return false;
}

#define IF_RIGHT "; if they are right, give --values logits"

static bool check_first_row(const struct row *row, struct error *error) {
    if (starts_with_integers(row))
        return fail(error, "its first bytes look like integers, not logits; if they are a header, "
                           "skip it with --skip-bytes" IF_RIGHT);
    return !looks_misread(row) ||
           fail(error,
                "as %s its first logits are far too large; is --dtype right? Skip a header with "
                "--skip-bytes, and save f64 with numpy.save" IF_RIGHT,
                dtype_name(row->dtype));
}

static enum input_status next_headerless(struct reader *reader, struct row_buffer *slot,
                                         struct error *error) {
    const struct header *header = &reader->header;
    enum input_status status =
        row_buffer_read(slot, reader->source, header->dtype, header->vocab_size, error);
    uint64_t read = source_offset(reader->source) - (uint64_t)reader->options->skip_bytes;
    if (status == INPUT_ROW && read == stride(header) && !reader->options->values &&
        !check_first_row(&slot->row, error))
        return INPUT_ERROR;
    if (status == INPUT_ERROR && read % stride(header)) {
        struct error cause = *error;
        error_set(error,
                  "%s; are --vocab-size %u and --dtype %s right? A header needs --skip-bytes",
                  cause.text, header->vocab_size, dtype_name(header->dtype));
    }
    return status;
}

static bool skip_headerless(struct reader *reader, uint64_t count, uint64_t *done,
                            struct error *error) {
    (void)error;
    int64_t size = source_size(reader->source);
    uint64_t offset = source_offset(reader->source);
    /* The first row is read even so, since it shows a header or a wrong type. */
    if (size < 0 || offset > (uint64_t)size || offset == (uint64_t)reader->options->skip_bytes)
        return true;
    uint64_t whole = ((uint64_t)size - offset) / stride(&reader->header);
    *done = count < whole ? count : whole;
    source_seek(reader->source, offset + *done * stride(&reader->header));
    return true;
}

const struct format headerless_format = {
    .name = "headerless",
    .match = match_headerless,
    .open = open_headerless,
    .next = next_headerless,
    .skip = skip_headerless,
};
