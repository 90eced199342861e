/* --follow: the prompt and the tokens that a runner is given in place of our draws. */
#ifndef CLI_FOLLOW_H
#define CLI_FOLLOW_H

#include "cli/runner.h"

/* Zeroed, it follows nothing. */
struct follow {
    struct ids prompt, tokens;
    uint64_t omitted;   /* tokens before the prompt, which a cut has left out */
    uint64_t first_row; /* of a dump that was cut from a longer one */
    bool is_dump;
};

/* Reads the dump or the list that --follow names, if any, before the runner is started. */
bool follow_read(struct follow *follow, const struct flags *flags, struct error *error);

/* Gives the runner its prompt, and checks that its rows have every id. */
bool follow_start(const struct follow *follow, struct runner *runner, struct error *error);
void follow_free(struct follow *follow);

#endif
