/* The recorded tokens of a run, each with its probability and check's verdict on it. */
#ifndef ANALYSIS_EXPLAIN_TRANSCRIPT_H
#define ANALYSIS_EXPLAIN_TRANSCRIPT_H

#include "analysis/check/audit.h"

/* By rising importance. */
enum mark {
    MARK_NONE,
    MARK_UNLIKELY,
    MARK_UNSURE, /* the chain removes the token, but the engine may have seen something else */
    MARK_IMPOSSIBLE,
    MARK_COUNT
};

/* Why a token that the chain removes may still be possible. */
enum doubt_cause {
    CAUSE_NONE,
    CAUSE_UNREPLAYABLE, /* the dump says so */
    CAUSE_NO_PROMPT,
    CAUSE_LOST_HISTORY,
    CAUSE_COUNT
};

struct transcript_token {
    uint64_t row;
    int32_t token; /* NO_TOKEN if the row has none */
    uint32_t rank; /* in the row, from 1; 0 if it is unlisted, or at -inf */
    double p;      /* before the chain; NaN if a partial row does not tell */
    double most_p; /* an upper bound on it, which is always known */
    bool judged;   /* it is known whether the token is possible */
    enum mark mark;
    enum doubt_cause cause; /* for MARK_UNSURE */
    struct removal removal; /* for that and MARK_IMPOSSIBLE */
};

/* The caller sets the first group of members, and zeroes the rest. */
struct transcript {
    struct audit audit;
    double unlikely;            /* a token is marked if its p is below this */
    enum doubt_cause cause;     /* for the rows from now on */
    uint64_t unreplayable_from; /* a row's number, or UINT64_MAX */

    struct transcript_token *at;
    size_t count, capacity;
    uint64_t recorded, unjudged, marks[MARK_COUNT]; /* set by transcript_finish */
};

/* Adds the row of the audit's probe, and moves its sampler to the next, even after a bad one. */
bool transcript_add(struct transcript *transcript, struct error *error);

/* After the last row. `other_version` says that another version of the engine gives these tokens,
 * so that none is impossible. */
void transcript_finish(struct transcript *transcript, bool other_version);

void transcript_free(struct transcript *transcript);

#endif
