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
struct sure_set {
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
struct nudged_row {
    struct row row;
    struct top_list list;
    struct {
        struct candidate *at; /* then the ids and the logits, in the second half */
        size_t count, capacity;
    } memory;
};

/* For the probe's row. Fails only for a bad row. */
bool sure_set_find(struct sure_set *set, const struct probe *probe, struct nudged_row *nudged,
                   struct error *error);
void sure_set_free(struct sure_set *set);

/* Leaves as sure only the tokens that are sure in both sets, with the same ratios of weights. */
void sure_sets_intersect(struct sure_set *a, struct sure_set *b);

/* Bounds on the chance that a token is not a sure one. */
void sure_set_outside(const struct sure_set *set, double *least, double *most);

/* Makes the sure tokens, at least one, the candidates of the ranking. */
void sure_set_load(const struct sure_set *set, struct ranking *ranking);

/* Whether the chain drops the recorded token from every full row that the probe's row may stand
 * for. */
bool sure_set_rules_out(const struct sure_set *set, const struct probe *probe,
                        struct nudged_row *nudged);

/* Makes room for copies of this row. */
bool nudged_row_reserve(struct nudged_row *nudged, const struct row *row, struct error *error);
void nudged_row_free(struct nudged_row *nudged);

/* A copy of the row that favours the token (direction 1) or the others (-1). An unlisted token is
 * added to the end of the list, which is the best place that it can have. */
const struct row *row_nudged(struct nudged_row *nudged, const struct row *row, int32_t token,
                             int direction);

/* A length of list at which the chain's cuts would be known on the probe's row, or 0. */
uint32_t list_length_needed(const struct probe *probe);

#endif
