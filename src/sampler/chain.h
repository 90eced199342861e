/* Our own chain: what it carries from row to row, and the two ways of running it on one. */
#ifndef SAMPLER_CHAIN_H
#define SAMPLER_CHAIN_H

#include "sampler/draw.h"
#include "sampler/dry.h"
#include "sampler/history.h"
#include "sampler/sampler.h"

struct chain {
    struct sampler sampler;
    const struct settings *settings;
    uint32_t vocab_size;

    struct bias *biases; /* a token once */
    size_t bias_count;
    struct tally tally;             /* zeroed unless penalties are on */
    struct dry *dry;                /* or NULL */
    double mu;                      /* mirostat's greatest surprise, in bits */
    double recent_p, recent_weight; /* adaptive-p's decaying sum of p, and of 1 */

    struct ranking *ranking;
    struct reference *reference;
    bool reference_only;
    uint64_t doubts; /* rows that the fast path left to the reference */
};

struct outcome {
    struct choice choice;
    double feedback; /* if the chain ends in mirostat or adaptive-p */
};

/* STAGE_MIROSTAT or STAGE_ADAPTIVE if the chain ends in it, else STAGE_COUNT. */
enum stage chain_learner(const struct chain *chain);

/* The p that adaptive-p aims for on the next row. */
double chain_adaptive_target(const struct chain *chain);

enum effort {
    EFFORT_APPROXIMATE, /* the token, from sums that may be estimates */
    EFFORT_EXACT,       /* the token, from sums in double */
    EFFORT_DETAIL,      /* and its p, and the count of tokens kept */
};

/* The fast path. Its answers hold only if the ranking is left without doubt. */
bool fast_keep(struct chain *chain, const struct row *row, size_t steps, struct error *error);
bool fast_choose(struct chain *chain, const struct row *row, enum effort effort,
                 struct outcome *outcome, struct error *error);

/* Runs one more step, which is not the bias, on the ranking as it stands. */
void fast_step(struct chain *chain, const struct row *row, size_t step);

/* The reference. `reference_keep` leaves its result in the chain's ranking. */
struct reference *reference_new(uint32_t vocab_size);
void reference_free(struct reference *reference);
bool reference_keep(struct chain *chain, const struct row *row, size_t steps, struct error *error);
bool reference_choose(struct chain *chain, const struct row *row, struct outcome *outcome,
                      struct error *error);

#endif
