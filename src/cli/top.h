/* --top and --note, which pack and --record share. */
#ifndef CLI_TOP_H
#define CLI_TOP_H

#include "cli/session.h"
#include "cli/shorten.h"

/* Zeroed, it leaves rows as they are. */
struct top_n_recorder {
    uint32_t count; /* --top N, or 0 */
    bool automatic;
    const char *note; /* or NULL */

    struct shortener shortener;
    /* For auto: it goes through the stored rows as a replay will. */
    struct sample_sampler *replay;
    struct sample_workspace *workspace;
    bool any_seed;
};

bool top_read_flags(struct top_n_recorder *top, const struct flags *flags, struct error *error);

/* Completes the header of the output. `sampler` stands before its first row, with the chain that it
 * names, or is NULL; `repeatable` says that a replay will have the same seed. */
bool top_start(struct top_n_recorder *top, struct session *session,
               const struct sample_sampler *sampler, bool repeatable, struct header *header,
               struct error *error);

/* The row to store with `token`, until the next call; NULL on an error. */
const struct row_buffer *top_row(struct top_n_recorder *top, const struct row_buffer *buffer,
                                 int32_t token, struct error *error);

void top_free(struct top_n_recorder *top);

#endif
