/* What the commands read: rows, vocabularies, ids and prompts. */
#ifndef INPUT_INPUT_H
#define INPUT_INPUT_H

#include "dump/dump.h"

#include <stdint.h>
#include <stdio.h>

/* Rows from files, pipes and runners, in any format, as one stream. */

struct vocab;

/* Any of them may be NULL. They run on the thread that called into the input. */
struct input_hooks {
    void *context;
    void (*before_wait)(void *context);            /* a read is about to block: flush tokens */
    void (*warn)(void *context, const char *text); /* each kind of warning comes once */
    void (*note)(void *context, const char *text); /* the same, for what only informs */
};

/* The log-probabilities of chosen tokens, without their rows. */

struct token_label {
    int32_t id; /* or NO_TOKEN */
    int length; /* or -1 if the text is not known; a long one is cut short */
    char text[24];
};

/* One sequence. */
struct chosen {
    float *values;              /* NaN where there is none */
    struct token_label *labels; /* or NULL */
    size_t count, capacity, label_capacity;
    size_t prompt; /* so many of the first are those of a prompt */
};

struct chosen_list {
    struct chosen **at;
    size_t count, capacity;
};

struct chosen *chosen_insert(struct chosen_list *list, size_t place, struct error *error);
void chosen_truncate(struct chosen_list *list, size_t count);

/* `text` may be NULL. So may `label`, for all of a sequence's tokens. */
struct token_label token_label(int32_t id, const struct piece *text);
bool chosen_push(struct chosen *chosen, float value, const struct token_label *label,
                 struct error *error);

/* What --values says the rows hold. */
enum values { VALUES_UNSAID, VALUES_LOGITS, VALUES_LOGPROBS, VALUES_PROBS };

struct input_options {
    char *const *files; /* "-" is standard input, and so is an empty list */
    size_t file_count;
    const char *runner;  /* if set, names `runner_fd`, which is read in place of any file */
    int runner_fd;       /* the input does not close it */
    uint32_t vocab_size; /* --vocab-size, or 0 */
    int64_t skip_bytes;  /* --skip-bytes, or 0 */
    bool has_dtype, has_batch_axis;
    enum dtype dtype;
    enum values values;
    const char *tensor;   /* --tensor, or NULL */
    const char *ids;      /* --ids: the name of a tensor or of a file, or NULL */
    int64_t batch;        /* --batch, or -1 */
    const char *recorded; /* --recorded, or NULL */
    unsigned batch_axis;  /* --batch-axis: 0 for [batch, steps, V], 1 for [steps, batch, V] */
    unsigned threads;     /* how many may decompress; 0 and 1 start none */
    bool replay;          /* the recorded flags are wanted, even if they follow the rows */
    uint64_t batch_size;  /* if not 0, the batch is the axis of this size */
    uint64_t steps;       /* if not 0, the steps are the axis of this size; --recorded sets it */
    bool processed;       /* the rows are those after a chain, for `check --processed` */
    bool split;        /* sequences are read one by one, and not joined: see input_next_sequence */
    bool own_draws;    /* each sequence has the random numbers that it has when read alone */
    bool reads_ahead;  /* a server's text is wanted, which follows its rows; a pipe is copied */
    bool shares_texts; /* all sequences add their token texts to one vocabulary, which lasts */
    struct chosen_list *chosen; /* with `split`, gets each of a server's prompts; or NULL */
    struct input_hooks hooks;
};

/* Reads the first file into `options->chosen`: an array, text, or servers' answers with their
 * prompts. A format that can hold only rows is left unread, and sets `*has_rows`. */
bool input_read_chosen(const struct input_options *options, bool *has_rows, struct error *error);

/* A row and what keeps its logits alive. Start it zeroed. The row stays valid until the buffer is
 * filled again or freed, so threads that have a buffer each may share an input under a lock. */
struct row_buffer {
    struct row row;
    const char *file; /* for messages */
    float stated;     /* of a server's row: its value for the recorded token, even a placeholder */
    struct row_buffer_store *store;
    struct row_buffer *unmasked; /* holds `row.unmasked` */
};

enum input_status { INPUT_ROW, INPUT_END, INPUT_ERROR };

struct input;

/* Opens the first file and reads its header. `options` is copied; its strings are not. */
struct input *input_open(const struct input_options *options, struct error *error);

/* Of the current sequence. The address never changes; its lists and `vocab` last until the next. */
const struct header *input_header(const struct input *input);

/* Errors name the file and the row. Logits are not inspected for NaN: samplers do that. */
enum input_status input_next(struct input *input, struct row_buffer *buffer, struct error *error);

/* Faster, as the row may point into the mapped file. If that file shrinks the row turns to zeros,
 * so nothing computed from it may be written until row_buffer_intact has passed it. */
enum input_status input_next_mapped(struct input *input, struct row_buffer *buffer,
                                    struct error *error);

/* Passes over the rows before row `number`, without reading or decompressing them where the file
 * allows. Reaching the end is no error. */
bool input_skip_to(struct input *input, uint64_t number, struct error *error);

/* A sequence is one recording, one answer of a server, one choice of an answer, or one member of a
 * batch. Bare rows (text, raw, .npy) go on with the sequence before them, and so does a slice that
 * starts where that ends. Without `split`, all sequences are joined to the first.
 *
 * With it, input_next gives INPUT_END after each sequence. This passes over its unread rows, and
 * gives INPUT_ROW if another has begun. That has its own header and size of row. The numbers of the
 * rows run on, and each row says where its text began. --recorded has the ids of all sequences in
 * turn. A batch from a pipe is first copied to a file. A runner's rows are not split. */
enum input_status input_next_sequence(struct input *input, struct error *error);

/* After INPUT_END: whether another sequence follows. */
bool input_has_next(const struct input *input);

/* False if it is sure, without reading on, that none does. */
bool input_may_have_next(const struct input *input);

/* A row with no logits that has the numbers of the next. */
struct row input_numbers(const struct input *input);

/* One sequence of a batch whose size is known. */
struct batch_choice {
    uint64_t index, size;
    int axis;                   /* --batch-axis, or -1 to find it by the size */
    const struct ids *recorded; /* its tokens, which must outlive its rows; or NULL */
};

/* Goes back to the first row, to read that sequence. Only for an input that is stored. */
bool input_restart(struct input *input, struct batch_choice choice, struct error *error);

/* How many ids --recorded has, or 0. */
uint64_t input_recorded_count(const struct input *input);

/* The number of the next row; at the end, one past the last. */
uint64_t input_position(const struct input *input);

/* How many bytes have been read from the file or pipe, but belong to no row so far. */
uint64_t input_unread(const struct input *input);

/* Whether the rows come from regular files, so that reading ahead keeps no producer waiting. */
bool input_is_files(const struct input *input);

/* Whether the rows could be read again, as those of a pipe or a runner cannot. */
bool input_is_stored(const struct input *input);

void input_close(struct input *input);

/* Optional, between input_next_mapped and the use of a row, with no lock: copies a mapped row to
 * the buffer, which in a long run costs a third less than its page faults. */
void row_buffer_fetch(struct row_buffer *buffer);

/* Call after using a row and before trusting the result: fails if its mapped file shrank
 * meanwhile. Needs no lock. */
bool row_buffer_intact(const struct row_buffer *buffer, struct error *error);
void row_buffer_free(struct row_buffer *buffer);

/* Token texts, from a tokenizer's file. */

/* tokenizer.json, vocab.json, GGUF or llama2.c's tokenizer.bin, told by content; or a model's
 * folder that holds one. */
struct vocab *vocab_load(const char *path, struct error *error);

/* For a path that an input names, which may be any file of this machine. NULL unless it is surely a
 * vocabulary for rows of that size. There is no reason, since that could quote the file. */
struct vocab *vocab_load_named(const char *path, uint32_t vocab_size);

void vocab_free(struct vocab *vocab);

const struct pieces *vocab_pieces(const struct vocab *vocab);

/* False for a padding id: one past the vocabulary, or in a gap of it. */
bool vocab_has(const struct vocab *vocab, int32_t token);

/* Whether it is a control token such as BOS, which tokenizers can leave out of a text. */
bool vocab_is_special(const struct vocab *vocab, int32_t token);

/* The bytes of `token` in running text; none for an id past the vocabulary. */
struct piece vocab_piece(const struct vocab *vocab, int32_t token);

/* The bytes of `token` after `previous`, which is NO_TOKEN at the start of a text, where some
 * tokenizers drop a leading space. */
struct piece vocab_piece_after(const struct vocab *vocab, int32_t previous, int32_t token);

/* The one reader of lists of token ids. A file of them is text, an .npy of integers, or bare int32
 * or int64, and may be wrapped in zstd. Errors name the file. */

/* `argument` is a list, or `@FILE`. Both append. A sequence may not be a batch of several. */
bool id_set_read(struct id_set *set, const char *argument, struct error *error);
bool ids_read(struct ids *sequence, const char *argument, struct error *error);

/* An id for each row, or NO_TOKEN. "-" is standard input. */
bool recorded_load(struct ids *ids, const char *path, struct error *error);

/* The sequences of a batch, one after another. Each has `*length` ids. */
bool batch_ids_load(struct ids *ids, size_t *length, const char *path, struct error *error);

/* A file of prompts: one on each line, as plain text or as JSON lines. */

#define PROMPTS_FORMATS "text|jsonl"
enum prompts_format { PROMPTS_TEXT, PROMPTS_JSONL, PROMPTS_ANY };

struct prompt {
    const char *text;
    bool is_chat; /* then the text is a JSON list of messages, on one line */

    /* The members of its line as they are written, each with a comma after it; or NULL if that is
     * no object. One that is called "text" is renamed to "prompt_text". */
    const char *fields;
};

/* Keeps a prompt's strings alive. Start it zeroed. */
struct prompt_buffer {
    struct prompt prompt;
    char *text, *fields;
    size_t text_capacity, fields_capacity;
};

struct prompts {
    uint64_t count, hash, fields_hash; /* of the whole file */
    FILE *chosen; /* a temporary file, so that memory does not grow with the prompts */
};

/* Reads and checks the whole file, or standard input for "-", and keeps prompts `first` to
 * `end` - 1. `field` names the member that holds a prompt, or is NULL for the usual ones. */
bool prompts_open(struct prompts *prompts, const char *path, enum prompts_format format,
                  const char *field, uint64_t first, uint64_t end, struct error *error);

/* Reads the next of those, which must exist. */
bool prompts_next(struct prompts *prompts, struct prompt_buffer *buffer, struct error *error);

/* Checks a JSON list of chat messages, and gives it on one line, which the caller frees. */
char *messages_line(const char *text, struct error *error);

#endif
