/* Compares a processed row, which another sampler's chain left, with what a variant leaves. */
#ifndef ANALYSIS_CHECK_PROCESSED_H
#define ANALYSIS_CHECK_PROCESSED_H

#include "analysis/check/variant.h"

struct processed_token {
    int32_t token;
    float error;       /* how far saving may have moved `log_weight` */
    double log_weight; /* 0 for the top */
};

/* A row of logits, log-probabilities or probabilities. Zeroed, it may be freed. */
struct processed {
    struct processed_token *kept; /* by rising id */
    uint32_t count;
    bool *is_kept; /* by token */
    double floor;  /* a token with a lower log_weight may show as dropped */
    bool probabilities;
    double total;         /* of the probabilities; 1 for logits */
    double worst_error;   /* of the tokens that are likely enough to be drawn */
    enum dtype precision; /* the narrowest type that holds every value */

    struct candidate *missing, *extra; /* scratch */
};

bool processed_init(struct processed *processed, uint32_t vocab_size, struct error *error);
void processed_free(struct processed *processed);

/* Takes in a full row. Values that `printed` text gave count as rounded to the digits that they
 * show. With `as_logits`, the row is not taken for probabilities. Fails for a bad row. */
bool processed_read(struct processed *processed, const struct row *row, bool printed,
                    bool as_logits, struct error *error);

/* The narrowest type that holds every logit of a full row. */
enum dtype row_precision(const struct row *row);

struct row_mismatch {
    enum difference_kind {
        DIFFERENCE_NONE,
        DIFFERENCE_UNKNOWN, /* the variant cannot tell what it keeps */
        DIFFERENCE_EXTRA,   /* the processed row keeps a token that the variant surely drops */
        DIFFERENCE_MISSING, /* it drops one that the variant surely keeps */
        DIFFERENCE_WEIGHT,
    } kind;
    int32_t token;      /* the likeliest such token, or the one whose weight is furthest off */
    bool exact_weights; /* several weights, not all equal, agree to float32 */
    bool merged;        /* two tokens have one weight in the processed row, but not in ours */
};

/* `row` is the raw row. */
struct row_mismatch processed_compare(struct processed *processed, const struct variant *variant,
                                      struct sample_workspace *workspace, const struct row *row);

/* Makes the processed row's tokens the candidates. */
void processed_load(struct processed *processed, struct ranking *ranking);

#endif
