/* Questions that reports ask of a ranking, and that sampling never does. */
#ifndef SAMPLER_INSPECT_H
#define SAMPLER_INSPECT_H

#include "sampler/ranking.h"
#include "sampler/stage.h"

/* The value of a stage's flag at which a token passes between kept and dropped. */
struct limit {
    enum param param; /* PARAM_COUNT if no number on the command line decides */
    enum keeping keeping;
    double value;
};

/* For a candidate of the ranking that reaches the stage, by the exact rules. */
struct limit ranking_limit(struct ranking *ranking, enum param param, int32_t token);

double ranking_p(struct ranking *ranking, int32_t token);

/* The mean logit under p, from which typical sampling measures. */
double ranking_mean_logit(struct ranking *ranking);

const struct kernel *ranking_kernel(const struct ranking *ranking);

/* A candidate's rank. */
rank_t ranking_rank(const struct ranking *ranking, int32_t token);

/* Whether there are more than `count` candidates, without counting a long row. */
bool ranking_holds_more(struct ranking *ranking, uint32_t count);

/* The candidate that ranks last. It costs a step for each candidate. */
struct candidate ranking_bottom(struct ranking *ranking);

/* The weight of the candidates whose ids are below the token's. */
double ranking_weight_below(struct ranking *ranking, int32_t token);

/* Of the candidates that two rankings of one size share. */
uint32_t ranking_count_shared(struct ranking *a, struct ranking *b);
struct contrast ranking_contrast(struct ranking *a, struct ranking *b);
double ranking_variation(struct ranking *a, struct ranking *b, const double *totals);

struct contrast_estimate {
    struct contrast sums; /* the count, the least and the most are exact */
    double kl_error;      /* a bound on what float adds to the error of the KL divergence */
    double logit_floor;   /* no shared token is below it in the first ranking; may be -inf */
};

/* ranking_contrast, with most of the sums in float. */
struct contrast_estimate ranking_estimate_contrast(struct ranking *a, struct ranking *b);

/* For two rankings of one row, as it came, whose next step is top-p: weighs it once for both. */
void ranking_weigh_twins(struct ranking *a, struct ranking *b);

#endif
