/* A model runner: rows come from its stdout, and chosen ids go to its stdin. */
#ifndef IO_CHILD_H
#define IO_CHILD_H

#include "base/error.h"

#include <stdint.h>

struct child;

/* Runs `command` with /bin/sh, or a pipeline with bash, so that it fails if any part does. */
struct child *child_start(const char *command, struct error *error);

/* The descriptor that its rows arrive on. */
int child_output(const struct child *child);

/* Writes a decimal and a newline. It is no error if the runner has stopped reading: its output
 * will end. SIGPIPE must be ignored. */
bool child_send(struct child *child, int32_t token, struct error *error);

/* The same for a line of any length, with its newline. It waits for the runner to read it. */
bool child_request(struct child *child, const char *line, struct error *error);

/* How many bytes of its output wait in the pipe. */
uint64_t child_unread(const struct child *child);

/* Whether it has read any of its input, and whether it has left any unread. */
bool child_listens(const struct child *child);
bool child_lags(const struct child *child);

/* Tells it that no more lines will come. */
void child_end_input(struct child *child);

/* Leaves nothing of the runner running, and frees `child`. `ended` says that its output ended
 * before we chose to stop. Fails, with the status, if it died or exited non-zero of itself. */
bool child_stop(struct child *child, bool ended, struct error *error);

#endif
