/* Runs every setting of a sweep on a row. Settings that can share work run together in a grid, and
 * each of the others has its own sampler. Row-sized scratch is kept per thread, not per setting. */
#ifndef ANALYSIS_SWEEP_WORKERS_H
#define ANALYSIS_SWEEP_WORKERS_H

#include "analysis/sweep/grid/grid.h"

/* All that it points to must outlive the workers. */
struct workers_setup {
    const struct sweep_layout *layout;
    const struct settings *const *settings; /* one for each of the layout's chains */
    const struct context *context;
    /* The same for one chain, with the state of a cut if that is the chain's own. */
    const struct context *(*context_of)(const void *owner, const struct settings *settings);
    const void *owner;
    unsigned threads;
    bool recorded;      /* rows may come with recorded tokens */
    bool no_read_ahead; /* each row must be finished before the next is read */
};

struct workers;

/* Roughly the memory that the workers will take. */
double workers_bytes(const struct workers_setup *setup);

struct workers *workers_new(const struct workers_setup *setup, struct error *error);
void workers_free(struct workers *workers); /* takes NULL too */

/* Whether a row's results depend on earlier rows. */
bool workers_are_sequential(const struct workers *workers);

/* How many threads may call workers_row at once. If it is 1, the workers divide each row's settings
 * among the threads. */
unsigned workers_row_threads(const struct workers *workers);

/* A bad row is not a failure: it sets `bad` in the results. */
bool workers_row(struct workers *workers, unsigned thread, const struct row *row,
                 struct row_results *results, struct error *error);

/* Moves histories and generators past a row whose results are not wanted. */
bool workers_skip_row(struct workers *workers, const struct row *row, bool may_be_bad,
                      struct error *error);

#endif
