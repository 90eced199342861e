/* Tests whether recorded tokens came from a chain: is each one possible, do they follow its
 * distribution, and does its seed give them? */
#ifndef ANALYSIS_CHECK_AUDIT_H
#define ANALYSIS_CHECK_AUDIT_H

#include "analysis/check/e_process.h"
#include "analysis/check/infer.h"

/* A row in which the seed gives another token than the recorded one. */
struct mismatch {
    uint64_t row;
    int32_t recorded, drawn;
    double recorded_p, drawn_p;
    double margin; /* in nats; infinite if the chain did not keep the recorded token */
};

/* The latest rows that all have the same recorded token. */
struct token_run {
    int32_t token;
    uint64_t first_row, length;
    bool impossible; /* in at least one of them */
};

struct audit {
    struct probe *probe;
    bool seeded, infers, partial;
    size_t tests;

    uint64_t tokens, unrecorded, unlisted, impossible, mismatches;
    uint64_t absent, removed_by[STAGE_COUNT]; /* the impossible tokens, by cause */
    struct mismatch first_mismatch;
    struct token_run last_run;
    struct e_process process;
    struct inference inference;
};

/* `partial`: the rows list only their leading tokens. */
void audit_init(struct audit *audit, struct probe *probe, bool infers, bool partial);

/* Adds the probe's row, and moves the sampler to the next, even after a bad one. The fate in
 * `removal` is TOKEN_KEPT unless the recorded token is impossible. */
bool audit_row(struct audit *audit, struct removal *removal, struct error *error);

bool audit_failed(const struct audit *audit);

/* Whether the tokens end in a run that looks like the padding after a sequence. */
bool audit_ends_in_padding(const struct audit *audit);

#endif
