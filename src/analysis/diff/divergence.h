/* The KL divergence and the total variation of two rankings. */
#ifndef ANALYSIS_DIFF_DIVERGENCE_H
#define ANALYSIS_DIFF_DIVERGENCE_H

#include "sampler/inspect.h"

/* The text report gives KL to this many digits. */
#define KL_DIGITS 3

/* The greatest relative error of an estimated KL. It matters only to the mean of many rows. */
#define KL_ESTIMATE_ERROR 4e-5

/* Of the second from the first, over the tokens that they share, which must be at least one. */
double contrast_kl(const struct contrast *contrast);

/* ranking_contrast, or an estimate whose KL has the same first KL_DIGITS digits. */
struct contrast_estimate contrast_for_text(struct ranking *const *pair);

/* Half the sum of |p - q| over all tokens, shared or not. `counts` are the rankings' own. */
double total_variation(struct ranking *const *pair, const uint32_t *counts,
                       const struct contrast *contrast);

#endif
