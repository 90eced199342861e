#include "sampler/inspect.h"

#include "sampler/chain.h"
#include "sampler/ranking_state.h"

#include <math.h>

const struct kernel *ranking_kernel(const struct ranking *ranking) {
    return ranking->kernel;
}

rank_t ranking_rank(const struct ranking *ranking, int32_t token) {
    return rank_of((struct candidate){token, ranking_logit(ranking, token)});
}

/* A block whose maximum is above the last logit surely holds a candidate. */
bool ranking_holds_more(struct ranking *ranking, uint32_t count) {
    float above = nextafterf(rank_logit(ranking->last), INFINITY);
    return ranking->kernel->tally(ranking->blocks.maxima, ranking->group_count, above) > count ||
           ranking_count(ranking) > count;
}

struct candidate ranking_bottom(struct ranking *ranking) {
    return rank_candidate(ranking_last_to(ranking, RANK_LAST));
}

double ranking_mean_logit(struct ranking *ranking) {
    struct mass all = ranking_mass_to(ranking, RANK_LAST);
    return ranking->top.logit + all.moment / all.weight;
}

static double share_to(struct ranking *ranking, rank_t rank) {
    return ranking_weight_to(ranking, rank) / ranking_weight_to(ranking, RANK_LAST);
}

static double sigmas_below_top(struct ranking *ranking, double depth) {
    struct selection all = ranking_select(ranking, ranking_window(ranking));
    struct mass sums = ranking->kernel->spread(&all, ranking_scale(ranking));
    double mean = sums.moment / sums.weight;
    return depth == 0 ? 0 : -depth / sqrt(sums.square / sums.weight - mean * mean);
}

/* The mass of the candidates that are nearer to the mean. One end of them is the logit itself. */
static double more_typical_share(struct ranking *ranking, float logit) {
    double mean = ranking_mean_logit(ranking);
    rank_t mirror = ranking_at_depth(ranking, 2 * mean - logit - ranking->top.logit);
    struct span nearer = logit < mean
                             ? (struct span){mirror, rank_of((struct candidate){0, logit}) - 1}
                             : (struct span){rank_through(logit), mirror};
    struct selection selection = ranking_select(ranking, nearer);
    double weight = ranking->kernel->weigh(&selection, ranking_scale(ranking));
    return weight / ranking_weight_to(ranking, RANK_LAST);
}

/* XTC drops a token when the one after it reaches the threshold. */
static double p_of_next(struct ranking *ranking, rank_t rank) {
    rank_t next = ranking_nth(ranking, ranking_count_to(ranking, rank) + 1);
    return next == rank ? 0 : exp(ranking_log_p(ranking, rank_candidate(next).token));
}

static double eta_limit(struct ranking *ranking, double log_p) {
    return fmin(exp(fmax(log_p, 2 * (log_p + ranking_entropy(ranking)))), 1);
}

struct limit ranking_limit(struct ranking *ranking, enum param param, int32_t token) {
    float logit = ranking_logit(ranking, token);
    double depth = (double)logit - ranking->top.logit;
    rank_t rank = ranking_rank(ranking, token);
    switch (param) {
    case PARAM_TOP_N_SIGMA:
        return (struct limit){param, KEPT_FROM, sigmas_below_top(ranking, depth)};
    case PARAM_TOP_K:
        return (struct limit){param, KEPT_FROM, ranking_count_to(ranking, rank)};
    case PARAM_TYPICAL:
        return (struct limit){param, KEPT_ABOVE, more_typical_share(ranking, logit)};
    case PARAM_TOP_P:
        return (struct limit){param, KEPT_ABOVE, share_to(ranking, rank - 1)};
    case PARAM_MIN_P:
        return (struct limit){param, KEPT_UP_TO, exp(depth / ranking->temperature)};
    case PARAM_EPS:
    case PARAM_EPSILON:
        return (struct limit){param, KEPT_UP_TO, exp(ranking_log_p(ranking, token))};
    case PARAM_ETA:
        return (struct limit){param, KEPT_UP_TO, eta_limit(ranking, ranking_log_p(ranking, token))};
    case PARAM_XTC_THRESHOLD:
        return (struct limit){param, KEPT_ABOVE, p_of_next(ranking, rank)};
    case PARAM_TEMP:
        return (struct limit){param, KEPT_ABOVE, 0};
    default:
        return (struct limit){.param = PARAM_COUNT};
    }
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
            weight += exp((logit - scale.top) * scale.coldness);
    }
    return weight;
}

uint32_t ranking_count_shared(struct ranking *a, struct ranking *b) {
    struct selection pair[] = {ranking_select(a, ranking_window(a)),
                               {.blocks = &b->blocks, .span = ranking_window(b)}};
    return a->kernel->count_shared(pair);
}

/* Saves a pass. The stages need the total to KERNEL_ERROR, which the subtraction keeps. */
static void learn_weight(struct ranking *ranking, double total) {
    if (ranking->known != REST_UNKNOWN)
        return;
    ranking->rest.weight = total - 1;
    ranking->estimate_error = 0;
    ranking->known = REST_WEIGHT;
}

struct contrast ranking_contrast(struct ranking *a, struct ranking *b) {
    struct selection pair[] = {ranking_select(a, ranking_window(a)),
                               {.blocks = &b->blocks, .span = ranking_window(b)}};
    struct contrast contrast =
        a->kernel->contrast(pair, (struct scale[]){ranking_scale(a), ranking_scale(b)});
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

struct ranking *chain_resume(struct sampler *sampler, const struct row *row, size_t done,
                             size_t steps) {
    struct chain *chain = (struct chain *)sampler;
    for (size_t step = done; step < steps; step++) {
        enum stage stage = sampler->steps[step];
        if (chain->reference_only || stage == STAGE_BIAS || stage == STAGE_ADAPTIVE)
            return NULL;
        fast_step(chain, row, step);
    }
    return chain->ranking->needs_reference ? NULL : chain->ranking;
}

int32_t chain_draw_resumed(struct sampler *sampler, const struct row *row) {
    struct chain *chain = (struct chain *)sampler;
    if (sampler->sequential || chain->reference_only)
        return NO_TOKEN;
    int32_t token =
        gumbel_argmax(chain->ranking, draw_for(chain->settings->seed, row->number)).token;
    return chain->ranking->needs_reference ? NO_TOKEN : token;
}
