/* What every kind of sweep does before its first row. `flags` are the command line's. */
#ifndef CLI_SWEEP_START_H
#define CLI_SWEEP_START_H

#include "cli/session.h"
#include "cli/sweep/plan.h"

/* What --replay and --config bring, with one value for each flag. A zeroed one can be freed. */
struct base_flags {
    struct flags flags; /* for plan_make */
    struct words warnings;
};

/* The session may still be zeroed, unless there is --replay or --config. */
bool base_flags_make(struct base_flags *base, const struct flags *flags,
                     const struct sweep_request *request, const struct session *session,
                     struct error *error);
void base_flags_free(struct base_flags *base);

/* Unless --quiet, prints on stderr the flags that repeat the sweep, and then any warnings. */
void announce_sweep(const struct flags *flags, const struct base_flags *base,
                    const struct plan *plan, const struct session *session);

#endif
