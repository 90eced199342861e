/* Many chains and seeds on one row. */
#ifndef SWEEP_GRID_H
#define SWEEP_GRID_H

#include "lib/rules.h"

/* What a chain leaves of a row. */
struct shape {
    uint32_t kept;
    double mass;    /* of the kept tokens, under the raw row at temperature 1 */
    double entropy; /* of the final distribution */
    double
        recorded_log_p; /* in that distribution; -inf if the token is dropped, or there is none */
};

/* Where a row's results go. A draw has its token's raw logit, or is NO_TOKEN for a bad row. */
struct results {
    struct shape *shapes;
    struct candidate *draws;
};

/* The row before any chain. */
struct raw_row {
    struct candidate top;
    double log_weight; /* ln of the sum of exp(logit - top) */
};

/* Many chains and seeds on one row, each with the token that it would draw alone.
 *
 * A chain's prefix is its steps up to the last that changes a logit or drops the top. Chains with
 * the same prefix are a group, and share a ranking. Their later steps only shorten it or change its
 * temperature, so a step that several have in common runs once, and one search for each seed serves
 * all. */

/* A chain with its seeds: a draw for each, and one shape or a shape for each. */
struct grid_chain {
    const struct settings *settings;
    const uint64_t *seeds;
    size_t seed_count;
    size_t first_draw, first_shape;
    bool shape_per_seed; /* must be set if XTC is on */
};

/* One thread's scratch, and the raw row. */
struct grid_scratch;

struct grid_scratch *grid_scratch_new(const struct context *context, struct error *error);
void grid_scratch_free(struct grid_scratch *scratch); /* NULL too */

/* Comes first for each row, which must outlive the work on it. Fails for a bad row. */
bool grid_scratch_load(struct grid_scratch *scratch, const struct row *row, struct raw_row *raw,
                       struct error *error);

/* Runs a sampler that is in no grid. With `draw` NULL, it only advances its state. */
bool grid_scratch_sample(struct grid_scratch *scratch, struct sample_sampler *sampler,
                         struct shape *shape, struct candidate *draw, struct error *error);

struct grid;

/* Whether a chain can join a grid. One that reads the history can only if every row is `recorded`,
 * and if it looks back no more than HISTORY_LIMIT tokens. */
bool grid_takes(const struct settings *settings, bool recorded);

/* The chains are copied; their settings and seeds, and the context, must outlive the grid. */
struct grid *grid_new(const struct grid_chain *chains, size_t count, const struct context *context,
                      struct error *error);
void grid_free(struct grid *grid); /* NULL too */

size_t grid_groups(const struct grid *grid);

/* The first draw of one of the group's chains. */
size_t grid_draw_of(const struct grid *grid, size_t group);

/* Makes room in a scratch for this grid's largest group. */
bool grid_fit(const struct grid *grid, struct grid_scratch *scratch, struct error *error);

/* Runs a group on the scratch's row. A row that is bad for it fails, and writes no result.
 * Threads may run different groups at once, and the same one if it has no history. */
bool grid_run(const struct grid *grid, size_t group, struct grid_scratch *scratch,
              struct results results, struct error *error);

/* Adds a row's recorded token to every history. */
bool grid_accept(struct grid *grid, int32_t token, struct error *error);

#endif
