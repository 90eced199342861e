/* How many candidates, and how much weight, lie before a given place in a ranking. */
#include "sampler/ranking_state.h"

#include <float.h>
#include <math.h>

/* One block in so many is weighed exactly where the rest are estimated. */
#define EXACT_SHARE 16

/* Estimating pays only if more than one block in so many holds a candidate. */
#define LONG_SHARE 8

/* The kernel's estimates take temperatures from the inverse of this up to this. */
#define MAX_ESTIMATE_TEMPERATURE 1e6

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

/* Many floats near 0 give the same logit - top, so top + offset is only a guess at the least one.
 * The bisection tries the two neighbours of that guess first, which usually ends it. */
rank_t ranking_at_offset(const struct ranking *ranking, double offset) {
    if (offset > 0)
        return 0;
    double top = ranking->top.logit;
    uint32_t inside = logit_order(ranking->top.logit);
    uint32_t outside = logit_order(-INFINITY);
    uint32_t guess = logit_order((float)fmax(top + offset, -FLT_MAX));
    for (uint32_t step = 0; outside - inside > 1; step++) {
        uint32_t probe = step < 2 ? guess - 1 + 2 * step : 0;
        if (probe <= inside || probe >= outside)
            probe = inside + (outside - inside) / 2;
        if (logit_from_order(probe) - top >= offset)
            inside = probe;
        else
            outside = probe;
    }
    return rank_through(logit_from_order(inside));
}

/* The top's weight is exactly 1. Sums leave it out, so that a small sum of the others keeps its
 * precision. */
static struct selection after_top(struct ranking *ranking, rank_t rank) {
    return ranking_select(ranking, (struct span){rank_of(ranking->top), rank});
}

bool ranking_may_estimate(const struct ranking *ranking, double temperature) {
    return ranking->approximate && 1 / MAX_ESTIMATE_TEMPERATURE <= temperature &&
           temperature <= MAX_ESTIMATE_TEMPERATURE;
}

static struct mass weigh(const struct ranking *ranking, const struct selection *selection,
                         bool moments) {
    if (moments)
        return ranking->kernel->moments(selection, ranking_scale(ranking));
    return (struct mass){.weight = ranking->kernel->weigh(selection, ranking_scale(ranking))};
}

/* The leading blocks hold nearly all the weight of a real row. They are weighed exactly, so the
 * error of the estimate falls on a small share. It leaves `square` incomplete. */
static void estimate_rest(struct ranking *ranking, bool moments) {
    const struct kernel *kernel = ranking->kernel;
    float split = rank_logit(ranking_reach_of_blocks(ranking, ranking->block_count / EXACT_SHARE));
    struct selection selection = after_top(ranking, rank_through(split));
    selection.span.last = ranking->last;
    ranking->rest = weigh(ranking, &selection, moments);

    selection = ranking_select_below(ranking, ranking_window(ranking), split);
    if (selection.count == 0)
        return;
    struct mass tail = kernel->estimate(&selection, ranking_scale(ranking), moments);
    ranking->rest.weight += tail.weight;
    ranking->rest.moment += tail.moment;
    double weight_error = ESTIMATE_ERROR * tail.weight + ESTIMATE_FLOOR;
    double moment_error =
        ESTIMATE_ERROR * -tail.moment + ESTIMATE_FLOOR * ESTIMATE_RANGE * ranking->temperature;
    ranking->estimate_error = fmax(weight_error / ranking->rest.weight,
                                   moments ? moment_error / -ranking->rest.moment : 0);
}

static bool is_long(const struct ranking *ranking) {
    return ranking->kernel->count_at_least(ranking->blocks.maxima, ranking->group_count,
                                           rank_logit(ranking->last)) >
           ranking->block_count / LONG_SHARE;
}

static struct mass rest(struct ranking *ranking, bool moments) {
    if (ranking->known == REST_MASS || (ranking->known == REST_WEIGHT && !moments))
        return ranking->rest;
    ranking->estimate_error = 0;
    if (ranking_may_estimate(ranking, ranking->temperature) &&
        ranking->block_count >= EXACT_SHARE && is_long(ranking)) {
        estimate_rest(ranking, moments);
    } else {
        struct selection selection = after_top(ranking, RANK_LAST);
        ranking->rest = weigh(ranking, &selection, moments);
    }
    ranking->known = moments ? REST_MASS : REST_WEIGHT;
    return ranking->rest;
}

void ranking_estimate_total(struct ranking *ranking) {
    bool approximate = ranking->approximate;
    ranking->approximate = true;
    rest(ranking, false);
    ranking->approximate = approximate;
}

bool ranking_forget_estimate(struct ranking *ranking) {
    if (ranking->approximate || ranking->estimate_error == 0)
        return false;
    ranking->known = REST_UNKNOWN;
    ranking->estimate_error = 0;
    return true;
}

double ranking_weight_to(struct ranking *ranking, rank_t rank) {
    if (rank < rank_of(ranking->top))
        return 0;
    if (rank >= ranking->last)
        return 1 + rest(ranking, false).weight;
    struct selection selection = after_top(ranking, rank);
    return 1 + ranking->kernel->weigh(&selection, ranking_scale(ranking));
}

struct mass ranking_mass_to(struct ranking *ranking, rank_t rank) {
    struct mass mass;
    if (rank >= ranking->last) {
        mass = rest(ranking, true);
    } else {
        struct selection selection = after_top(ranking, rank);
        mass = ranking->kernel->moments(&selection, ranking_scale(ranking));
    }
    mass.weight += rank >= rank_of(ranking->top);
    return mass;
}

double ranking_log_weight(struct ranking *ranking) {
    return log1p(rest(ranking, false).weight);
}

double ranking_log_p(struct ranking *ranking, int32_t token) {
    double offset = (double)ranking_logit(ranking, token) - ranking->top.logit;
    return offset / ranking->temperature - ranking_log_weight(ranking);
}

double ranking_entropy(struct ranking *ranking) {
    struct mass others = rest(ranking, true);
    /* So small a sum may consist only of weights that were raised to KERNEL_LEAST_WEIGHT. */
    if (others.weight < KERNEL_LEAST_WEIGHT * MAX_VOCAB_SIZE * 2)
        return 0;
    return log1p(others.weight) -
           others.moment / (1 + others.weight) * ranking_scale(ranking).inverse_temperature;
}
