/* Many chains and seeds on one row, each with the token that it would draw alone.
 *
 * A chain's stem is its steps up to the last that changes a logit or drops the top. Chains with one
 * stem are a family, and share a ranking. Their later steps only shorten it or change its
 * temperature, so a step that several have in common runs once, and one race a seed serves all. */
#ifndef SAMPLER_GRID_GRID_H
#define SAMPLER_GRID_GRID_H

#include "kernel/rank.h"
#include "sampler/sampler.h"

/* What a chain leaves of a row. */
struct shape {
    uint32_t kept;
    double mass;    /* of the kept tokens, under the raw row at temperature 1 */
    double entropy; /* of the final distribution */
};

/* Where a row's results go. A draw has its token's raw logit, or is NO_TOKEN for a bad row. */
struct results {
    struct shape *shapes;
    struct candidate *draws;
};

/* A chain with its seeds: a draw for each, and one shape or a shape for each. */
struct grid_chain {
    const struct settings *settings;
    const uint64_t *seeds;
    size_t seed_count;
    size_t first_draw, first_shape;
    bool shape_per_seed; /* must be set if XTC is on */
};

/* One thread's scratch, and the raw row. */
struct workspace;

struct raw_row {
    struct candidate top;
    double log_weight; /* ln of the sum of exp(logit - top) */
};

struct workspace *workspace_new(const struct context *context, struct error *error);
void workspace_free(struct workspace *workspace); /* NULL too */

/* Comes first for each row, which must outlive the work on it. Fails for a bad row. */
bool workspace_load(struct workspace *workspace, const struct row *row, struct raw_row *raw,
                    struct error *error);

/* Runs a sampler that shares nothing. With `ours`, it is a chain that borrows its scratch.
 * Without `draw`, it only moves on. */
bool workspace_sample(struct workspace *workspace, struct sampler *sampler, bool ours,
                      struct shape *shape, struct candidate *draw, struct error *error);

struct grid;

/* Whether a chain can join a grid. One with a history can only while every row is `recorded`, and
 * only if HISTORY_LIMIT tokens tell its state. */
bool grid_takes(const struct settings *settings, bool recorded);

/* The chains are copied; their settings and seeds, and the context, must outlive the grid. */
struct grid *grid_new(const struct grid_chain *chains, size_t count, const struct context *context,
                      struct error *error);
void grid_free(struct grid *grid); /* NULL too */

size_t grid_families(const struct grid *grid);

/* The first draw of one of the family's chains. */
size_t grid_draw_of(const struct grid *grid, size_t family);

/* Makes room in a workspace for this grid's largest family. */
bool grid_fit(const struct grid *grid, struct workspace *workspace, struct error *error);

/* Runs a family on the workspace's row. A row that is bad for it fails, and writes no result.
 * Threads may run different families at once, and the same one if it has no history. */
bool grid_run(const struct grid *grid, size_t family, struct workspace *workspace,
              struct results results, struct error *error);

/* Adds a row's recorded token to every history. */
void grid_remember(struct grid *grid, int32_t token);

#endif
