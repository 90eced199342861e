/* Tells a file's format by its first bytes. */
#include "format/reader.h"

#include "base/checked.h"

/* The first that does not say no decides, so those with a magic number come first. */
static const struct format *const formats[] = {
    &native_format,        &npy_format,         &llama_results_format, &llama_perplexity_format,
    &llama_listing_format, &logprobs_format,    &text_format,          &safetensors_format,
    &foreign_format,       &llama_debug_format, &headerless_format,
};

enum { HEAD_BYTES = 4096 };

enum probe probe_magic(struct bytes bytes, const char *magic) {
    size_t length = strlen(magic);
    size_t shown = bytes.count < length ? bytes.count : length;
    if (shown && memcmp(bytes.at, magic, shown) != 0)
        return PROBE_NO;
    return shown == length ? PROBE_YES : PROBE_MORE;
}

struct bytes past_mark(struct bytes bytes) {
    bool marked = probe_magic(bytes, BYTE_ORDER_MARK) == PROBE_YES;
    return marked ? (struct bytes){bytes.at + 3, bytes.count - 3} : bytes;
}

/* A producer of bare rows may be waiting for its token. A last byte of \n would make the last
 * logit of a row less than 2^-12, so it is taken for the end of a title line. */
static bool may_be_whole_row(const struct input_options *options, struct bytes bytes) {
    size_t row = options->vocab_size * dtype_size(options->has_dtype ? options->dtype : DTYPE_F32);
    if (!row || bytes.count < row)
        return false;
    for (size_t i = 0; i < bytes.count; i++)
        if (bytes.at[i] < '\t' || bytes.at[i] > '~')
            return true;
    return bytes.at[bytes.count - 1] != '\n';
}

static enum probe ask(const struct format *format, const struct head *head) {
    enum probe answer =
        format->magic ? probe_magic(head->bytes, format->magic) : format->probe(head);
    return answer == PROBE_MORE && head->final ? PROBE_NO : answer;
}

static bool refuse_unknown(const struct reader *reader, struct bytes bytes, struct error *error) {
    if (!bytes.count)
        return fail(error, reader->options->runner ? "it ended without writing a row" : "is empty");
    return fail(error, "not a known format; if it is bare rows of numbers, give --vocab-size (and "
                       "--dtype, unless they are f32)");
}

bool detect_format(struct reader *reader, struct error *error) {
    struct head head = {.vocab_size = reader->options->vocab_size,
                        .path = reader->path,
                        .size = source_size(reader->source)};
    for (;;) {
        size_t want = head.bytes.count + 1;
        if (!source_peek(reader->source, want, &head.bytes, error))
            return false;
        if (head.bytes.count > HEAD_BYTES)
            head.bytes.count = HEAD_BYTES;
        head.final = head.bytes.count < want || head.bytes.count == HEAD_BYTES ||
                     may_be_whole_row(reader->options, head.bytes);
        enum probe answer = PROBE_NO;
        for (size_t i = 0; answer == PROBE_NO && i < COUNT_OF(formats); i++)
            answer = ask(reader->format = formats[i], &head);
        if (answer == PROBE_YES)
            return true;
        if (answer == PROBE_NO)
            return refuse_unknown(reader, head.bytes, error);
    }
}
