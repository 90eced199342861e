/* What reports may say of a partial row. Each function takes a full row too. */
#ifndef ANALYSIS_PARTIAL_ROW_H
#define ANALYSIS_PARTIAL_ROW_H

#include "sampler/sampler.h"

#include <math.h>

/* Whether the row may have finite logits that it does not list. */
static inline bool row_has_unlisted(const struct row *row) {
    return row->list && (!row->list->count || row->list->rest_high > -INFINITY);
}

/* A reader's missing mass, or NaN where that is only its bound of 1. */
static inline double missing_if_known(const struct row *row, double missing_mass) {
    return row->list && row->list->count && row->list->rest_high == INFINITY ? NAN : missing_mass;
}

/* The sum of exp(logit - top) over a list that is not empty. */
double list_weight(const struct top_list *list);

/* The share of the row's mass that its listed tokens hold. It turns a probability among them into
 * the full row's. It is 1 for a full row, and NaN unless it is known to the rounding of the values.
 */
double listed_share(const struct row *row);

enum membership { IS_DROPPED, IS_KEPT, MAY_BE_KEPT };

/* Whether the full row's kept set has the token, given a result of sampler_kept. */
enum membership kept_membership(const struct row *row, const struct ranking *kept,
                                const struct certainty *certainty, int32_t token);

/* The same, and quicker, for a token that the row lists. */
enum membership listed_membership(const struct ranking *kept, const struct certainty *certainty,
                                  int32_t token);

/* After sampler_kept or a draw has failed: whether the row only lists too little, and is not bad.
 */
static inline bool lists_too_little(const struct row *row,
                                    const struct sample_workspace *workspace) {
    return row->list && workspace->certainty.level == KEPT_SET_UNKNOWN;
}

#endif
