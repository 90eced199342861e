#include "analysis/explain/bad_row.h"

#include <math.h>

static enum logit_kind kind_of(float logit) {
    if (isinf(logit))
        return logit > 0 ? KIND_PLUS_INF : KIND_MINUS_INF;
    return isnan(logit) ? KIND_NAN : KIND_FINITE;
}

struct bad_row bad_row_of(const struct row *row) {
    struct bad_row bad = {.row = row->number};
    if (row->list)
        return bad;
    enum logit_kind previous = KIND_COUNT;
    for (int32_t token = 0; token < (int32_t)row->size; token++) {
        enum logit_kind kind = kind_of(row_logit(row, (uint32_t)token));
        struct id_runs *runs = &bad.kinds[kind];
        runs->tokens++;
        if (kind != previous && runs->count++ < LISTED_RUNS)
            runs->first[runs->count - 1].first = token;
        if (runs->count <= LISTED_RUNS)
            runs->first[runs->count - 1].last = token;
        previous = kind;
    }
    return bad;
}
