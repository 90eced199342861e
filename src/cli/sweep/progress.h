/* A progress bar on stderr. A zeroed one shows nothing. */
#ifndef CLI_SWEEP_PROGRESS_H
#define CLI_SWEEP_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    uint64_t total;   /* or 0 if not known */
    const char *unit; /* "rows", unless the caller changes it */
    uint64_t start, next_draw;
    bool on, drawn;
};

/* Whether stderr is a terminal that can redraw a line. */
bool progress_is_possible(void);

struct progress progress_start(uint64_t total);
void progress_show(struct progress *progress, uint64_t done);

/* Takes the bar away until it is next shown. */
void progress_clear(struct progress *progress);

#endif
