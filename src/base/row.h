/* One row of logits, as formats hand it to samplers. */
#ifndef BASE_ROW_H
#define BASE_ROW_H

#include "base/dtype.h"

#define MAX_VOCAB_SIZE (1U << 24)
#define NO_TOKEN (-1)

/* The leading tokens of a partial row. No unlisted token has a greater logit than a listed one. */
struct top_list {
    uint32_t count;      /* 0 if nothing is known of the row */
    const int32_t *ids;  /* by falling logit, then by rising id; no id comes twice */
    const float *logits; /* finite */
    /* Bounds on the log of the sum of exp(logit) over the unlisted tokens, a recorded one included:
     * -inf and +inf if nothing is known, and both -inf if every unlisted logit is -inf. */
    double rest_low, rest_high;
    float recorded_logit; /* of a recorded token that is not listed, or NaN */
    bool shifted;         /* log-probabilities: the model's logits less an unknown constant */
    /* The list and an unlisted recorded token hold more than all the mass, beyond what rounding
     * explains. The values cannot be trusted, and nothing is known of the rest. */
    bool overfull;
    bool after_chain; /* the source says that its own sampler chain made these values */
};

struct row {
    const void *logits; /* `size` values, aligned to their type, or NULL on a partial row */
    enum dtype dtype;
    uint32_t size;
    uint64_t number;  /* counted through the whole stream; it seeds the draw */
    int32_t recorded; /* the token that an engine chose here, below `size`, or NO_TOKEN */

    const struct top_list *list; /* NULL unless the row is partial */
    bool size_unknown;           /* of a partial row: `size` only bounds the ids that are listed */
    const uint32_t *mask;        /* or NULL; bit t % 32 of word t / 32 allows token t */
};

/* On a partial row this searches the list, and gives -inf for a token that is not in it. */
static inline float row_logit(const struct row *row, uint32_t token) {
    if (!row->list)
        return dtype_load(row->logits, row->dtype, token);
    for (uint32_t i = 0; i < row->list->count; i++)
        if (row->list->ids[i] == (int32_t)token)
            return row->list->logits[i];
    return float_from_bits(0xFF800000);
}

static inline bool row_allows(const struct row *row, uint32_t token) {
    return !row->mask || row->mask[token / 32] >> token % 32 & 1;
}

#endif
