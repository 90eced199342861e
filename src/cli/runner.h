/* Steers a session's runner to any prompt and any tokens after it. It uses the requests that the
 * runner's header announces, and starts the runner again where one is lacking. */
#ifndef CLI_RUNNER_H
#define CLI_RUNNER_H

#include "cli/session.h"

#define NO_PROMPT_TO_GIVE "the runner waits for a prompt, and there is none to give it"

/* A zeroed runner may be closed. */
struct runner {
    struct session *session;
    struct ids prompt;  /* the current one, as the runner reported it */
    uint64_t rows_read; /* one for each evaluation of the model */
    uint64_t restarts;

    struct input *first_input; /* the session's header lies in it */
    char *request;             /* the line that sets the current prompt, or NULL for its own */
    char *text;                /* the prompt in the environment, or NULL */
    struct ids sent;           /* the tokens after the prompt that the runner holds */
    bool steered;              /* runner_row is in use, so each row must answer its token */
    enum { RUNNER_WAITING, RUNNER_ROW_DUE, RUNNER_ROW_READ, RUNNER_ENDED } state;
};

/* Call one of these before session_open if a prompt will be set. A runner that knows the request
 * then skips its own prompt; an older one finds `text` in $SAMPLE_PROMPT. */
bool runner_expect_text(const char *text, struct error *error);
bool runner_expect_ids(struct error *error);

/* After session_open with --exec. From now on, the session's context has the current prompt, so
 * `runner` must not be moved. */
bool runner_open(struct runner *runner, struct session *session, struct error *error);

/* Without --vocab, gives the session the vocabulary that the runner's header names, if any.
 * It is for text only: the context gets no pieces, so that DRY gives the same tokens either way. */
void runner_load_vocab(struct session *session);

/* Each sets `runner->prompt`. A sampler that was made before has the old prompt. */
bool runner_set_text(struct runner *runner, const char *text, struct error *error);
bool runner_set_ids(struct runner *runner, const struct ids *prompt, struct error *error);

/* The row that follows the prompt and `tokens`; its number is `count`. Calls come in depth-first
 * order: all of the tokens but the last must be the start of the previous call's. INPUT_END means
 * that this text can go no further, as when the context is full; other texts still can. */
enum input_status runner_row(struct runner *runner, const int32_t *tokens, size_t count,
                             struct row_buffer *buffer, struct error *error);

/* Holds the result of reading row `number` of a text against the runner's header. The output may
 * not end before max_rows, and a runner that takes requests may not write more than the row. */
enum input_status runner_check_answer(const struct session *session, enum input_status status,
                                      uint64_t number, struct error *error);

/* Stops the runner, and fails if it died, exited non-zero of itself, or wrote more than rows.
 * session_close must follow, and nothing else may use the session. */
bool runner_close(struct runner *runner, struct error *error);

#endif
