/* What a format implements, and what it may use. */
#ifndef INPUT_FORMAT_H
#define INPUT_FORMAT_H

#include "input/input.h"
#include "input/source.h"

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* What a format implements, and what it may use. A new one is a file and a line in detect.c. */

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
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

/* Whether rows hold logits, log-probabilities or probabilities: --values. */

/* Once a file is open: sets `reader->values`. */
void values_start(struct reader *reader);

/* Makes the buffer's row one of logits or log-probabilities, or refuses it. */
bool values_take(struct reader *reader, struct row_buffer *buffer, struct error *error);

/* The memory of a buffer, as partial rows use it. */

/* `count` bytes beside those of row_buffer_logits, valid until the next call; NULL if there are
 * none to be had. The row is left with no logits. */
void *row_buffer_list_memory(struct row_buffer *buffer, size_t count, struct error *error);

/* Partial rows, for every format that has them: only the leading tokens are listed. */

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

/* For a list of log-probabilities, before listed_fill: sets `shifted`, `overfull` and the bounds
 * on the rest, which is 1 less the listed mass. The errors of float32 arithmetic are always allowed
 * for, so f32 values need only a zeroed `rounding`. `recorded_logit` must be NaN unless the
 * recorded token is unlisted. */
void listed_bound_rest(struct top_list *list, struct rounding rounding);

/* Turns a row whose unlisted tokens are -inf into its list. Such rows also hold a recorded token
 * from outside the list, so one that ranks last is taken as unlisted. A bad row is left as it is.
 */
bool listed_from_padded(struct row_buffer *buffer, bool log_probs, struct error *error);

/* The texts of tokens that come with their rows, and ids for those that come without. */

struct names;

struct names *names_new(struct error *error);
void names_free(struct names *names);
struct vocab *names_vocab(const struct names *names);

/* Keeps the first text that an id is given. */
bool names_learn(struct names *names, uint32_t id, struct piece text, struct error *error);

/* Ids count up in order of appearance. Two tokens may have the same text, so no id is given twice
 * under one `row`, which starts at 1. */
bool names_invent(struct names *names, struct piece text, uint64_t row, uint32_t *id,
                  struct error *error);

/* A logit in text. */

/* Whether all of `word` is a number. Past the range of f32 it becomes an infinity. */
bool decimal_parse(struct bytes word, float *value);

/* 64-bit FNV-1a, to detect mistakes such as a different grid or row, or a damaged file. */

#define HASH_START UINT64_C(0xCBF29CE484222325)

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001B3);
    return hash;
}

/* Walks a GGUF file front to back: its keys, then its tensors' descriptions. It never reads the
 * weights, and allocates nothing for the sizes that a file claims.
 *
 *     struct source *source = source_open(path, NULL, error);
 *     gguf_open(&gguf, source, error);
 *     while (gguf.keys_left) {
 *         gguf_next_key(&gguf, &key, error);
 *         ... up to key.count calls of gguf_string or gguf_integer; the rest is skipped
 *     }
 */

#define GGUF_MAGIC "GGUF"

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

enum { GGUF_TENSOR_F32 = 0, GGUF_TENSOR_I32 = 26, GGUF_MAX_AXES = 4, GGUF_NAME_SIZE = 128 };

struct gguf_key {
    char name[GGUF_NAME_SIZE]; /* cut short if longer */
    enum gguf_type type;       /* of the value, or of an array's items */
    bool array;
    uint64_t count; /* as the file claims; 1 unless an array */
};

struct gguf {
    uint64_t keys_left, tensors_left;
    struct source *source;
    uint64_t alignment;
    enum gguf_type type; /* of the current key's values */
    uint64_t values_left;
};

/* The source stays the caller's; a gguf needs no closing. */
bool gguf_open(struct gguf *gguf, struct source *source, struct error *error);
bool gguf_next_key(struct gguf *gguf, struct gguf_key *key, struct error *error);

/* The key's next value; an error if it has another type or no more. The text lasts until the next
 * call. Integers of any width and booleans are read by gguf_integer. */
bool gguf_string(struct gguf *gguf, struct piece *text, struct error *error);
bool gguf_integer(struct gguf *gguf, int64_t *value, struct error *error);

/* The checks that cJSON leaves to its caller. */

/* The largest whole number that a double tells from its neighbours. */
#define JSON_MAX_WHOLE (((uint64_t)1 << 53) - 1)

/* Whether the text is within the limit of 2^21 values, which json_parse enforces. */
bool json_fits(struct bytes text);

/* One value, with nothing but white space after it. */
cJSON *json_parse(struct bytes text, struct error *error);

/* NULL if the key is absent or null, or `object` is no object. */
const cJSON *json_get(const cJSON *object, const char *key);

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

/* Lists of numbers in text, as people type, paste and export them. A list ends with its line, or
 * with the bracket that closes it. */

#define PRINTOUT_ADVICE                                                                            \
    "this is a printout of Python objects, not of logits alone. Save a server's whole answer as "  \
    "JSON: open('answer.json', 'w').write(answer.model_dump_json()), or json.dump for a dict. "    \
    "Save arrays with numpy.save, and give the ids of top values with --ids"

#define THOUSANDS_ADVICE "a comma or a space may separate thousands; write 50256, not 50,256"

enum content {
    CONTENT_LOGITS,
    CONTENT_ID_COLUMN, /* an id for each row, so an empty cell is an error */
    CONTENT_ID_LIST,   /* ids with any separators between them */
};

/* The last title before the first list, which may name the columns. */
struct heading {
    size_t cells;      /* 0 if there was no title */
    char separator;    /* between its cells, or 0 for spaces */
    bool garbled;      /* each of its words may be a mistyped number */
    bool indented;     /* it starts with spaces, as pandas prints it */
    bool blank_corner; /* its first cell is empty */
    bool named;        /* its first word is a common name of a column */
    bool index;        /* the first column numbers the lines */
    bool later_ids;    /* a later column is named as one of row numbers or of ids */
    bool tokens;       /* each line is a token and its value */
    uint64_t hash;     /* to know it when it comes again */
};

/* Set the first three fields, and zero the rest. */
struct lines {
    struct source *source;
    struct reader *reader; /* for notes; may be NULL */
    enum content content;

    /* The latest list. */
    struct {
        float *at;
        size_t count, capacity;
    } numbers;
    struct id_set ranges; /* for ids: one for each number, with `first` < -1 if it is no id */
    size_t first;         /* 1 if the first number is the line's index, else 0 */
    uint64_t list_line;   /* where it began, from 1 */
    size_t integers;      /* how many of its numbers are nothing but digits */
    char separator;       /* between its cells, or 0 for spaces */
    bool integer_first, bracketed, tuple;
    bool counts;  /* it may be a heading that counts 0, 1, 2 */
    bool grouped; /* its last two ids may be one, as in 50,256 */

    struct heading heading;
    bool indexed;  /* the lines do start with the index that the heading names */
    uint64_t line; /* newlines seen */
    uint64_t lists, titles;
    unsigned depth;       /* of brackets */
    uint64_t group_lists; /* since a bracket round lists closed */
    bool batched;         /* such a bracket closed inside another */
    bool after_return;    /* the last byte was \r */
    bool has_fields;      /* a `name=` or `name:` stood inside brackets */
    char first_title[48];
};

enum input_status lines_next(struct lines *lines, struct error *error);

/* The error for text that has titles and no list. */
bool lines_refuse_titles(const struct lines *lines, struct error *error);
void lines_free(struct lines *lines);

/* Splits text into lists of numbers and words. lines.c decides which of them are data. */

enum { SHOWN = 40 }; /* bytes of a word, in a message */

/* What is known of the list being read. */
struct list {
    size_t words;         /* that are not numbers */
    size_t garbled;       /* those of them that may be a mistyped number */
    size_t rules;         /* those that are a rule under a heading, such as ---: */
    size_t nulls;         /* those of them that stand for a missing number */
    char word[SHOWN + 1]; /* the first of them */
    uint64_t hash;        /* of all of them */
    bool starts_with_word, names_column, names_index, names_token, names_later_ids, elided,
        foreign_digit;
    bool last_names_ids, last_names_shape, last_is_key; /* of the latest word */
    size_t trailing;                                    /* numbers since then */
    bool labelled_ids; /* the label before its bracket names something other than logits */

    unsigned commas, semicolons, bars, spaces; /* since the last item; a tab is a bar and a space */
    char separator;      /* the first comma, semicolon, tab or bar outside quotes */
    size_t marks, cells; /* how many of that one there are; cells up to the latest item */
    size_t quote_items;  /* since the latest quote */
    bool quoted, last_had_point, has_point, indented, bar_first;
    bool empty_first, empty_cell, blank_corner, double_bar;
    bool tight_comma, loose_comma, other_gap, quoted_comma, semicolon_gap, plain_gap;

    bool in_scalar; /* inside np.float32(...) */
    unsigned backticks;
    bool opened, closed;
};

/* Rows out of an array of floats whose last axis is the vocabulary. */

enum { MAX_AXES = 4 };

struct tensor_shape {
    unsigned axes;
    uint64_t sizes[MAX_AXES];
};

struct integer_type {
    unsigned width; /* 1, 2, 4 or 8 */
    bool is_signed, big_endian;
};

int64_t integer_load(const unsigned char *at, struct integer_type type);

/* The format sets the first group of fields, and tensor_plan the second. */
struct tensor {
    struct tensor_shape shape;
    enum dtype dtype; /* of its rows */
    unsigned width;   /* 8 for f64, which is rounded to f32 */
    bool big_endian, fortran;
    bool is_signed;   /* for a tensor of ids, which has no dtype */
    bool one_step;    /* it is one of a series, so two axes are [batch, V] */
    bool batch_first; /* the second size changes along the series, so it counts steps */
    uint64_t offset;

    uint64_t bytes, rows, given;
    uint32_t row_size;
    uint64_t first, row_step, logit_step; /* in elements */
    const unsigned char *whole;           /* after tensor_map */
    struct mapping *mapping;
};

struct shape_text {
    char text[24 * MAX_AXES];
};

struct shape_text shape_text(const struct tensor_shape *shape);
bool shape_equal(const struct tensor_shape *a, const struct tensor_shape *b);

/* The same for whole rows, which also set the header's vocab_size and dtype. */
bool tensor_plan(struct reader *reader, struct tensor *tensor, struct error *error);
enum input_status tensor_next(struct reader *reader, struct tensor *tensor, struct row_buffer *slot,
                              struct error *error);

/* Passes over up to `count` rows that the file is known to hold, and says how many. */
uint64_t tensor_skip(const struct reader *reader, struct tensor *tensor, uint64_t count);
void tensor_close(struct tensor *tensor);

/* Moves to `offset`, which lies ahead unless the source has a size. */
bool move_to(struct source *source, uint64_t offset, struct error *error);

/* INPUT_END if the file ends at `offset`. Reading that far also gets zstd's checksum checked. */
enum input_status expect_end(struct source *source, uint64_t offset, struct error *error);

/* The header of NumPy's .npy, versions 1 to 3. */

#define NPY_MAGIC "\x93NUMPY"
#define MASK_ADVICE "a mask, not token ids; save numpy.flatnonzero(mask)"

struct npy_header {
    char kind; /* NumPy's letter: f, i, u, V and so on */
    unsigned width;
    bool big_endian, fortran;
    struct tensor_shape shape;
};

/* Leaves the source at the data. */
bool npy_read_header(struct source *source, struct npy_header *header, struct error *error);

/* Fails unless the array holds integers. */
bool npy_id_type(const struct npy_header *header, struct integer_type *type, struct error *error);

/* Partial rows from two arrays of one shape: the top values of each row, and their token ids. */

/* Start it zeroed. */
struct top_values {
    struct source *id_file;   /* NULL if the ids are in the reader's own file */
    struct row_buffer values; /* the latest row's, as stored */
    struct {
        int32_t *at;
        size_t count, capacity;
    } ids;
    struct {
        float *at;
        size_t count, capacity;
    } logits;
};

/* Fills the header for such rows. `name` is that of the values, which may call them
 * log-probabilities. */
void top_values_start(struct reader *reader, const char *name);

/* Reads the header of the next array of the .npy that --ids names. */
bool top_values_read_ids(struct reader *reader, struct top_values *top, struct tensor *ids,
                         struct error *error);

/* In place of tensor_plan and tensor_next. */
bool top_values_plan(struct reader *reader, struct tensor *values, struct tensor *ids,
                     struct error *error);
enum input_status top_values_next(struct reader *reader, struct top_values *top,
                                  struct tensor *values, struct tensor *ids,
                                  struct row_buffer *slot, struct error *error);
void top_values_close(struct top_values *top);

/* Names that differ only in their numbers, such as step_2 and step_10, form a series. */

#define DIGITS "0123456789"

bool series_same(const char *a, const char *b);

/* By series, and within one in natural order. */
int series_compare(const char *a, const char *b);

/* What only the readers and writers of files may do with a vocabulary. */

/* Gives a token that is already set another spelling for the start of a text. */
bool vocab_set_opening(struct vocab *vocab, uint32_t token, struct piece piece,
                       struct error *error);

bool vocab_set_special(struct vocab *vocab, uint32_t token, struct error *error);

/* Says that a text also starts after this token. */
void vocab_set_opener(struct vocab *vocab, int32_t token);

/* That token, or NO_TOKEN. */
int32_t vocab_opener(const struct vocab *vocab);

#endif
