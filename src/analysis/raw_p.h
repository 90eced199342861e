/* A token's probability in a row as the model gave it, before any stage. */
#ifndef ANALYSIS_RAW_P_H
#define ANALYSIS_RAW_P_H

#include "analysis/partial_row.h"

/* The logarithm, or NaN if a partial row does not tell. `raw` is the ranking of a full row, and is
 * not used for a partial one. */
static inline double raw_log_p(const struct row *row, struct ranking *raw, int32_t token) {
    const struct top_list *list = row->list;
    if (!list)
        return ranking_log_p(raw, token);
    double logit = row_logit(row, (uint32_t)token);
    if (logit == -INFINITY && row_has_unlisted(row))
        logit = token == row->recorded ? list->recorded_logit : NAN;
    return list->count ? logit - list->logits[0] + log(listed_share(row) / list_weight(list)) : NAN;
}

#endif
