/* The sweep of dumps: it tries many settings, and reads the rows only once. */
#ifndef CLI_SWEEP_SWEEP_H
#define CLI_SWEEP_SWEEP_H

#include "cli/arguments.h"

enum status sweep_dumps(const struct arguments *arguments, struct error *error);

#endif
