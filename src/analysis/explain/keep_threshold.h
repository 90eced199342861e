/* The flag values that would keep a token which the chain removes. */
#ifndef ANALYSIS_EXPLAIN_KEEP_THRESHOLD_H
#define ANALYSIS_EXPLAIN_KEEP_THRESHOLD_H

#include "analysis/probe.h"

/* A stage that removes the token, once the thresholds of the obstacles before it are applied. */
struct obstacle {
    struct removal removal;
    double keep_threshold; /* the nearest short value of its flag that keeps the token, or NaN */
    bool any_temperature;  /* every temperature above 0 keeps it, so there is no threshold */
};

struct obstacles {
    struct obstacle at[STAGE_COUNT + 1]; /* one for each step, and one for --eps */
    size_t count;
    bool incomplete; /* a partial row hides the last one's threshold, or what comes after it */
};

/* Leaves the probe as it was. */
bool find_obstacles(struct inspector *inspector, int32_t token, struct obstacles *obstacles,
                    struct error *error);

#endif
