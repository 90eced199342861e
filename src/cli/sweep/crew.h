/* Runs every setting of a plan on a row: in a grid those that can share their work, and a sampler
 * each for the rest. Scratch is kept for each thread, never for each setting. */
#ifndef CLI_SWEEP_CREW_H
#define CLI_SWEEP_CREW_H

#include "cli/session.h"
#include "cli/sweep/plan.h"

struct crew;

/* Session and plan must outlive it. */
struct crew *crew_new(struct session *session, const struct plan *plan, struct error *error);
void crew_free(struct crew *crew); /* NULL too */

/* Whether a row's results depend on the rows before it. */
bool crew_is_sequential(const struct crew *crew);

/* How many threads may call crew_row at once. With 1, the crew shares out the settings itself. */
unsigned crew_row_threads(const struct crew *crew);

/* Goes to the first of --rows. */
bool crew_seek(struct crew *crew, struct error *error);

/* A bad row is no failure: the results tell of it. */
bool crew_row(struct crew *crew, unsigned thread, const struct slot *slot, struct row_results *row,
              struct error *error);

#endif
