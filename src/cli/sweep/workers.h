/* Runs every setting of a plan on a row: in a grid those that can share their work, and a sampler
 * each for the rest. Scratch is kept for each thread, never for each setting. */
#ifndef CLI_SWEEP_WORKERS_H
#define CLI_SWEEP_WORKERS_H

#include "cli/session.h"
#include "cli/sweep/plan.h"

struct workers;

/* Session and plan must outlive it. */
struct workers *workers_new(struct session *session, const struct plan *plan, struct error *error);
void workers_free(struct workers *workers); /* NULL too */

/* Whether a row's results depend on the rows before it. */
bool workers_are_sequential(const struct workers *workers);

/* How many threads may call workers_row at once. With 1, the workers shares out the settings
 * itself. */
unsigned workers_row_threads(const struct workers *workers);

/* Goes to the first of --rows. */
bool workers_seek(struct workers *workers, struct error *error);

/* A bad row is no failure: the results tell of it. */
bool workers_row(struct workers *workers, unsigned thread, const struct slot *slot,
                 struct row_results *row, struct error *error);

#endif
