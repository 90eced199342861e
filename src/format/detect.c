/* Tells a file's format by its first bytes. */
#include "format/reader.h"

#include "base/checked.h"

#include <inttypes.h>

/* The first that does not say no decides, so those with a magic number come first. */
static const struct format *const formats[] = {
    &native_format,        &npy_format,         &llama_results_format, &llama_perplexity_format,
    &llama_listing_format, &logprobs_format,    &text_format,          &safetensors_format,
    &foreign_format,       &llama_debug_format, &headerless_format,
};

enum { HEAD_BYTES = 4096 };

enum match match_magic(struct bytes bytes, const char *magic) {
    size_t length = strlen(magic);
    size_t shown = bytes.count < length ? bytes.count : length;
    if (shown && memcmp(bytes.at, magic, shown) != 0)
        return MATCH_NO;
    return shown == length ? MATCH_YES : MATCH_MORE;
}

struct bytes past_mark(struct bytes bytes) {
    bool marked = match_magic(bytes, BYTE_ORDER_MARK) == MATCH_YES;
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

static enum match ask(const struct format *format, const struct head *head) {
    enum match answer =
        format->magic ? match_magic(head->bytes, format->magic) : format->match(head);
    return answer == MATCH_MORE && head->final ? MATCH_NO : answer;
}

static bool refuse_unknown(const struct reader *reader, struct bytes bytes, struct error *error) {
    if (!bytes.count)
        return fail(error, reader->options->runner ? "it ended without writing a row" : "is empty");
    return fail(error, "not a known format; if it is rows of numbers with no header, give "
                       "--vocab-size (and --dtype, unless they are f32)");
}

/* Sets `reader->format` to the first of the formats that claims the bytes, or to NULL. */
static bool find_format(struct reader *reader, const struct format *const *candidates, size_t count,
                        struct error *error) {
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
        enum match answer = MATCH_NO;
        for (size_t i = 0; answer == MATCH_NO && i < count; i++)
            answer = ask(reader->format = candidates[i], &head);
        if (answer == MATCH_NO)
            reader->format = NULL;
        if (answer != MATCH_MORE)
            return true;
    }
}

static bool find_any_format(struct reader *reader, struct error *error) {
    struct bytes bytes;
    if (!find_format(reader, formats, COUNT_OF(formats), error))
        return false;
    return reader->format ||
           (source_peek(reader->source, 0, &bytes, error) && refuse_unknown(reader, bytes, error));
}

/* A file with a header that we know keeps it, so that `diff` can compare it with a bare one. */
static bool skip_own_header(struct reader *reader, struct error *error) {
    static const struct format *const known[] = {&native_format, &npy_format, &llama_results_format,
                                                 &llama_perplexity_format, &safetensors_format};
    uint64_t count = (uint64_t)reader->options->skip_bytes, done;
    struct bytes rest;
    if (!find_format(reader, known, COUNT_OF(known), error))
        return false;
    if (reader->format) {
        reader_note(reader, WARN_SKIP, "this is %s input, so --skip-bytes is not applied to it",
                    reader->format->name);
        return true;
    }
    if (!source_skip(reader->source, count, &done, error) ||
        !source_peek(reader->source, 1, &rest, error))
        return false;
    if (!rest.count)
        return fail(error, "--skip-bytes %" PRIu64 " skips all of its %" PRIu64 " bytes", count,
                    done);
    if (!find_any_format(reader, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (reader->format == known[i])
            return fail(error,
                        "--skip-bytes is for text and for rows with no header, but %s input "
                        "follows; read it with: tail -c +%" PRIu64 " FILE | sample",
                        known[i]->name, count + 1);
    return true;
}

bool detect_format(struct reader *reader, struct error *error) {
    if (!(reader->options->skip_bytes ? skip_own_header : find_any_format)(reader, error))
        return false;
    const struct format *format = reader->format;
    return !reader_wants_ids(reader) || format->has_tensors || format == &npy_format ||
           fail(error, "--ids is for top values in npy or safetensors, but this is %s",
                format->name);
}
