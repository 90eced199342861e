#include "analysis/diff/divergence.h"

#include <stdio.h>
#include <string.h>

/* By so much the sums in double may differ when they are added in another order. */
#define ORDER_ERROR 4e-15

/* Hoeffding's lemma gives an upper bound, which hides rounding where the rows agree. */
static double within_bounds(double kl, const struct contrast *contrast) {
    double half_range = (contrast->most - contrast->least) / 2;
    return fmin(fmax(kl, 0), half_range * half_range / 2);
}

static double plain_kl(const struct contrast *contrast) {
    return contrast->moment / contrast->weights[0] -
           log(contrast->weights[0] / contrast->weights[1]);
}

double contrast_kl(const struct contrast *contrast) {
    return within_bounds(plain_kl(contrast), contrast);
}

static bool have_same_digits(double a, double b) {
    char first[32], second[32];
    snprintf(first, sizeof first, "%.*g", KL_DIGITS, a);
    snprintf(second, sizeof second, "%.*g", KL_DIGITS, b);
    return strcmp(first, second) == 0;
}

struct contrast_estimate contrast_for_text(struct ranking *const *pair) {
    struct contrast_estimate estimate = ranking_estimate_contrast(pair[0], pair[1]);
    const struct contrast *sums = &estimate.sums;
    double kl = plain_kl(sums), doubt = estimate.kl_error + ORDER_ERROR;
    /* A NaN fails the first test. */
    if ((estimate.kl_error <= KL_ESTIMATE_ERROR * kl || sums->most == sums->least) &&
        have_same_digits(within_bounds(kl - doubt, sums), within_bounds(kl + doubt, sums)))
        return estimate;
    return (struct contrast_estimate){ranking_contrast(pair[0], pair[1]), 0, estimate.logit_floor};
}

double total_variation(struct ranking *const *pair, const uint32_t *counts,
                       const struct contrast *contrast) {
    double totals[2], one_sided = 0;
    for (size_t side = 0; side < 2; side++) {
        totals[side] = counts[side] == contrast->count ? contrast->weights[side]
                                                       : ranking_weight_to(pair[side], RANK_LAST);
        one_sided += fmax(1 - contrast->weights[side] / totals[side], 0);
    }
    /* Within shared tokens it is at most a quarter of the range of the differences. As with KL,
     * the bound hides rounding. */
    double most = one_sided + (contrast->most - contrast->least) / 4;
    return fmin(fmin((ranking_variation(pair[0], pair[1], totals) + one_sided) / 2, most), 1);
}
