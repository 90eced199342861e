/* Tells a file's format by its first bytes. */
#include "input/format.h"

#include <inttypes.h>

static const struct format foreign_format;
extern const struct format native_format, npy_format, llama_results_format, llama_perplexity_format,
    llama_listing_format, logprobs_format, text_format, safetensors_format, llama_debug_format,
    headerless_format;

/* The first that does not say no decides, so those with a magic number come first. */
static const struct format *const formats[] = {
    &native_format,        &npy_format,         &llama_results_format, &llama_perplexity_format,
    &llama_listing_format, &logprobs_format,    &text_format,          &safetensors_format,
    &foreign_format,       &llama_debug_format, &headerless_format,
};

enum { HEAD_BYTES = 4096 };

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

/* Sets `reader->format` to the first of the formats that claims the bytes, or to NULL. */
static bool find_format(struct reader *reader, bool binary_header, struct error *error) {
    struct head head = {.vocab_size = reader->options->vocab_size,
                        .path = reader->path,
                        .size = source_size(reader->source)};
    for (;;) {
        size_t want = head.bytes.count + 1;
        if (!source_peek(reader->source, want, &head.bytes, error))
            return false;
        if (head.bytes.count > HEAD_BYTES)
            head.bytes.count = HEAD_BYTES;
        head.text = past_mark(head.bytes);
        head.final = head.bytes.count < want || head.bytes.count == HEAD_BYTES ||
                     may_be_whole_row(reader->options, head.bytes);
        enum match answer = MATCH_NO;
        for (size_t i = 0; answer == MATCH_NO && i < COUNT_OF(formats); i++)
            if (formats[i]->binary_header || !binary_header)
                answer = ask(reader->format = formats[i], &head);
        if (answer == MATCH_NO)
            reader->format = NULL;
        if (answer != MATCH_MORE)
            return true;
    }
}

static bool find_any_format(struct reader *reader, struct error *error) {
    if (!find_format(reader, false, error))
        return false;
    if (!reader->format && !source_held(reader->source).count)
        return fail(error, reader->options->runner ? "it ended without writing a row" : "is empty");
    return reader->format ||
           fail(error, "not a known format; if it is rows of numbers with no header, give "
                       "--vocab-size (and --dtype, unless they are f32)");
}

/* A file with a header that we know keeps it, so that `diff` can compare it with a bare one. */
static bool skip_own_header(struct reader *reader, struct error *error) {
    uint64_t count = (uint64_t)reader->options->skip_bytes, done;
    struct bytes rest;
    if (!find_format(reader, true, error))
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
    return find_any_format(reader, error) &&
           (!reader->format->binary_header ||
            fail(error,
                 "--skip-bytes is for text and for rows with no header, but %s input "
                 "follows; read it with: tail -c +%" PRIu64 " FILE | sample",
                 reader->format->name, count + 1));
}

bool detect_format(struct reader *reader, struct error *error) {
    if (!(reader->options->skip_bytes ? skip_own_header : find_any_format)(reader, error))
        return false;
    const struct format *format = reader->format;
    return !reader_wants_ids(reader) || format->has_ids ||
           fail(error, "--ids is for top values in npy or safetensors, but this is %s",
                format->name);
}

/* Files that people take for dumps, and what to do with each. */

#define MAGIC(text) text, sizeof(text) - 1
#define TORCH                                                                                      \
    "a PyTorch file, which can run code when loaded; convert it with: python -c \"import numpy, "  \
    "torch; x = torch.load('FILE', map_location='cpu', weights_only=True); "                       \
    "x = x['logits'] if isinstance(x, dict) else x; "                                              \
    "x = torch.stack(x) if isinstance(x, (tuple, list)) else x; "                                  \
    "numpy.save('logits.npy', x.detach().float().numpy())\""
#define PICKLE                                                                                     \
    "a Python pickle, which can run code when loaded; if you trust it, load it in Python and "     \
    "write the logits with numpy.save"
#define UTF16 "UTF-16 text; convert it with: iconv -f UTF-16 -t UTF-8 FILE | sample"

static const struct {
    const char *magic;
    size_t length;
    const char *inside; /* also found among the first bytes, or NULL */
    bool weak;          /* bare rows might begin so by chance, so --vocab-size overrules it */
    const char *advice;
} kinds[] = {
    {MAGIC("PK\3\4"), "data.pkl", false, TORCH},
    {MAGIC("PK\3\4"), ".npy", false,
     "an .npz archive; list its arrays with `unzip -l FILE`, then: unzip -p FILE NAME.npy | "
     "sample"},
    {MAGIC("PK\3\4"), ".xml", false, "a spreadsheet or document; save the rows as CSV"},
    {MAGIC("PK\3\4"), NULL, false, "a zip archive; unpack it, or: unzip -p FILE NAME | sample"},
    {MAGIC("\x80\2\x8A\x0A\x6C\xFC"), NULL, false, PICKLE},
    {MAGIC("\x80"), "numpy.", false, PICKLE},
    {MAGIC("\x80"), "torch.", false, PICKLE},
    {MAGIC("\x80\2]q"), NULL, false, PICKLE},
    {MAGIC("\x80\3]q"), NULL, false, PICKLE},
    {MAGIC("\x80\4\x95"), NULL, false, PICKLE},
    {MAGIC("\x80\5\x95"), NULL, false, PICKLE},
    {MAGIC("\x80\2"), NULL, true, PICKLE},
    {MAGIC("\x80\3"), NULL, true, PICKLE},
    {MAGIC("\x80\4"), NULL, true, PICKLE},
    {MAGIC("\x80\5"), NULL, true, PICKLE},
    {MAGIC("\x1F\x8B\x08\0"), NULL, false, "gzip data; read it with: gzip -dc FILE | sample"},
    {MAGIC("\x1F\x8B\x08\x08"), NULL, false, "gzip data; read it with: gzip -dc FILE | sample"},
    {MAGIC("\x1F\x8B"), NULL, true, "gzip data; read it with: gzip -dc FILE | sample"},
    {MAGIC("\xFD"
           "7zXZ"),
     NULL, false, "xz data; read it with: xz -dc FILE | sample"},
    {MAGIC("BZh"), "1AY&SY", false, "bzip2 data; read it with: bzip2 -dc FILE | sample"},
    {MAGIC("\x04\x22\x4D\x18"), NULL, false, "lz4 data; read it with: lz4 -dc FILE | sample"},
    {MAGIC("\x28\xB5\x2F\xFD"), NULL, false,
     "zstd inside zstd; read it with: zstd -dc FILE | sample"},
    {MAGIC("\x89HDF"), NULL, false, "an HDF5 file; load it with h5py and use numpy.save"},
    {MAGIC("prompt: "), "\nn_tokens: ", false,
     "the prompt that llama-debug saves beside its row; give NAME.bin or NAME.txt"},
    {MAGIC("PAR1"), NULL, false, "a Parquet file; load it with pandas and use numpy.save"},
    {MAGIC("version https://git-lfs"), NULL, false,
     "a Git LFS pointer, not the file itself; fetch that with: git lfs pull"},
    {MAGIC("\xFF\xFE"), NULL, true, UTF16},
    {MAGIC("\xFE\xFF"), NULL, true, UTF16},
};

/* ASCII in UTF-16, with or without its mark. As 16-bit logits these would all be subnormal. */
static bool is_utf16(struct bytes bytes) {
    bool big = bytes_start_with(bytes, "\xFE\xFF");
    size_t first = big || bytes_start_with(bytes, "\xFF\xFE") ? 2 : 0, i = first;
    while (i + 1 < bytes.count && i < 32 && !bytes.at[i + !big] && bytes.at[i + big] >= '\t' &&
           bytes.at[i + big] <= '~')
        i += 2;
    return i >= first + 6;
}

const char *foreign_advice(const struct head *head) {
    struct bytes bytes = {head->bytes.at, head->bytes.count < 256 ? head->bytes.count : 256};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *inside = kinds[i].inside;
        if (bytes.count >= kinds[i].length &&
            memcmp(bytes.at, kinds[i].magic, kinds[i].length) == 0 &&
            (!inside || memmem(bytes.at, bytes.count, inside, strlen(inside))) &&
            !(kinds[i].weak && head->vocab_size))
            return kinds[i].advice;
    }
    if (bytes.count && memmem(head->bytes.at, head->bytes.count, "LOGITS/1 {", 10))
        return BANNER_ADVICE;
    return is_utf16(bytes) ? UTF16 : NULL;
}

static enum match match_foreign(const struct head *head) {
    return foreign_advice(head) ? MATCH_YES : MATCH_NO;
}

static bool refuse(struct reader *reader, struct error *error) {
    struct head head = {.final = true};
    return source_peek(reader->source, 1, &head.bytes, error) &&
           fail(error, "%s", foreign_advice(&head));
}

static const struct format foreign_format = {
    .name = "foreign",
    .match = match_foreign,
    .has_tensors = true,
    .has_ids = true,
    .has_batches = true,
    .open = refuse,
    .read_chosen = refuse,
};
