/* Bare rows, whose shape the flags give. */
#include "format/reader.h"

#include <math.h>

enum { GLANCE = 256 };

static size_t stride(const struct header *header) {
    return header->vocab_size * dtype_size(header->dtype);
}

static enum probe probe_headerless(const struct head *head) {
    return !head->vocab_size ? PROBE_NO : head->final ? PROBE_YES : PROBE_MORE;
}

static bool open_headerless(struct reader *reader, struct error *error) {
    struct header *header = &reader->header;
    header->dtype = reader->options->has_dtype ? reader->options->dtype : DTYPE_F32;
    if (!reader_set_vocab_size(reader, reader->options->vocab_size, error))
        return false;
    int64_t size = source_size(reader->source);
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

static enum input_status next_headerless(struct reader *reader, struct slot *slot,
                                         struct error *error) {
    const struct header *header = &reader->header;
    enum input_status status =
        slot_read(slot, reader->source, header->dtype, header->vocab_size, error);
    if (status == INPUT_ROW && source_offset(reader->source) == stride(header) &&
        looks_misread(&slot->row))
        reader_warn(reader, WARN_MAGNITUDE,
                    "as %s its first logits are absurdly large; is --dtype right? (bare f64 is not "
                    "read: save it with numpy.save)",
                    dtype_name(header->dtype));
    if (status == INPUT_ERROR && source_offset(reader->source) % stride(header)) {
        struct error cause = *error;
        error_set(error, "%s; are --vocab-size %u and --dtype %s right?", cause.text,
                  header->vocab_size, dtype_name(header->dtype));
    }
    return status;
}

static bool skip_headerless(struct reader *reader, uint64_t count, uint64_t *done,
                            struct error *error) {
    (void)error;
    int64_t size = source_size(reader->source);
    uint64_t offset = source_offset(reader->source);
    if (size < 0 || offset > (uint64_t)size)
        return true;
    uint64_t whole = ((uint64_t)size - offset) / stride(&reader->header);
    *done = count < whole ? count : whole;
    source_seek(reader->source, offset + *done * stride(&reader->header));
    return true;
}

const struct format headerless_format = {
    .name = "headerless",
    .probe = probe_headerless,
    .open = open_headerless,
    .next = next_headerless,
    .skip = skip_headerless,
};
