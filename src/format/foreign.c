/* Files that people take for dumps, and what to do with each. */
#include "format/reader.h"

#include "base/checked.h"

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
    bool big = match_magic(bytes, "\xFE\xFF") == MATCH_YES;
    size_t first = big || match_magic(bytes, "\xFF\xFE") == MATCH_YES ? 2 : 0, i = first;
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

const struct format foreign_format = {
    .name = "foreign",
    .match = match_foreign,
    .has_tensors = true,
    .has_batches = true,
    .open = refuse,
};
