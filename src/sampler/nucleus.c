#include "sampler/nucleus.h"

#include "base/sum.h"
#include "sampler/rules.h"

/* Blocks weighed between two looks at whether that is enough. */
#define STRETCH 256

/* Each round weighs the blocks whose maxima are within so many nats of the top. */
static const double depths[] = {4, 7, 10, 13, INFINITY};

struct nucleus nucleus_defer(const struct ranking *ranking, double mass, double eps) {
    return (struct nucleus){.mass = mass,
                            .eps = eps,
                            .last = ranking->last,
                            .temperature = ranking->temperature,
                            .scale = ranking_scale(ranking),
                            .least = 1,
                            .most = ranking->size,
                            .weighed_to = INFINITY};
}

static double weigh(const struct nucleus *nucleus, const struct ranking *ranking,
                    const struct selection *selection) {
    if (ranking_may_estimate(ranking, nucleus->temperature))
        return ranking->kernel->estimate(selection, nucleus->scale, false).weight;
    return ranking->kernel->weigh(selection, nucleus->scale);
}

/* It may stop once it is past `enough`. */
static double weigh_blocks(const struct nucleus *nucleus, const struct ranking *ranking,
                           struct selection all, double enough) {
    struct sum sum = {0};
    for (uint32_t done = 0; done < all.count && sum.rounded <= enough; done += STRETCH) {
        struct selection part = {all.blocks, all.list + done,
                                 all.count - done < STRETCH ? all.count - done : STRETCH, all.span};
        sum_add(&sum, weigh(nucleus, ranking, &part));
    }
    return sum_value(sum);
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

/* False if the total was exact already. A ranking that was cut before top-p is weighed at once:
 * it is short, and the maximum of a block may not be among its candidates. */
static bool tighten(struct nucleus *nucleus, struct ranking *ranking) {
    float end = rank_logit(nucleus->last);
    if (nucleus->weighed_to <= end)
        return false;
    float low = end;
    if (nucleus->last == RANK_LAST)
        low = rank_logit(
            ranking_at_depth(ranking, -depths[nucleus->rounds++] * nucleus->temperature));
    rank_t reach = nucleus->last == RANK_LAST ? rank_through(low) : nucleus->last;
    struct selection fresh =
        ranking_select_below(ranking, (struct span){0, reach}, nucleus->weighed_to);
    fresh.span.last = nucleus->last;
    nucleus->weighed += weigh_blocks(nucleus, ranking, fresh, INFINITY);
    nucleus->weighed_to = low;
    double unweighed = low <= end ? 0 : weigh_maxima(nucleus, ranking);
    nucleus->least = fmax(nucleus->least, nucleus->weighed + unweighed);
    nucleus->most = nucleus->weighed + BLOCK * unweighed;
    return true;
}

static bool holds(struct nucleus *nucleus, struct ranking *ranking, struct candidate candidate) {
    double log_weight = (candidate.logit - nucleus->scale.top) / nucleus->temperature;
    double before =
        nucleus->mass < 1
            ? weigh_blocks(nucleus, ranking,
                           ranking_select(ranking, (struct span){0, rank_of(candidate) - 1}),
                           1.01 * nucleus->mass * nucleus->most)
            : 0;
    nucleus->least = fmax(nucleus->least, before + exp(log_weight));
    /* The candidate is inside if the total weight is above `needed` and at most `allowed`. */
    double needed = before / (nucleus->mass * NEARLY);
    double allowed = nucleus->eps > 0 ? exp(log_weight - log_bound(nucleus->eps)) : INFINITY;
    double rough = ranking_may_estimate(ranking, nucleus->temperature) ? 2.5 * ROUGH_ERROR : 0;
    double up = 1 + rough + ranking->slack;
    double up_deep = 1 + rough + ranking->slack * (2 + fmin(-log_weight, 1000));
    do {
        if (nucleus->least > needed * up && nucleus->most * up_deep < allowed)
            return true;
        if (nucleus->most * up < needed || nucleus->least > allowed * up_deep)
            return false;
    } while (tighten(nucleus, ranking));
    ranking->doubt = true;
    return true;
}

/* If the winner is outside, so is everything after it: race again among those before it. */
struct candidate nucleus_race(struct nucleus *nucleus, struct ranking *ranking, struct draw draw) {
    for (;;) {
        struct candidate winner = draw_race(ranking, draw);
        if (winner.token == ranking->top.token || holds(nucleus, ranking, winner))
            return winner;
        ranking_keep_to(ranking, rank_of(winner) - 1);
    }
}
