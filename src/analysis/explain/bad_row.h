/* Which ids of a bad row hold NaN, +inf, -inf and finite logits. The ranges often point to the
 * cause: a shard, a tile or the padding. */
#ifndef ANALYSIS_EXPLAIN_BAD_ROW_H
#define ANALYSIS_EXPLAIN_BAD_ROW_H

#include "base/ids.h"
#include "base/row.h"

enum logit_kind { KIND_NAN, KIND_PLUS_INF, KIND_MINUS_INF, KIND_FINITE, KIND_COUNT };
enum { LISTED_RUNS = 16 };

struct id_runs {
    uint32_t tokens, count;
    struct id_range first[LISTED_RUNS];
};

struct bad_row {
    uint64_t row;
    struct id_runs kinds[KIND_COUNT];
};

/* A partial row has no such ranges. */
struct bad_row bad_row_of(const struct row *row);

#endif
