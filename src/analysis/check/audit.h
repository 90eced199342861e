/* Tests whether recorded tokens came from a chain: is each one possible, do they follow its
 * distribution, and does its seed give them? */
#ifndef ANALYSIS_CHECK_AUDIT_H
#define ANALYSIS_CHECK_AUDIT_H

#include "analysis/check/e_process.h"
#include "analysis/check/infer.h"
#include "analysis/check/list_faults.h"
#include "analysis/check/sure_set.h"

/* A row in which the seed gives another token than the recorded one. */
struct mismatch {
    uint64_t row;
    int32_t recorded, drawn;
    double recorded_p, drawn_p; /* NaN, as the margin may be, if a partial row hides them */
    double margin;              /* in nats; infinite if the chain did not keep the recorded token */
};

/* The latest rows that all have the same recorded token. */
struct token_run {
    int32_t token;
    uint64_t first_row, length;
    bool impossible; /* in at least one of them */
};

/* Why a row's token could not be judged. */
enum unjudged {
    UNJUDGED_LOG_PROBS, /* the repeat penalty needs the signs of the raw logits */
    UNJUDGED_NO_LIST,
    UNJUDGED_SHORT_LIST,
    UNJUDGED_LOST_STATE, /* an earlier row left the history or the sampler's state unknown */
    UNJUDGED_BAD_LIST,
    UNJUDGED_NEAR_CUT, /* we drop the token, and a GPU may not */
    UNJUDGED_COUNT
};

/* What the input says of all its rows. */
struct audit_input {
    bool partial, log_probs;
    bool invented_ids; /* they are not the engine's, so its draws cannot be repeated */
};

enum verdict { VERDICT_OK, VERDICT_FAILED, VERDICT_CANNOT_TELL };

struct audit {
    struct inspector *inspector;
    struct audit_input input;
    bool seeded, infers;

    uint64_t tokens; /* that were judged */
    uint64_t unrecorded, unlisted, impossible, mismatches;
    uint64_t uncompared; /* judged rows in which the seed's token is not certain */
    uint64_t near_ties;  /* those of them in which it differs, but a GPU's may too */
    uint64_t unjudged[UNJUDGED_COUNT];
    uint32_t length_needed; /* by the lists that were too short; UINT32_MAX if not known */
    uint32_t shortest;      /* of the lists that lack their recorded token; 0 until there is one */
    uint64_t absent, removed_by[STAGE_COUNT]; /* the impossible tokens, by cause */
    struct mismatch first_mismatch;
    struct token_run last_run;
    struct e_process process;
    struct inference inference;

    struct list_faults list_faults;
    bool bad_lists; /* this and the verdict are set by audit_finish */
    enum verdict verdict;

    struct certain_tokens sets[2]; /* of the row at hand, without XTC and with it */
    struct perturbed_row perturbed;
};

void audit_init(struct audit *audit, struct inspector *inspector, bool infers,
                struct audit_input input);
void audit_free(struct audit *audit); /* a zeroed one too */

/* Adds the probe's row, and moves the sampler to the next, even after a bad one. The fate in
 * `removal` is TOKEN_KEPT unless the recorded token is impossible. */
bool audit_row(struct audit *audit, struct removal *removal, struct error *error);

/* Gives the verdict, after the last row. Bad lists void every finding. */
void audit_finish(struct audit *audit);

uint64_t audit_unjudged(const struct audit *audit);

/* Whether the tokens end in a run that looks like the padding after a sequence. */
bool audit_ends_in_padding(const struct audit *audit);

#endif
