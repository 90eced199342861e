/* What a dump that starts in mid-run (pack or --record, with --rows) must hold of the rows before
 * it, so that it gives the tokens of the whole run. People pass cuts on, so it holds no more. */
#ifndef CLI_CUT_H
#define CLI_CUT_H

#include "cli/session.h"

/* Set the first four, and zero the rest. */
struct slice {
    struct session *session;
    struct sample_sampler *sampler; /* of the chain that the dump will name, or NULL */
    bool repeatable; /* its tokens are those of the run, and not of a new random seed */
    bool pass_bad_rows;

    struct ids history; /* the last of the prompt and the tokens of the earlier rows */
    uint64_t omitted;   /* how many tokens came before those */
    struct sampler_state state;
    bool has_state;
};

/* Goes to the first of --rows. Fails if the chain needs earlier tokens that are not known. */
bool slice_seek(struct slice *slice, struct error *error);

/* The input's header, changed to start at the cut. It borrows from the input and from `cut`. */
struct header slice_header(const struct slice *slice);

void slice_free(struct slice *slice);

#endif
