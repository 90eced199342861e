/* What check can rely on in a partial row: the tokens that the chain surely keeps, and bounds on
 * the chance of all the others. Both depend only on the row and the past, not on its token.
 *
 * Log-probabilities are rounded, so a token at the edge of a cut may be on either side of it. Each
 * answer about one token must therefore hold on copies of the list that are nudged by the rounding
 * error, for that token and against it. */
#ifndef ANALYSIS_CHECK_SURE_SET_H
#define ANALYSIS_CHECK_SURE_SET_H

#include "analysis/probe.h"

/* Zeroed, it may be filled or freed. */
struct certain_tokens {
    enum {
        SURE_OF_ALL,  /* the chain keeps these tokens and no others */
        SURE_OF_SOME, /* it keeps the first `sure` of them, and maybe others */
        SURE_OF_NOTHING,
    } level;
    struct {
        struct candidate *at; /* the listed tokens that may be kept, by rank */
        size_t count, capacity;
    } tokens;
    uint32_t sure;
    double temperature;
    double others_least, others_most; /* the weight of the other kept tokens; the first weighs 1 */
    bool keeps_unlisted;              /* or it may */
    bool on_edge;                     /* a tie or the rounding leaves the place of a cut in doubt */
};

/* Memory for a nudged copy of a row. Zeroed, it may be used or freed. */
struct perturbed_row {
    struct row row;
    struct top_list list;
    struct {
        struct candidate *at; /* then the ids and the logits, in the second half */
        size_t count, capacity;
    } memory;
};

/* For the probe's row. Fails only for a bad row. */
bool certain_tokens_find(struct certain_tokens *set, const struct inspector *inspector,
                         struct perturbed_row *perturbed, struct error *error);
void certain_tokens_free(struct certain_tokens *set);

/* Leaves as sure only the tokens that are sure in both sets, with the same ratios of weights. */
void certain_tokens_intersect(struct certain_tokens *a, struct certain_tokens *b);

/* Bounds on the chance that a token is not a sure one. */
void certain_tokens_outside(const struct certain_tokens *set, double *least, double *most);

/* Makes the sure tokens, at least one, the candidates of the ranking. */
void certain_tokens_load(const struct certain_tokens *set, struct ranking *ranking);

/* Whether the chain drops the recorded token from every full row that the probe's row may stand
 * for. */
bool certain_tokens_rules_out(const struct certain_tokens *set, const struct inspector *inspector,
                              struct perturbed_row *perturbed);

/* Makes room for copies of this row. */
bool perturbed_row_reserve(struct perturbed_row *perturbed, const struct row *row,
                           struct error *error);
void perturbed_row_free(struct perturbed_row *perturbed);

/* A copy of the row that favours the token (direction 1) or the others (-1). An unlisted token is
 * added to the end of the list, which is the best place that it can have. */
const struct row *row_perturbed(struct perturbed_row *perturbed, const struct row *row,
                                int32_t token, int direction);

/* A length of list at which the chain's cuts would be known on the probe's row, or 0. */
uint32_t list_length_needed(const struct inspector *inspector);

#endif
