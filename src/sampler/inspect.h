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

/* The kernel's split_contrast. The first ranking's leading blocks are never in the tail, and there
 * is no tail after a cut or a temperature. */
struct contrast ranking_split_contrast(struct ranking *a, struct ranking *b,
                                       struct contrast_tail *tail);

/* For two rankings of one row, as it came, whose next step is top-p: weighs it once for both. */
void ranking_weigh_twins(struct ranking *a, struct ranking *b);

#endif
