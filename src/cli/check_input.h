/* What `sample check` reads besides the raw rows: the sequences of a batch, and processed rows. */
#ifndef CLI_CHECK_INPUT_H
#define CLI_CHECK_INPUT_H

#include "cli/session.h"

/* Zeroed, it may be closed. It must not be moved once open. */
struct check_input {
    struct session *session;

    /* --sequences. Without it, `size` is 0, and there is one sequence: that of the session. */
    struct ids table;
    size_t length;             /* of each sequence in the table */
    uint64_t size, steps;      /* of the batch */
    uint64_t first, end;       /* the sequences that --batch asks for */
    int axis;                  /* --batch-axis, or -1 */
    int64_t padding;           /* --skip-padding, or -1 */
    struct ids prompt, tokens; /* of the sequence at hand; they point into the table */
    uint64_t end_row;          /* of --rows */
    uint64_t left_out;         /* rows after the end of a text */

    /* --processed */
    struct input *processed;
    char *path;
    struct row_buffer buffer;
};

/* Before the session is opened. Gives the flags to open it with. */
bool check_input_plan(struct check_input *input, const struct flags *given, struct flags *flags,
                      struct error *error);

/* After that, and before a sampler is made: the session's context gets the first prompt. */
bool check_input_open(struct check_input *input, struct session *session, struct error *error);
void check_input_close(struct check_input *input);

/* Goes to the first row of a sequence of the batch, and ends the session's rows where its text
 * ends. */
bool check_input_choose(struct check_input *input, uint64_t sequence, struct error *error);

/* Reads the processed form of a raw row into `buffer`. */
bool check_input_processed(struct check_input *input, uint64_t number, struct error *error);

/* After the last raw row: fails if that was the input's last, and more processed rows follow. */
bool check_input_end(struct check_input *input, struct error *error);

#endif
