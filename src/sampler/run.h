/* Runs our own chain on a row. This is the one place where the fast path falls back: first on exact
 * sums, then on the reference. */
#ifndef SAMPLER_RUN_H
#define SAMPLER_RUN_H

#include "sampler/pass.h"

enum effort {
    EFFORT_APPROXIMATE, /* long sums are estimated in float */
    EFFORT_EXACT,
    EFFORT_REFERENCE, /* the reference's rules, on as much of the ranking as they read */
    EFFORT_FULL_SORT, /* the plain reference */
};

struct request {
    enum effort effort; /* the first to try */
    size_t steps;
    bool detail;
    bool resumes; /* the workspace's ranking holds the result of `done` steps */
    size_t done;
};

/* With an `outcome` it draws. Without, it leaves the candidates in the workspace's ranking. A draw
 * that starts at EFFORT_REFERENCE leaves that ranking alone. */
bool chain_run(const struct sample_sampler *sampler, struct sample_workspace *workspace,
               const struct row *row, struct request request, struct outcome *outcome,
               struct error *error);

#endif
