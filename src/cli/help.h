/* What the tables of options say to people and to shells. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include "cli/arguments.h"

#include <stdio.h>

void help_usage(FILE *out, const struct arguments *arguments);
void help_print(const struct arguments *arguments);

/* The script for the shell that --completions names. */
bool help_completions(const struct arguments *arguments, struct error *error);

#endif
