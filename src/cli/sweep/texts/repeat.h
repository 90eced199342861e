/* The shell command that gives one text of a sweep by plain sampling. */
#ifndef CLI_SWEEP_TEXTS_REPEAT_H
#define CLI_SWEEP_TEXTS_REPEAT_H

#include "cli/session.h"

/* `prompt` is NULL for the runner's own. The caller frees the result, which is NULL on failure. */
char *repeat_command(const struct session *session, const struct config *config, uint64_t seed,
                     const char *prompt, struct error *error);

/* Adds to a hash the session's options that such a command has. */
uint64_t hash_run_options(uint64_t hash, const struct session *session);

#endif
