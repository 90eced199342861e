/* How many candidates, and how much weight, lie before a given place in a ranking. */
#include "sampler/ranking_state.h"

#include <float.h>
#include <math.h>

uint32_t ranking_count_to(struct ranking *ranking, rank_t rank) {
    struct selection selection = ranking_select(ranking, (struct span){0, rank});
    return ranking->kernel->count(&selection);
}

uint32_t ranking_count(struct ranking *ranking) {
    return ranking_count_to(ranking, RANK_LAST);
}

uint32_t ranking_collect(struct ranking *ranking, struct span span) {
    struct selection selection = ranking_select(ranking, span);
    return ranking->kernel->gather(&selection, ranking->tokens, ranking->logits);
}

uint32_t ranking_gather(struct ranking *ranking, rank_t rank, struct candidate *candidates) {
    uint32_t count = ranking_collect(ranking, (struct span){0, rank});
    for (uint32_t i = 0; i < count; i++)
        candidates[i] = (struct candidate){ranking->tokens[i], ranking->logits[i]};
    return count;
}

/* Floats near 0 are finer than their distance from the top can show, so rounding top + depth is
 * only a guess at the answer. Where it is a good one, the bisection ends in a step. */
rank_t ranking_at_depth(const struct ranking *ranking, double depth) {
    if (depth > 0)
        return 0;
    double top = ranking->top.logit;
    uint32_t inside = logit_order(ranking->top.logit);
    uint32_t outside = logit_order(-INFINITY);
    uint32_t guess = logit_order((float)fmax(top + depth, -FLT_MAX));
    for (uint32_t step = 0; outside - inside > 1; step++) {
        uint32_t probe = step < 2 ? guess - 1 + 2 * step : 0;
        if (probe <= inside || probe >= outside)
            probe = inside + (outside - inside) / 2;
        if (logit_from_order(probe) - top >= depth)
            inside = probe;
        else
            outside = probe;
    }
    return rank_through(logit_from_order(inside));
}

/* The top's weight is exactly 1. Sums leave it out so that a small rest keeps its digits. */
static struct selection after_top(struct ranking *ranking, rank_t rank) {
    return ranking_select(ranking, (struct span){rank_of(ranking->top), rank});
}

static double rest_weight(struct ranking *ranking) {
    if (ranking->known == REST_UNKNOWN) {
        struct selection rest = after_top(ranking, RANK_LAST);
        ranking->rest.weight = ranking->kernel->weigh(&rest, ranking_scale(ranking));
        ranking->known = REST_WEIGHT;
    }
    return ranking->rest.weight;
}

static struct mass rest_mass(struct ranking *ranking) {
    if (ranking->known != REST_MASS) {
        struct selection rest = after_top(ranking, RANK_LAST);
        ranking->rest = ranking->kernel->moments(&rest, ranking_scale(ranking));
        ranking->known = REST_MASS;
    }
    return ranking->rest;
}

double ranking_weight_to(struct ranking *ranking, rank_t rank) {
    if (rank < rank_of(ranking->top))
        return 0;
    if (rank >= ranking->last)
        return 1 + rest_weight(ranking);
    struct selection selection = after_top(ranking, rank);
    return 1 + ranking->kernel->weigh(&selection, ranking_scale(ranking));
}

struct mass ranking_mass_to(struct ranking *ranking, rank_t rank) {
    struct mass mass;
    if (rank >= ranking->last) {
        mass = rest_mass(ranking);
    } else {
        struct selection selection = after_top(ranking, rank);
        mass = ranking->kernel->moments(&selection, ranking_scale(ranking));
    }
    mass.weight += rank >= rank_of(ranking->top);
    return mass;
}

double ranking_log_weight(struct ranking *ranking) {
    return log1p(rest_weight(ranking));
}

double ranking_log_p(struct ranking *ranking, int32_t token) {
    double depth = (double)ranking_logit(ranking, token) - ranking->top.logit;
    return depth / ranking->temperature - ranking_log_weight(ranking);
}

double ranking_entropy(struct ranking *ranking) {
    struct mass rest = rest_mass(ranking);
    /* Such a rest is made of weights that the kernel raised to its least. */
    if (rest.weight < KERNEL_LEAST_WEIGHT * MAX_VOCAB_SIZE * 2)
        return 0;
    return log1p(rest.weight) - rest.moment / (1 + rest.weight) * ranking_scale(ranking).coldness;
}
