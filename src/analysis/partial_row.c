#include "analysis/partial_row.h"

/* Bounds on a row's mass that differ by less than this share of it count as one value. */
#define MASS_TOLERANCE 1e-4

double list_weight(const struct top_list *list) {
    double weight = 0;
    for (uint32_t i = list->count; i--;)
        weight += exp((double)list->logits[i] - list->logits[0]);
    return weight;
}

double listed_share(const struct row *row) {
    const struct top_list *list = row->list;
    if (!list)
        return 1;
    if (!list->count || list->after_chain || list->rest_high == INFINITY)
        return NAN;
    double top = list->logits[0], listed = list_weight(list);
    double least = listed + exp(list->rest_low - top), most = listed + exp(list->rest_high - top);
    /* Log-probabilities have a mass of 1, however coarsely they are stored. */
    if (list->shifted)
        return listed / fmin(fmax(exp(-top), least), most);
    return most <= least * (1 + MASS_TOLERANCE) ? 2 * listed / (least + most) : NAN;
}

enum membership listed_membership(const struct ranking *kept, const struct certainty *certainty,
                                  int32_t token) {
    if (certainty->level == KEPT_SET_UNKNOWN)
        return MAY_BE_KEPT;
    struct candidate candidate = {token, ranking_logit(kept, token)};
    if (candidate.logit == -INFINITY)
        return IS_DROPPED;
    return certainty->level == KEPT_SET_KNOWN || rank_of(candidate) <= certainty->sure
               ? IS_KEPT
               : MAY_BE_KEPT;
}

enum membership kept_membership(const struct row *row, const struct ranking *kept,
                                const struct certainty *certainty, int32_t token) {
    bool keeps_unlisted =
        certainty->level == KEPT_SET_BOUNDED && certainty->unlisted_logit > -INFINITY;
    return keeps_unlisted && row_logit(row, (uint32_t)token) == -INFINITY
               ? MAY_BE_KEPT
               : listed_membership(kept, certainty, token);
}
