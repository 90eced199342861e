/* The settings as they were asked for: the command line's flags, and the lines of --settings. */
#ifndef CLI_SWEEP_REQUEST_H
#define CLI_SWEEP_REQUEST_H

#include "cli/flags.h"

#define MOST_SETTINGS 10000000

/* A grid of its own: the chain's flags from the command line, and then a line's. */
struct block {
    struct flags flags;
    const char *file; /* NULL if there is no line */
    size_t line;
};

/* Zeroed, it may be freed. */
struct request {
    struct block *at;
    size_t count, capacity;
    uint64_t settings, chains; /* a chain is a setting but for its seed */
};

/* Counts the settings without listing them, and refuses too many. `flags` must outlive it. */
bool request_read(struct request *request, const struct flags *flags, struct error *error);
void request_free(struct request *request);

/* Whether a flag counts: it is the last of its name, or of a kind that adds up. */
bool flag_counts(const struct flags *flags, const struct flag *flag);

/* Always fails: puts the block's file and line before the message. */
bool fail_in_block(const struct block *block, struct error *error);

#endif
