/* What a format implements, and what it may use. A new one is a file and a line in detect.c. */
#ifndef FORMAT_READER_H
#define FORMAT_READER_H

#include "format/input.h"
#include "io/source.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define BANNER_ADVICE                                                                              \
    "text comes before the LOGITS header; a runner must print its messages to stderr"
#define MAX_HEADER_BYTES ((size_t)64 << 20)

/* A partial row does not say how large its vocabulary is; few models have more than this. */
#define ASSUMED_VOCAB_SIZE (1U << 18)

enum warning {
    WARN_STALLED,
    WARN_VALUES,
    WARN_TITLE,
    WARN_COLUMNS,
    WARN_LOSSY,
    WARN_AFTER_CHAIN,
    WARN_OVERFULL,
    WARN_EMPTY_LIST,
    WARN_SERVER_SEED,
    WARN_AXIS,
    WARN_GAP,
    WARN_RENUMBERED,
    WARN_SKIP,
    WARN_FILE_ORDER,
};

/* What the files of a stream have in common. */
struct stream {
    struct input_options options;
    unsigned warned;     /* a bit for each warning given */
    uint32_t vocab_size; /* 0 while the first file is being opened */
    struct names *names; /* token texts that came with the rows, or NULL */
    uint64_t listed_rows;
    struct spool spool; /* part 0 is the file of --ids, and the files of rows follow */
};

/* One open file. Formats leave the file's name and the row's number out of their errors. */
struct reader {
    struct stream *stream;
    const struct input_options *options;
    const char *name; /* for messages */
    const char *path; /* NULL for standard input and a runner */
    struct source *source;
    const struct format *format;
    struct header header;  /* `open` fills it; `rows` counts this file's */
    void *state;           /* the format's own, zeroed */
    uint64_t row_offset;   /* where the row being read began */
    uint64_t first_number; /* of its first row, if it follows another file */
    bool serial;           /* reading a row changes `header.vocab` */

    enum values values; /* what is to be done with its rows */
    bool seen_logits;   /* a row has shown that they are no probabilities */
    struct {
        float *at;
        size_t count, capacity;
    } logs; /* room for the logarithms of a row */
};

/* The first bytes of a file. */
struct head {
    struct bytes bytes;
    bool final;          /* no more will be waited for */
    uint32_t vocab_size; /* --vocab-size */
    const char *path;
    int64_t size; /* as source_size */
};

enum match { MATCH_NO, MATCH_YES, MATCH_MORE };

struct format {
    const char *name;
    const char *magic; /* or NULL, and `probe` decides */
    enum match (*match)(const struct head *head);
    bool has_tensors, has_batches; /* whether --tensor and --batch mean anything */
    size_t state_size;
    bool (*open)(struct reader *reader, struct error *error);
    /* Sets the row's logits and dtype, and its recorded token and missing mass if it has them. */
    enum input_status (*next)(struct reader *reader, struct row_buffer *buffer,
                              struct error *error);
    /* Optional: passes over up to `count` rows that it need not read; `next` does the others. */
    bool (*skip)(struct reader *reader, uint64_t count, uint64_t *done, struct error *error);
    /* Optional: frees what the state holds, even if `open` failed. */
    void (*close)(struct reader *reader);
};

extern const struct format native_format, npy_format, safetensors_format, text_format,
    llama_debug_format, llama_listing_format, foreign_format, llama_results_format,
    llama_perplexity_format, logprobs_format, headerless_format;

/* Passes over --skip-bytes and sets `reader->format`, never waiting for more than the first row
 * holds. */
bool detect_format(struct reader *reader, struct error *error);

/* If the bytes are something known that is not logits, what they are and how to convert them. */
const char *foreign_advice(const struct head *head);

/* Whether the bytes begin with `magic`, or yet may. */
enum match match_magic(struct bytes bytes, const char *magic);

/* The bytes after a UTF-8 byte-order mark, if they have one. */
struct bytes past_mark(struct bytes bytes);

/* A warning says that a result may be wrong; a note only informs. Each kind comes once. */
void reader_warn(struct reader *reader, enum warning kind, const char *format, ...)
    PRINTF_LIKE(3, 4);
void reader_note(struct reader *reader, enum warning kind, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Whether --ids names a tensor or a file. */
bool reader_wants_ids(const struct reader *reader);

bool check_row_size(uint64_t size, struct error *error);

/* Checks a row length that a file claims, and makes it the header's. */
bool reader_set_vocab_size(struct reader *reader, uint64_t size, struct error *error);

/* Reads the int32 token ids that are part of a header. */
bool reader_read_ids(struct reader *reader, uint64_t count, struct ids *ids, struct error *error);

void header_free(struct header *header);

/* For `return row_fail(...)` in `next`. */
#define row_fail(...) (error_set(__VA_ARGS__), INPUT_ERROR)

/* The buffer's own memory, which becomes the row's logits; NULL if there is none to be had. */
void *row_buffer_logits(struct row_buffer *buffer, enum dtype dtype, uint32_t size,
                        struct error *error);

enum input_status row_buffer_copy(struct row_buffer *buffer, const float *logits,
                                  struct error *error);

/* Fills the buffer with the source's next row, mapped if that pays. */
enum input_status row_buffer_read(struct row_buffer *buffer, struct source *source,
                                  enum dtype dtype, uint32_t size, struct error *error);

/* Shows and takes the source's next `count` bytes, which are all or part of a row. */
enum input_status take_row_bytes(struct source *source, size_t count, struct bytes *view,
                                 struct error *error);

#endif
