/* Messages on stderr, and the state of stdout. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include "base/error.h"

#include <stdio.h>

/* One line, "sample: " and the text with its control characters escaped, after flushing stdout. */
void report(const char *format, ...) PRINTF_LIKE(1, 2);

/* Fails if a write to stdout has. Call it right after writing, while errno still tells why. */
bool stdout_ok(struct error *error);

/* Whether `out` is a terminal that NO_COLOR and TERM leave free for colour. */
bool use_colour(FILE *out);

#endif
