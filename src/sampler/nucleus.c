#include "sampler/nucleus.h"

#include "base/sum.h"
#include "sampler/rules.h"

/* Blocks weighed between two tests of whether the sum is already large enough. */
#define STRETCH 128

/* A list with more than one block in so many gets the linear estimate first. Shorter ones hold most
 * of the weight of a real row, and cost little. */
#define LINEAR_SHARE 16

/* The relative error of a ratio of two estimates, with room for ESTIMATE_FLOOR. */
#define ESTIMATED_RATIO_ERROR (2.5 * ESTIMATE_ERROR)

/* A prefix that weighs this many times the most that top-p keeps is surely too long. */
#define SURELY_PAST 1.01

/* With a greater mass, a sum seldom gets that far. */
#define EARLY_STOP_MASS 0.75

/* A token this many nats below the top is under every --eps that a double can hold. */
#define BELOW_ANY_EPS 1000

/* Each round weighs the blocks whose maxima are within so many nats of the top. */
static const double reaches[] = {4, 7, 10, 13, INFINITY};

static void start_weighing(struct nucleus *nucleus, const struct ranking *ranking, bool linear) {
    nucleus->total = (struct bounds){1, ranking->size};
    nucleus->weighed = (struct bounds){0, 0};
    nucleus->weighed_to = INFINITY;
    nucleus->rounds = 0;
    nucleus->linear = linear;
}

struct nucleus nucleus_defer(const struct ranking *ranking, double mass, double eps) {
    struct nucleus nucleus = {.mass = mass,
                              .eps = eps,
                              .last = ranking->last,
                              .temperature = ranking->temperature,
                              .scale = ranking_scale(ranking)};
    start_weighing(&nucleus, ranking, ranking_may_estimate(ranking, ranking->temperature));
    return nucleus;
}

static double weigh(const struct nucleus *nucleus, const struct ranking *ranking,
                    const struct selection *selection) {
    if (ranking_may_estimate(ranking, nucleus->temperature))
        return ranking->kernel->estimate(selection, nucleus->scale, false).weight;
    return ranking->kernel->weigh(selection, nucleus->scale);
}

/* It may stop once it is past `enough`, and the upper bound is then infinite. Only the error of
 * the linear estimate is in the bounds. */
static struct bounds weigh_blocks(const struct nucleus *nucleus, const struct ranking *ranking,
                                  struct selection all, double enough) {
    bool linear = nucleus->linear && all.count > ranking->block_count / LINEAR_SHARE;
    double error = linear ? LINEAR_ERROR : 0;
    struct sum sum = {0};
    uint32_t done = 0;
    for (; done < all.count && sum.rounded <= enough * (1 + error); done += STRETCH) {
        struct selection part = {all.blocks, all.list + done,
                                 all.count - done < STRETCH ? all.count - done : STRETCH, all.span};
        sum_add(&sum, linear ? ranking->kernel->estimate_linear(&part, nucleus->scale)
                             : weigh(nucleus, ranking, &part));
    }
    return (struct bounds){sum_value(sum) / (1 + error),
                           done < all.count ? INFINITY : sum_value(sum) / (1 - error)};
}

/* The weight of the greatest logits of the blocks not yet weighed: the maxima, taken as a row. */
static double weigh_maxima(const struct nucleus *nucleus, struct ranking *ranking) {
    for (uint32_t group = 0; group < ranking->group_count; group++)
        ranking->list[group] = group;
    struct blocks maxima = {.row = ranking->blocks.maxima,
                            .dtype = DTYPE_F32,
                            .flags = ranking->no_flags,
                            .maxima = ranking->peaks};
    struct selection selection = {&maxima,
                                  ranking->list,
                                  ranking->group_count,
                                  {rank_through(nucleus->weighed_to), RANK_LAST}};
    return weigh(nucleus, ranking, &selection);
}

/* False if every block was weighed already. A ranking that was cut before top-p is weighed at once:
 * it is short, and the maximum of a block may not be among its candidates. */
static bool tighten(struct nucleus *nucleus, struct ranking *ranking) {
    float end = rank_logit(nucleus->last);
    if (nucleus->weighed_to <= end)
        return false;
    float low = end;
    if (nucleus->last == RANK_LAST)
        low = rank_logit(
            ranking_at_offset(ranking, -reaches[nucleus->rounds++] * nucleus->temperature));
    rank_t reach = nucleus->last == RANK_LAST ? rank_through(low) : nucleus->last;
    struct selection fresh =
        ranking_select_below(ranking, (struct span){0, reach}, nucleus->weighed_to);
    fresh.span.last = nucleus->last;
    struct bounds more = weigh_blocks(nucleus, ranking, fresh, INFINITY);
    nucleus->weighed.least += more.least;
    nucleus->weighed.most += more.most;
    nucleus->weighed_to = low;
    double unweighed = low <= end ? 0 : weigh_maxima(nucleus, ranking);
    nucleus->total.least = fmax(nucleus->total.least, nucleus->weighed.least + unweighed);
    nucleus->total.most = nucleus->weighed.most + BLOCK * unweighed;
    return true;
}

/* If the candidates before this one fill most blocks, the total will be needed too. Knowing it
 * first lets their sum stop early. */
static struct bounds weigh_before(struct nucleus *nucleus, struct ranking *ranking,
                                  struct candidate candidate) {
    struct span span = {0, rank_of(candidate) - 1};
    struct selection before = ranking_select(ranking, span);
    if (before.count > ranking->block_count / 2 && nucleus->mass <= EARLY_STOP_MASS &&
        tighten(nucleus, ranking)) {
        while (tighten(nucleus, ranking))
            continue;
        before = ranking_select(ranking, span);
    }
    return weigh_blocks(nucleus, ranking, before,
                        SURELY_PAST * nucleus->mass * nucleus->total.most);
}

enum place { INSIDE, OUTSIDE, UNSURE };

static enum place place_of(struct nucleus *nucleus, struct ranking *ranking,
                           struct candidate candidate) {
    double log_weight = (candidate.logit - nucleus->scale.top) / nucleus->temperature;
    struct bounds *total = &nucleus->total, before = {0, 0};
    if (nucleus->mass < 1)
        before = weigh_before(nucleus, ranking, candidate);
    total->least = fmax(total->least, before.least + exp(log_weight));
    /* The candidate is inside if the total weight is above `needed` and at most `allowed`. */
    double share = nucleus->mass * NEARLY;
    struct bounds needed = {before.least / share, before.most / share};
    double allowed = nucleus->eps > 0 ? exp(log_weight - log_bound(nucleus->eps)) : INFINITY;
    double estimated =
        ranking_may_estimate(ranking, nucleus->temperature) ? ESTIMATED_RATIO_ERROR : 0;
    double up = 1 + estimated + ranking->slack;
    double up_deep = 1 + estimated + ranking->slack * (2 + fmin(-log_weight, BELOW_ANY_EPS));
    do {
        if (total->least > needed.most * up && total->most * up_deep < allowed)
            return INSIDE;
        if (total->most * up < needed.least || total->least > allowed * up_deep)
            return OUTSIDE;
    } while (tighten(nucleus, ranking));
    return UNSURE;
}

static bool holds(struct nucleus *nucleus, struct ranking *ranking, struct candidate candidate) {
    enum place place = place_of(nucleus, ranking, candidate);
    if (place == UNSURE && nucleus->linear) {
        start_weighing(nucleus, ranking, false);
        place = place_of(nucleus, ranking, candidate);
    }
    ranking->needs_reference |= place == UNSURE;
    return place != OUTSIDE;
}

/* If the winner is outside, so is everything after it: draw again among those before it. */
struct candidate nucleus_draw(struct nucleus *nucleus, struct ranking *ranking, struct draw draw,
                              uint32_t min_keep) {
    for (;;) {
        struct candidate winner = gumbel_argmax(ranking, draw);
        if (winner.token == ranking->top.token || holds(nucleus, ranking, winner) ||
            (min_keep > 1 && ranking_count_to(ranking, rank_of(winner)) <= min_keep))
            return winner;
        ranking_keep_to(ranking, rank_of(winner) - 1);
    }
}
