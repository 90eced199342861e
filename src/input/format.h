/* What a format implements, and what it may use. A new format is a file, and its name in the table
 * in detect.c. */
#ifndef INPUT_FORMAT_H
#define INPUT_FORMAT_H

#include "input/input.h"
#include "input/source.h"

#include <cjson/cJSON.h>

#define NPY_MAGIC "\x93NUMPY"
#define BANNER_ADVICE                                                                              \
    "text comes before the LOGITS header; a runner must print its messages to stderr"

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
    WARN_ECHO,
};

struct floats {
    float *at;
    size_t count, capacity;
};

/* A list that is being put together. */
struct draft {
    struct top_list list;
    int32_t *ids; /* its arrays, to write to */
    float *logits;
    size_t id_capacity, logit_capacity;
};

/* What the files of a stream have in common. */
struct stream {
    struct input_options options;
    struct header header; /* of the current sequence; zeroed while the first file is being opened */
    uint64_t number;      /* its next row's own number */
    unsigned warned;      /* a bit for each warning given */
    struct names *names;  /* token texts that came with the latest rows, or NULL */
    struct names *older_names; /* which `header` may still use */
    uint64_t listed_rows;
    struct spool spool; /* part 0 is the file of --ids, and the files of rows follow */
};

/* One open file. Formats leave the file's name and the row's number out of their errors. */
struct reader {
    struct stream *stream;
    const struct input_options *options;
    const char *name; /* for messages */
    const char *path; /* NULL for standard input and a runner */
    size_t index;     /* among the files */
    uint64_t places;  /* how many sequences have begun in it */
    bool compressed;
    struct source *source;
    const struct format *format;
    void *state; /* the format's own, zeroed */

    /* The format sets these. */
    struct header header; /* its `member` is given; the input takes its lists and strings away */
    const struct header *earlier; /* the sequence that the rows go on with, or NULL for a new one */
    uint64_t members;             /* of its batch, if each is to be a sequence; else 0 */
    uint64_t row_offset;          /* where the row being read began */
    bool seeks;                   /* it needs a source that has a size */
    bool serial;                  /* reading a row changes `header.vocab` */
    bool holds_logits;            /* it says so, and its rows need not show it */
    struct source *id_file;       /* that --ids names, once it is open */
    struct draft draft;

    enum values values; /* what is to be done with its rows */
    bool seen_logits;   /* a row has shown that they are no probabilities */
};

/* The first bytes of a file. */
struct head {
    struct bytes bytes;
    struct bytes text;   /* the same, past a byte order mark */
    bool final;          /* no more will be waited for */
    uint32_t vocab_size; /* --vocab-size */
    const char *path;
    int64_t size; /* as source_size */
};

struct format {
    const char *name;
    const char *magic; /* or NULL, and `match` decides */
    enum match (*match)(const struct head *head);
    bool binary_header; /* it starts with a header, to which --skip-bytes does not apply */
    bool bare;          /* it says nothing of a sequence, so its rows go on with the one before */
    bool has_tensors, has_ids, has_batches; /* whether --tensor, --ids and --batch mean anything */
    size_t state_size;
    bool (*open)(struct reader *reader, struct error *error);
    /* Sets the row's logits and dtype, and its recorded token and missing mass if it has them. */
    enum input_status (*next)(struct reader *reader, struct row_buffer *buffer,
                              struct error *error);
    /* Optional, after `next` gave INPUT_END: INPUT_ROW if another sequence follows in the file, for
     * which it has filled the header. */
    enum input_status (*next_sequence)(struct reader *reader, struct error *error);
    /* Optional: passes over up to `count` rows that it need not read; `next` does the others. */
    bool (*skip)(struct reader *reader, uint64_t count, uint64_t *done, struct error *error);
    /* Optional, in place of `open`: see input_read_chosen. */
    bool (*read_chosen)(struct reader *reader, struct error *error);
    /* Optional: frees what the state holds, even if `open` failed. */
    void (*close)(struct reader *reader);
};

/* Passes over --skip-bytes and sets `reader->format`, never waiting for more than the first row
 * holds. */
bool detect_format(struct reader *reader, struct error *error);

/* If the bytes are something known that is not logits, what they are and how to convert them. */
const char *foreign_advice(const struct head *head);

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

/* For rows that do not say how many tokens there are: --vocab-size, or the size of the earlier
 * rows, or else `guess`. */
uint32_t reader_known_size(const struct reader *reader, uint32_t guess);

/* For rows that bring token texts: gives the stream `names`, which are new for a new sequence,
 * unless it `invents` ids as the one before it did. */
bool reader_start_texts(struct reader *reader, bool invents, struct error *error);

/* Whether the reader has a regular file that can be opened again, and the call that does so. */
bool reader_can_reopen(const struct reader *reader);
bool reader_reopen(struct reader *reader, struct error *error);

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

/* Once a header is read: sets `reader->values`, by --values and what the file says. */
void values_start(struct reader *reader);

/* Makes the buffer's row one of logits or log-probabilities, or refuses it. */
bool values_take(struct reader *reader, struct row_buffer *buffer, struct error *error);

/* `count` bytes beside those of row_buffer_logits, valid until the next call; NULL if there are
 * none to be had. The row is left with no logits. */
void *row_buffer_list_memory(struct row_buffer *buffer, size_t count, struct error *error);

/* Partial rows, for every format that has them: only the leading tokens are listed. */

/* Leaves an empty list with room for `count` tokens, and nothing known of the rest. */
bool draft_start(struct draft *draft, size_t count, struct error *error);

static inline void draft_add(struct draft *draft, int32_t id, float logit) {
    draft->ids[draft->list.count] = id;
    draft->logits[draft->list.count++] = logit;
}

/* Makes `given` the buffer's row, whose `size` is set already. The arrays of `given` are copied,
 * and may be in any order. Entries of -inf are dropped whatever their ids, so they may be padding.
 * NaN, +inf, and an id that comes twice or lies outside the row are errors. `recorded` is a token
 * or NO_TOKEN; it is never added to the list, and `given->recorded_logit` is ignored if it is
 * listed. A list of every token makes a full row, whose `list` is NULL. */
bool listed_fill(struct row_buffer *buffer, const struct top_list *given, int32_t recorded,
                 struct error *error);

/* How far a stored value may be from the true one: the greater of these two. */
struct rounding {
    double absolute;
    double relative; /* to the value: 2^-8 for bf16, 2^-11 for f16 */
};

/* The relative error of the narrowest type that holds some floats, from the union of their bits. */
static inline double narrowest_rounding(uint32_t bits) {
    return !(bits & 0xFFFF) ? 0x1p-8 : !(bits & 0x1FFF) ? 0x1p-11 : 0;
}

/* For a list of log-probabilities, before listed_fill: sets `shifted`, `overfull` and the bounds
 * on the rest, which is 1 less the listed mass. The errors of float32 arithmetic are always allowed
 * for, so f32 values need only a zeroed `rounding`. `recorded_logit` must be NaN unless the
 * recorded token is unlisted. */
void listed_bound_rest(struct top_list *list, struct rounding rounding);

/* Turns a row whose unlisted tokens are -inf into its list. Such rows also hold a recorded token
 * from outside the list, so one that ranks last is taken as unlisted. A bad row is left as it is.
 */
bool listed_from_padded(struct row_buffer *buffer, struct draft *draft, bool log_probs,
                        struct error *error);

/* The texts of tokens that come with their rows, and ids for those that come without. */

struct names *names_new(struct error *error);
void names_free(struct names *names);
struct vocab *names_vocab(const struct names *names);

/* Keeps the first text that an id is given. */
bool names_learn(struct names *names, uint32_t id, struct piece text, struct error *error);

/* Ids count up in order of appearance. Two tokens may have the same text, so no id is given twice
 * under one `row`, which starts at 1. */
bool names_invent(struct names *names, struct piece text, uint64_t row, uint32_t *id,
                  struct error *error);

/* 64-bit FNV-1a, to detect mistakes such as a different grid or row, or a damaged file. */

#define HASH_START UINT64_C(0xCBF29CE484222325)

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001B3);
    return hash;
}

/* Names that differ only in their numbers, such as step_2 and step_10, form a series. */
bool series_same(const char *a, const char *b);

/* In natural order, where 2 comes before 10; and the same within each series. */
int natural_compare(const char *a, const char *b);
int series_compare(const char *a, const char *b);

/* A list of strings that ends with NULL. */
#define STRINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline bool string_in(const char *string, const char *const *strings) {
    while (*strings && strcmp(string, *strings) != 0)
        strings++;
    return *strings;
}

static inline bool piece_equal(struct piece a, struct piece b) {
    return a.length == b.length && (!a.length || memcmp(a.bytes, b.bytes, a.length) == 0);
}

/* The checks that cJSON leaves to its caller. */

/* The largest whole number that a double tells from its neighbours. */
#define JSON_MAX_WHOLE (((uint64_t)1 << 53) - 1)

/* Whether the text is within the limit of 2^21 values, which json_parse enforces. */
bool json_fits(struct bytes text);

/* One value, with nothing but white space after it. */
cJSON *json_parse(struct bytes text, struct error *error);

/* NULL if the key is absent or null, or `object` is no object. */
const cJSON *json_get(const cJSON *object, const char *key);

/* The same for the first of `keys` that it has. */
const cJSON *json_any(const cJSON *object, const char *const *keys);

/* The string under `key`, or "". */
const char *json_text(const cJSON *object, const char *key);

/* The first item of the array under `key`, or NULL. */
const cJSON *json_items(const cJSON *object, const char *key);

/* Whether `item` is a whole number from 0 to `limit`. */
bool json_whole(const cJSON *item, uint64_t limit, uint64_t *value);

/* Walks a stream of JSON documents without holding one whole, as a server's answer may be
 * gigabytes long or still under way. Text between them, such as `data:` or HTTP headers, is passed
 * over. The walk checks only that brackets and quotes close; cJSON parses the values that are
 * wanted. */

/* What \u0000 becomes in a string, which would otherwise end there. It is not valid UTF-8. */
#define JSON_ZERO_BYTE "\xC0\x80"

enum { JSON_MAX_DEPTH = 32, JSON_KEY_SIZE = 40 };

enum json_event { JSON_END, JSON_OPEN, JSON_CLOSE, JSON_KEY };

/* Zero all but `source`. */
struct json_walk {
    struct source *source;
    unsigned depth; /* after the event */
    char brackets[JSON_MAX_DEPTH];
    char key[JSON_KEY_SIZE]; /* the latest, cut short, with its escapes */
    unsigned http_status;    /* of the latest headers, or 0 */
};

bool json_walk_next(struct json_walk *walk, enum json_event *event, struct error *error);

/* The first byte of the next value, or the bracket that closes the list; 0 at the end. */
bool json_walk_peek(struct json_walk *walk, char *byte, struct error *error);

/* Takes the next value whole, or fails with NULL. Python's Infinity is a number, and its NaN an
 * empty array, of which cJSON_GetNumberValue gives NaN. */
cJSON *json_walk_value(struct json_walk *walk, struct error *error);

/* What only the readers and writers of files may do with a vocabulary. */

struct vocab *vocab_new(struct error *error);
bool vocab_set(struct vocab *vocab, uint32_t token, struct piece piece, struct error *error);

/* Gives a token that is already set another spelling for the start of a text. */
bool vocab_set_opening(struct vocab *vocab, uint32_t token, struct piece piece,
                       struct error *error);

bool vocab_set_special(struct vocab *vocab, uint32_t token, struct error *error);

/* Says that a text also starts after this token. */
void vocab_set_opener(struct vocab *vocab, int32_t token);

/* That token, or NO_TOKEN. */
int32_t vocab_opener(const struct vocab *vocab);

#endif
