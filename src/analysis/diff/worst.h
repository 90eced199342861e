/* The rows that differ most, each with the tokens before it and both sides' leading tokens. */
#ifndef ANALYSIS_DIFF_WORST_H
#define ANALYSIS_DIFF_WORST_H

#include "analysis/diff/summary.h"

enum { CONTEXT_TOKENS = 16, MAX_LEADING = 100, MAX_WORST = 10000 };

/* The last tokens before a row. */
struct row_context {
    int32_t tokens[CONTEXT_TOKENS];
    size_t count;
    bool is_cut; /* the text has earlier tokens */
};

struct likely_token {
    int32_t token;
    double p[2]; /* NaN if a partial row does not tell */
};

struct worst_row {
    struct difference difference;
    struct row_context context;
    size_t count;
    struct likely_token leading[]; /* of either side, and the recorded ones; by falling p */
};

/* The caller sets the first group of members, and zeroes the rest. */
struct worst_rows {
    size_t most;
    enum metric metric;
    uint32_t leading; /* tokens of each side */

    struct worst_row **at; /* worst first, and of equal ones the earliest */
    size_t count, capacity;
    struct row_context context; /* of the next row */
};

/* Adds a token of the prompt, or a row's recorded token. NO_TOKEN leaves the text unknown. */
void worst_rows_follow(struct worst_rows *worst, int32_t token);

bool worst_rows_want(const struct worst_rows *worst, const struct difference *difference);

/* For a row that is wanted, before the samplers move on. It uses the probes' workspaces. */
bool worst_rows_add(struct worst_rows *worst, const struct inspector *sides,
                    const struct difference *difference, struct error *error);

void worst_rows_free(struct worst_rows *worst);

#endif
