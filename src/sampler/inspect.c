#include "sampler/inspect.h"

#include "sampler/ranking_state.h"

#include <math.h>

/* One block in so many is kept out of a contrast's tail. */
#define HEAD_SHARE 32

/* Between rows whose tops are further apart, a difference in float says too little. */
#define MAX_TAIL_SHIFT 1e5

const struct kernel *ranking_kernel(const struct ranking *ranking) {
    return ranking->kernel;
}

rank_t ranking_rank(const struct ranking *ranking, int32_t token) {
    return rank_of((struct candidate){token, ranking_logit(ranking, token)});
}

/* A block whose maximum is above the last logit surely holds a candidate. */
bool ranking_holds_more(struct ranking *ranking, uint32_t count) {
    float above = nextafterf(rank_logit(ranking->last), INFINITY);
    return ranking->kernel->count_at_least(ranking->blocks.maxima, ranking->group_count, above) >
               count ||
           ranking_count(ranking) > count;
}

struct candidate ranking_bottom(struct ranking *ranking) {
    return rank_candidate(ranking_last_to(ranking, RANK_LAST));
}

double ranking_p(struct ranking *ranking, int32_t token) {
    return exp(ranking_log_p(ranking, token));
}

double ranking_mean_logit(struct ranking *ranking) {
    struct mass all = ranking_mass_to(ranking, RANK_LAST);
    return ranking->top.logit + all.moment / all.weight;
}

struct limit ranking_limit(struct ranking *ranking, enum param param, int32_t token) {
    const struct limit none = {.param = PARAM_COUNT};
    if (param >= PARAM_COUNT)
        return none;
    const struct param_info *info = param_info(param);
    double value = info->limit ? info->limit(ranking, token) : NAN;
    return isnan(value) ? none : (struct limit){param, info->keeping, value};
}

double ranking_weight_below(struct ranking *ranking, int32_t token) {
    uint32_t own_block = (uint32_t)token / BLOCK;
    struct scale scale = ranking_scale(ranking);
    struct selection below = ranking_select(ranking, ranking_window(ranking));
    while (below.count && below.list[below.count - 1] >= own_block)
        below.count--;
    double weight = ranking->kernel->weigh(&below, scale);
    for (int32_t other = (int32_t)(own_block * BLOCK); other < token; other++) {
        float logit = ranking_logit(ranking, other);
        if (logit > -INFINITY)
            weight += exp((logit - scale.top) * scale.inverse_temperature);
    }
    return weight;
}

struct pair_selection {
    struct selection sides[2];
    struct scale scales[2];
};

static struct pair_selection select_pair(struct ranking *a, struct ranking *b) {
    return (struct pair_selection){
        {ranking_select(a, ranking_window(a)), {.blocks = &b->blocks, .span = ranking_window(b)}},
        {ranking_scale(a), ranking_scale(b)}};
}

uint32_t ranking_count_shared(struct ranking *a, struct ranking *b) {
    struct pair_selection pair = select_pair(a, b);
    return a->kernel->count_shared(pair.sides);
}

double ranking_variation(struct ranking *a, struct ranking *b, const double *totals) {
    struct pair_selection pair = select_pair(a, b);
    return a->kernel->variation(pair.sides, pair.scales, totals);
}

/* The first ranking's leading blocks are never in the tail, and there is no tail after a cut or a
 * temperature. */
static struct contrast split_contrast(struct ranking *a, struct ranking *b,
                                      struct contrast_tail *tail) {
    bool has_tail = a->last == RANK_LAST && b->last == RANK_LAST && a->temperature == 1 &&
                    b->temperature == 1 &&
                    fabs((double)a->top.logit - b->top.logit) < MAX_TAIL_SHIFT;
    float split = has_tail ? rank_logit(ranking_reach_of_blocks(a, 1 + a->block_count / HEAD_SHARE))
                           : -INFINITY;
    struct pair_selection pair = select_pair(a, b);
    return a->kernel->split_contrast(pair.sides, pair.scales, split, tail);
}

/* Let W, M and R be the sums of w, w d and w (exp(-d) - 1 + d). The second row's total is
 * V = W - M + R, and KL = M / W + ln(V / W). The error of each of the tail's sums is multiplied by
 * the derivative of KL by that sum. Those by W and M go to 0 as the rows come closer. */
struct contrast_estimate ranking_estimate_contrast(struct ranking *a, struct ranking *b) {
    struct contrast_tail tail;
    struct contrast sums = split_contrast(a, b, &tail);
    sums.weights[0] += tail.weight;
    sums.weights[1] += tail.weight - tail.moment + tail.curvature;
    sums.moment += tail.moment;

    double shift = (double)a->top.logit - b->top.logit;
    double size = fmin(fmax(sums.most, -sums.least), TAIL_REACH);
    double slip = tail_difference_error(shift, size);
    size += slip;
    double weight_error = TAIL_ERROR * tail.weight + ESTIMATE_FLOOR;
    /* By the Cauchy-Schwarz inequality, since d^2 <= 3 (exp(-d) - 1 + d) within TAIL_REACH. */
    double absolute_moment = sqrt(3 * tail.weight * tail.curvature);
    double moment_error = TAIL_ERROR * absolute_moment + ESTIMATE_FLOOR * size + tail.weight * slip;
    double curvature_error =
        TAIL_ERROR * tail.curvature + ESTIMATE_FLOOR * size +
        (absolute_moment + tail.weight * slip) * slip * exp(fmin(size, 2 * TAIL_REACH));
    double w = sums.weights[0], v = sums.weights[1];
    double kl_error =
        (fabs(w / v - 1 - sums.moment / w) * weight_error + fabs(1 - w / v) * moment_error +
         w / v * curvature_error + moment_error * moment_error / v) /
        w;
    return (struct contrast_estimate){sums, kl_error,
                                      tail.has_low_logit ? -INFINITY : TAIL_LEAST_LOGIT};
}

/* Stores a total that is already known, which saves a pass. Subtracting the top's 1 loses the
 * precision of a small rest, but top-p needs only the total. */
static void learn_weight(struct ranking *ranking, double total) {
    if (ranking->known != REST_UNKNOWN)
        return;
    ranking->rest.weight = total - 1;
    ranking->estimate_error = 0;
    ranking->known = REST_WEIGHT;
}

struct contrast ranking_contrast(struct ranking *a, struct ranking *b) {
    struct pair_selection pair = select_pair(a, b);
    struct contrast contrast = a->kernel->contrast(pair.sides, pair.scales);
    if (contrast.count == a->size) {
        learn_weight(a, contrast.weights[0]);
        learn_weight(b, contrast.weights[1]);
    }
    return contrast;
}

void ranking_weigh_twins(struct ranking *a, struct ranking *b) {
    ranking_estimate_total(a);
    b->rest = a->rest;
    b->estimate_error = a->estimate_error;
    b->known = a->known;
}
