/* The native dump, as the command and the preloaded library write it. logits(5) describes the
 * format, and input/native.c reads it. This folder needs only libc and libsample. */
#ifndef DUMP_DUMP_H
#define DUMP_DUMP_H

#include "lib/sampler.h"

#define DUMP_MAGIC "LOGITS/"
#define DUMP_VERSION_1 DUMP_MAGIC "1 "
#define MAX_HEADER_BYTES ((size_t)64 << 20)

struct vocab;

/* What is known of the rows before the first is read. Every format of input fills one. */
struct header {
    const char *format; /* "native", "npy", ... */
    bool compressed;
    uint32_t vocab_size;
    enum dtype dtype;
    bool size_unknown; /* `vocab_size` only bounds the ids: any number of tokens may be unlisted */
    bool planes;
    bool top;          /* a native layout for partial rows */
    bool texts;        /* token texts stand between its rows */
    bool tokens;       /* rows may come with recorded tokens */
    bool log_probs;    /* the rows are log-probabilities, so repeat penalties mislead */
    bool partial;      /* rows may list only their leading tokens */
    bool invented_ids; /* the server gave none, so ours fit no vocabulary but `vocab` */
    int64_t rows;      /* from here to the input's end, if they are all of this sequence; or -1 */
    uint64_t first_row;
    int64_t row_offset; /* what the run that made it added to its rows' own numbers */
    struct ids prompt, stop;
    uint64_t omitted;      /* how many tokens before `prompt` a slice has left out */
    uint64_t unseen;       /* how many of the first tokens the engine never showed to its chain */
    uint64_t missing_rows; /* tokens that a server drew, or may have, and gave no row for */
    char **args;           /* the recorded flags */
    size_t arg_count;
    bool args_derived; /* by us from a server's answer, so their engine has no version */
    bool has_state;
    struct sampler_state state; /* of the chain of `args`, before the first row of a slice */
    char *meta;                 /* JSON, or NULL */
    char *note;                 /* a remark, or NULL */
    const struct vocab *vocab;  /* token texts that came with the rows, or NULL */

    /* A runner's "requests". */
    bool takes_back, takes_prompt, takes_text, takes_messages, takes_batch;
    uint64_t max_rows; /* of one text of a runner, or 0 */
    char *vocab_path;  /* where a runner says that its tokenizer is, or NULL */

    char *model;                /* the file of the model that made the rows, or NULL */
    char *unreplayable;         /* why `args` cannot repeat the recorded tokens, or NULL */
    uint64_t unreplayable_from; /* the first row that this applies to */

    /* Of a sequence that was read. */
    const char *file; /* for reports */
    uint64_t place;   /* among the sequences of that file, from 0 */
    uint64_t member;  /* which choice of an answer or member of a batch it is, or 0 */

    /* Of a server's answer. A dump that is made of one keeps these, and `member`. */
    bool is_answer;
    const char *server; /* the engine that answered, if the answer shows it; or NULL */
    bool stopped;       /* a server ended it at a token or word, which may have no row */
    char *text;         /* what a server says that it generated, or NULL */
};

/* The values of "layout", by `planes + 2 * top`. */
extern const char *const layout_names[4];

/* The records of the layouts for partial rows. */

/* Every record starts with this. No count spells "LOGI", so a header line is told from it. */
struct record_start {
    uint32_t count, flags;
};

/* The values follow, and then their ids. */
struct row_head {
    struct record_start start;
    int32_t token;
    float token_logit;
    double rest_low, rest_high;
    double missing_mass; /* saves the reader an exp for each token; with 0 or NaN it works it out */
};

_Static_assert(sizeof(struct row_head) == 40, "this is the layout in the file");

enum record_flags {
    RECORD_SHIFTED = 1,
    RECORD_OVERFULL = 2,
    RECORD_AFTER_CHAIN = 4,
    RECORD_WHOLE = 8,   /* every logit follows, and no ids */
    RECORD_TEXTS = 16,  /* not a row: `count` bytes of text entries follow */
    RECORD_MASKED = 32, /* times an enum masked_by: this is the `unmasked` of the next row */
};

/* The text follows. */
struct text_entry {
    uint32_t token;
    uint16_t length, kind;
};

enum entry_kind { ENTRY_TEXT, ENTRY_OPENING, ENTRY_OPENER };

/* The writer. It appends to `out`; the caller stores those bytes and sets their count to 0. */

struct byte_array {
    unsigned char *at;
    size_t count, capacity;
};

struct stored_text {
    struct piece text;    /* its bytes are NULL if the token has none */
    struct piece opening; /* at the start of a text; the same pointer unless it differs there */
    bool is_opener;       /* a text also starts after this token */
};

struct dump_writer {
    struct byte_array out;
    struct header shape; /* what a row's bytes depend on; it holds no lists */
    struct stored_text (*text_of)(const struct vocab *vocab, int32_t token); /* for `texts` */
    uint64_t *has_text; /* a bit for each token whose text has been written */
};

/* With `texts`, the header's vocab must outlive the writer, and the caller sets `text_of`. */
struct dump_writer dump_writer_for(const struct header *header);
void dump_writer_free(struct dump_writer *writer);

/* A header line, padded so that the rows can be mapped. `lead` is its start, up to the comma after
 * `vocab_size`, with blanks for any keys that the caller will write in place later. */
bool dump_add_header(struct dump_writer *writer, const char *lead, const struct header *header,
                     struct error *error);

/* The texts of its tokens, if the dump has texts. */
bool dump_add_prompt(struct dump_writer *writer, const struct ids *prompt, struct error *error);

/* The row, with `token` and any new texts if the dump has those. Its values must fit the dump's
 * dtype exactly, and a partial row or one with `masked_by` needs a `top` layout. The caller adds
 * any `unmasked` row first. */
bool dump_add_row(struct dump_writer *writer, const struct row *row, int32_t token,
                  struct error *error);

/* --top: lists only the leading tokens of a row, with true bounds on the mass of the rest. */

/* Zeroed, it leaves rows as they are. All its rows must have one size. */
struct top_n_recorder {
    uint32_t count; /* --top N */
    bool rough;     /* bounds the rest from a sum in float, which is faster but less tight */

    /* For --top auto, which lists what a replay needs. The caller frees these. */
    struct sample_sampler *replay; /* it goes through the stored rows as a replay will */
    struct sample_workspace *workspace;
    bool any_seed;

    /* Inside an engine, a row must be cheap in time and in bytes, even if it then does not replay.
     * `count` tokens are listed of such a row. */
    bool bounded;
    bool may_be_whole; /* where only rounding or a tie leaves a list in doubt */
    bool may_retry;    /* with a longer list */
    uint64_t retries;  /* so far */

    struct ranking *ranking;
    struct byte_array memory; /* of `list` */
    struct top_list list;
};

/* Changes `*row` to the row to store with `token`. Its list lasts until the next call. Any
 * `unmasked` row must have been given first. */
bool top_shorten(struct top_n_recorder *top, struct row *row, int32_t token, struct error *error);
void top_n_recorder_free(struct top_n_recorder *top);

/* The list's `missing_mass`, from its other fields. It is 1 if the rest has no bound. */
double list_missing_mass(const struct top_list *list);

/* Little-endian numbers at any alignment. Rows are used in place, so the host must agree. */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "needs a little-endian machine");

/* `size` is at most 8. */
static inline uint64_t little_unsigned(const void *at, size_t size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    return value;
}

static inline int64_t little_signed(const void *at, size_t size) {
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    return (int64_t)((little_unsigned(at, size) ^ sign) - sign);
}

/* Converts a row to another dtype, rounding to nearest, ties to even. Fails if a finite logit would
 * become +inf, or all of them -inf. */
bool row_convert(void *into, enum dtype dtype, const struct row *row, struct error *error);

/* Byte planes: every logit's first byte, then every second byte, and so on. `width` is 2 or 4. */

void planes_split(unsigned char *planes, const unsigned char *values, size_t count, size_t width);
void planes_join(unsigned char *values, const unsigned char *planes, size_t count, size_t width);

/* Token ids are below 2^24, so their fourth plane is left out. */
#define ID_PLANES 3
_Static_assert(MAX_VOCAB_SIZE <= 1 << 8 * ID_PLANES, "an id must fit its planes");
void planes_split_ids(unsigned char *planes, const int32_t *ids, size_t count);
void planes_join_ids(int32_t *ids, const unsigned char *planes, size_t count);

#endif
