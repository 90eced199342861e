/* A flag's value as a sweep takes it: a list, whose items may be ranges. */
#ifndef CLI_SWEEP_VALUES_H
#define CLI_SWEEP_VALUES_H

#include "cli/flags.h"

/* Whether the flag is a parameter whose value is one number. The seed is not among those. */
bool flag_takes_number(const char *name);

/* How many values the flag stands for, without listing them; UINT64_MAX for that many or more. */
bool values_count(const struct flag *flag, uint64_t *count, struct error *error);

/* Appends them, each as plain sampling would take it. */
bool values_list(const struct flag *flag, struct words *values, struct error *error);

#endif
