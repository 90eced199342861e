/* Tests another sampler's processed rows against a chain, and its tokens against those rows. */
#ifndef ANALYSIS_CHECK_ROW_AUDIT_H
#define ANALYSIS_CHECK_ROW_AUDIT_H

#include "analysis/check/audit.h"
#include "analysis/check/processed.h"

/* Why a processed row could not be judged. */
enum row_doubt {
    ROW_LOST_HISTORY,   /* an earlier row has no recorded token */
    ROW_ROUNDED_LOGITS, /* it fits if the raw row was rounded after the sampler saw it */
    ROW_TOO_CLOSE,
    ROW_DOUBTS
};

struct row_finding {
    struct row_mismatch difference;
    bool wrong_draw; /* the recorded token cannot be drawn from the processed row */

    /* The rest is set only for a row that differs. */
    uint32_t kept, chain_kept;
    double p, chain_p; /* of the difference's token */
    struct removal removal;
};

struct row_audit_input {
    bool raw_printed, processed_printed; /* the rows come from text */
    bool tests_draw;
};

struct row_audit {
    struct inspector *inspector;
    struct processed processed; /* the latest row */
    struct row_audit_input input;
    bool raw_is_exact; /* some row has shown that the raw logits are those that the sampler saw */
    bool lost_history;

    uint64_t rows, differing, doubts[ROW_DOUBTS]; /* `rows` were judged */
    uint64_t short_rows;                          /* whose probabilities add up to less than 1 */
    double least_total;
    uint64_t tokens, wrong_draws;
    struct e_process process;
};

/* Refuses a chain whose result on a row cannot be bounded. `what` names the feature that asks. */
bool chain_can_be_bounded(const struct chain *chain, struct audit_input input, const char *what,
                          struct error *error);

/* A zeroed one may be freed. */
bool row_audit_init(struct row_audit *audit, struct inspector *inspector,
                    struct row_audit_input input, struct error *error);
void row_audit_free(struct row_audit *audit);

/* Judges the processed form of the probe's row, which must be a good one. Fails if the processed
 * row is bad. The sampler does not move on. */
bool row_audit_add(struct row_audit *audit, const struct row *processed,
                   struct row_finding *finding, struct error *error);

/* Moves the sampler past a row with this token, or with NO_TOKEN. */
bool row_audit_accept(struct row_audit *audit, int32_t token, struct error *error);

enum verdict row_audit_verdict(const struct row_audit *audit);

#endif
