/* Questions that reports ask of a ranking, and that sampling never does. */
#ifndef SAMPLER_INSPECT_H
#define SAMPLER_INSPECT_H

#include "sampler/ranking.h"
#include "sampler/sampler.h"

/* The value of a stage's flag at which a token passes between kept and dropped. */
struct limit {
    enum param param; /* PARAM_COUNT if no number on the command line decides */
    enum keeping { KEPT_ABOVE, KEPT_FROM, KEPT_UP_TO } keeping;
    double value;
};

/* For a candidate of the ranking that reaches the stage, by the exact rules. */
struct limit ranking_limit(struct ranking *ranking, enum param param, int32_t token);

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

/* For two rankings of one row, as it came, whose next step is top-p: weighs it once for both. */
void ranking_weigh_twins(struct ranking *a, struct ranking *b);

/* For a sampler of chain_new whose last call was kept(row, done): what kept(row, steps) gives,
 * without reading the row again. NULL leaves that to `kept`. */
struct ranking *chain_resume(struct sampler *sampler, const struct row *row, size_t done,
                             size_t steps);

/* The token that `next` would draw once chain_resume has run every step. NO_TOKEN leaves that to
 * `next`. */
int32_t chain_draw_resumed(struct sampler *sampler, const struct row *row);

#endif
