/* A model runner: rows come from its stdout, and chosen ids go to its stdin. */
#ifndef IO_CHILD_H
#define IO_CHILD_H

#include "base/error.h"

#include <stdint.h>

struct child;

/* Runs `command` with /bin/sh. */
struct child *child_start(const char *command, struct error *error);

/* The descriptor that its rows arrive on. */
int child_output(const struct child *child);

/* Writes a decimal and a newline. It is no error if the runner has stopped reading: its output
 * will end. SIGPIPE must be ignored. */
bool child_send(struct child *child, int32_t token, struct error *error);

/* The same for a line of any length, with its newline. It waits for the runner to read it. */
bool child_request(struct child *child, const char *line, struct error *error);

/* Leaves nothing of the runner running, and frees `child`. `ended` says that its output ended
 * before we chose to stop. Fails, with the status, if it died or exited non-zero of itself. */
bool child_stop(struct child *child, bool ended, struct error *error);

#endif
