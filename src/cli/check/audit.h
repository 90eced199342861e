/* What `sample check` has found so far, and its reports. */
#ifndef CLI_CHECK_AUDIT_H
#define CLI_CHECK_AUDIT_H

#include "cli/analysis/inquiry.h"
#include "cli/check/e_process.h"
#include "cli/check/infer.h"

/* A p-value below this is a difference. */
#define LEVEL 0.001

/* The first row in which the seed gives another token than the recorded one. */
struct mismatch {
    uint64_t row;
    int32_t recorded, drawn;
    double recorded_p, drawn_p;
    double margin; /* in nats; infinite if the chain did not keep the recorded token */
};

struct audit {
    struct inquiry inquiry;
    bool seeded, infers;
    size_t tests;
    uint64_t most_listed;

    uint64_t tokens, unrecorded, unlisted, impossible, mismatches;
    uint64_t removed_by[STAGE_COUNT + 1]; /* the last counts logits of -inf */
    struct mismatch mismatch;
    struct e_process process;
    struct inference inference;
    struct aligned_table listing;
};

bool audit_failed(const struct audit *audit);

void audit_begin_report(struct audit *audit);
void audit_list(struct audit *audit, const struct row *row, const struct removal *removal);
void audit_print(struct audit *audit);

void audit_list_json(const struct audit *audit, const struct row *row,
                     const struct removal *removal);
void audit_print_json(const struct audit *audit);

#endif
