/* A sweep's work on partial rows. The grid takes full rows only, so here each setting is sampled
 * by itself. */
#ifndef ANALYSIS_SWEEP_LISTED_ROWS_H
#define ANALYSIS_SWEEP_LISTED_ROWS_H

#include "analysis/partial_row.h"
#include "analysis/sweep/grid/grid.h"

/* One thread's state. Zeroed, it is ready for listed_scratch_load, and may be freed. */
struct listed_scratch {
    const struct row *row;
    struct raw_row raw; /* its weight is NaN if the row does not give its missing mass */
    struct sample_workspace *workspace;
    struct ranking *listed;
    struct candidate *kept;
};

/* Comes first for each row, which must outlive the work on it. */
bool listed_scratch_load(struct listed_scratch *scratch, const struct context *context,
                         const struct row *row, struct error *error);
void listed_scratch_free(struct listed_scratch *scratch);

/* What the sampler keeps of the listed tokens. Returns whether it keeps just those of the full row.
 */
bool listed_shape(struct listed_scratch *scratch, const struct sample_sampler *sampler,
                  struct shape *shape);

/* Draws, and moves the sampler on. Fails if the row gives no token. */
bool listed_draw(struct listed_scratch *scratch, struct sample_sampler *sampler,
                 struct candidate *draw, bool *certain, struct error *error);

#endif
