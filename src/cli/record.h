/* --record: saves the rows of a run, with their tokens, the prompt and the flags. */
#ifndef CLI_RECORD_H
#define CLI_RECORD_H

#include "cli/follow.h"
#include "cli/top.h"

/* Zeroed, it records nothing, and may be finished. */
struct recording {
    struct writer *writer;
    struct top_n_recorder top;
    const struct session *session;
    bool keeps_input_tokens, told_of_tokens;
};

/* Checks --record, --top and --note before any input is opened. */
bool recording_check_flags(const struct flags *flags, struct error *error);

/* Goes to the first of --rows, as session_seek does, and opens the file. */
bool recording_start(struct recording *recording, struct session *session,
                     struct sample_sampler *sampler, const struct follow *follow, const char *path,
                     struct error *error);

bool recording_add(struct recording *recording, const struct row_buffer *buffer, int32_t token,
                   struct error *error);

/* `whole` is false if the run failed. */
bool recording_finish(struct recording *recording, bool whole, struct error *error);

#endif
