/* The settings as they were asked for: the command line's flags, and the lines of --settings. */
#ifndef CLI_SWEEP_REQUEST_H
#define CLI_SWEEP_REQUEST_H

#include "cli/flags.h"

/* One grid of settings: the command line's flags, followed by those of one line. */
struct block {
    struct flags flags;
    const char *file; /* NULL if there is no line */
    size_t line;
};

/* A zeroed one can be freed. */
struct sweep_request {
    struct block *at;
    size_t count, capacity;
    uint64_t settings, chains; /* settings that differ only in their seed are one chain */
};

/* Counts the settings without listing them, and refuses too many. `flags` must outlive it. */
bool request_read(struct sweep_request *request, const struct flags *flags, struct error *error);
void request_free(struct sweep_request *request);

/* Always fails: puts the block's file and line before the message. */
bool fail_in_block(const struct block *block, struct error *error);

/* Roughly the memory that its plan will take. --cost doubles that. */
double request_bytes(const struct sweep_request *request);

/* Refuses a sweep that needs more memory than there is, before the system kills the program. */
bool fits_in_memory(double bytes, struct error *error);

#endif
