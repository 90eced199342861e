/* Model runners, and the text that they write. */
#ifndef CLI_RUNNER_H
#define CLI_RUNNER_H

#include "cli/cli.h"

#include <stdint.h>

/* A model runner: rows come from its stdout, and chosen ids go to its stdin. */

struct child;

/* Runs `command` with /bin/sh, or a pipeline with bash, so that it fails if any part does. Waits
 * for its first output. */
struct child *child_start(const char *command, struct error *error);

/* The same for another program, which messages call `name`. It does not wait. */
struct child *child_start_as(const char *name, const char *command, struct error *error);

/* The descriptor that its rows arrive on, and that of its input, which never blocks. */
int child_output(const struct child *child);
int child_input(const struct child *child);

/* Tells it that no more lines will come. */
void child_end_input(struct child *child);

/* Writes a decimal and a newline. It is no error if the runner has stopped reading: its output
 * will end. SIGPIPE must be ignored. */
bool child_send(struct child *child, int32_t token, struct error *error);

/* Leaves nothing of the runner running, and frees `child`. `ended` says that its output ended
 * before we chose to stop. Fails, with the status, if it died or exited non-zero of itself. */
bool child_stop(struct child *child, bool ended, struct error *error);

/* Sets a variable for the programs that we start. NULL removes it. */
void set_variable(const char *name, const char *value);

/* model.c: the options that choose a runner, and its prompt. */

extern struct runner_options {
    const char *model, *prompt, *messages;
    bool chat;
} runner_options;

/* Until runner_choose, the name of --model stands in for the runner's command. */
/* clang-format off */
#define RUNNER_OPTIONS(exec_help)                                                                  \
    {"model", 'm', "FILE", "run this GGUF, or this folder or name with transformers",              \
     .text = &options.cursor.input.runner},                                                        \
    {"exec", 0, "COMMAND", exec_help, .text = &options.cursor.input.runner},                       \
    {"prompt", 'p', "TEXT", "give the runner this prompt", .text = &runner_options.prompt},        \
    {"chat", 0, NULL, "with --model, send a prompt as a user's message",                           \
     .on = &runner_options.chat},                                                                  \
    {"send-messages", 0, "JSON", "give the runner this list of chat messages",                     \
     .text = &runner_options.messages}
/* clang-format on */

void runner_check_options(void);

/* The prompt of the command line. Its text is NULL if there is none. */
struct prompt runner_given_prompt(void);

/* Before cursor_open: gives it the command for --model, and announces that prompt. */
void runner_choose(struct cursor_options *wanted);

/* The path of a file that comes with the program, in the source tree or installed; or NULL.
 * The caller frees it. */
char *find_own_file(const char *name);

/* Steers a cursor's runner to any prompt and any tokens after it. It uses the requests that the
 * runner's header announces, and starts the runner again where one is lacking. */

#define NO_PROMPT_TO_GIVE "the runner waits for a prompt, and there is none to give it"

/* A zeroed runner may be closed. */
struct runner {
    struct cursor *cursor;
    struct ids prompt;  /* the current one, as the runner reported it */
    uint64_t rows_read; /* one for each evaluation of the model */
    uint64_t restarts;
    bool batches;    /* set by the caller: every later request is for one of several sequences */
    size_t sequence; /* set by the caller: the one that gets the next prompt */

    size_t rows_due;           /* of a batch */
    struct input *first_input; /* the cursor's header lies in it */
    char *request;             /* the line that sets the current prompt, or NULL for its own */
    char *text;                /* the prompt in the environment, or NULL */
    struct ids sent;           /* the tokens after the prompt that the runner holds */
    bool steered;              /* runner_row is in use, so each row must answer its token */
    enum { RUNNER_WAITING, RUNNER_ROW_DUE, RUNNER_ROW_READ, RUNNER_ENDED } state;
};

/* Call one of these before cursor_open if a prompt will be set. A runner that knows the request
 * then skips its own prompt; an older one finds the text in $SAMPLE_PROMPT. */
void runner_expect(struct prompt prompt);
void runner_expect_ids(void);

/* After cursor_open with --exec. From now on, the cursor's context has the current prompt, so
 * `runner` must not be moved. With --model, the cursor also gets the model's vocabulary. */
void runner_open(struct runner *runner, struct cursor *cursor);

/* Without --vocab, gives the cursor the vocabulary that the runner's header names, if any.
 * It is for text only: the context gets no pieces, so that DRY gives the same tokens either way. */
void runner_load_vocab(struct cursor *cursor);

/* Each sets `runner->prompt`. A sampler that was made before has the old prompt. */
bool runner_set_prompt(struct runner *runner, struct prompt prompt, struct error *error);
bool runner_set_ids(struct runner *runner, const struct ids *prompt, struct error *error);

/* The row that follows the prompt and `tokens`; its number is `count`. Calls come in depth-first
 * order: all of the tokens but the last must be the start of the previous call's. INPUT_END means
 * that this text can go no further, as when the context is full; other texts still can. */
enum input_status runner_row(struct runner *runner, const int32_t *tokens, size_t count,
                             struct row_buffer *buffer, struct error *error);

/* `sequence` becomes the prompt and first `kept` tokens of `source`, and then `token`. */
struct batch_item {
    size_t sequence, source, kept;
    int32_t token;
};

/* The most sequences that libllama has. */
enum { MOST_PARALLEL = 256 };

/* The next calls of runner_row give the items' rows, in order, and never INPUT_END. */
bool runner_send_batch(struct runner *runner, const struct batch_item *items, size_t count,
                       struct error *error);

/* Holds the result of reading row `number` of a text against the runner's header. The output may
 * not end before max_rows, and a runner that takes requests may not write more than the row. */
enum input_status runner_check_answer(const struct cursor *cursor, enum input_status status,
                                      uint64_t number, struct error *error);

/* Stops the runner, and fails if it died, exited non-zero of itself, or wrote more than rows. A
 * command that ends before this call stops its runner all the same. */
bool runner_close(struct runner *runner, struct error *error);

/* follow.c: the prompt and the tokens that a runner is given in place of our draws. */

extern struct follow {
    const char *source;        /* --follow, or NULL */
    int64_t branch;            /* --branch, or -1 */
    struct ids prompt, tokens; /* the tokens end before the row of --branch */
    uint64_t omitted;          /* tokens before the prompt, which a slice has left out */
    uint64_t first_row;        /* of a slice */
    bool is_dump, stopped;     /* the second: the model ended the text itself */
    struct flags flags;        /* the dump's, for --replay */
} follow;

/* clang-format off */
#define FOLLOW_OPTIONS                                                                             \
    {"follow", 0, "FILE", "send the runner the tokens in this dump or list, not sampled ones",     \
     .text = &follow.source},                                                                      \
    {"branch", 0, "ROW", "with --follow, keep the text before this row and sample from there",     \
     .integer = &follow.branch, .high = INT64_MAX}
/* clang-format on */

/* Reads a dump or a list of ids, if there is a --follow, before the runner is started. `limit` is
 * -n, which may get a default from the dump. */
void follow_read(struct cursor_options *wanted, int64_t *limit);

/* Checks that the runner's rows have every id, and gives it the prompt unless it `has_text`. */
void follow_start(struct runner *runner, bool has_text);

/* The token at this place of the text, or NO_TOKEN if it is to be sampled. */
static inline int32_t followed_token(uint64_t place) {
    return place < follow.tokens.count ? follow.tokens.at[place] : NO_TOKEN;
}

/* The text that sampled tokens make, under --stop and --hide-special. */

extern struct text_options {
    struct words stops;
    bool hide_special;
} text_options;

#define STOP_OPTION                                                                                \
    {                                                                                              \
        "stop", 0, "TEXT", "end the text before this string; may be repeated",                     \
            .texts = &text_options.stops                                                           \
    }
#define HIDE_SPECIAL_OPTION                                                                        \
    {                                                                                              \
        "hide-special", 0, NULL, "leave special tokens out of the text",                           \
            .on = &text_options.hide_special                                                       \
    }

struct text_rules {
    const struct vocab *vocab;
    struct stop_prefix *prefixes; /* of the stop strings, as a trie; the first is the empty one */
    bool mid_text;                /* a slice has left out the tokens before the first */
};

/* Dies if an option needs a vocabulary that the cursor lacks. */
struct text_rules text_rules_of(const struct cursor *cursor);

struct generated {
    char *bytes; /* not always UTF-8 */
    size_t capacity;
    size_t taken; /* the bytes that generated_take has given out */
    struct text_end {
        size_t length;
        uint32_t prefix;  /* the longest prefix of a stop string that the text ends with */
        int32_t previous; /* the last token that is shown */
        bool stopped;     /* a stop string was found; `length` ends before it */
    } end;
};

/* Makes the text empty. It must be zeroed before its first use. */
void generated_start(struct generated *text, const struct ids *prompt);

/* NO_TOKEN adds U+FFFD. Without a vocabulary, the text stays empty. */
void generated_add(struct generated *text, const struct text_rules *rules, int32_t token);

/* The text of all the tokens, after the prompt. It has no bytes if that is not known. */
struct piece generated_whole(struct generated *text, const struct vocab *vocab,
                             const struct ids *prompt, const struct ids *tokens);

/* Removes and returns the bytes among which no stop string can begin, or all if the text has
 * `ended`. They last until the next token is added. */
struct piece generated_take(struct generated *text, const struct text_rules *rules, bool ended);

#endif
