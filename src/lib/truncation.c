/* Where a rule on probability or mass truncates a ranking. */
#include "lib/rules.h"

/* Weighted selection: where a running sum over sorted keys reaches a target, without sorting. */

struct crossing {
    uint64_t key;
    uint64_t before, through; /* the shares of the lesser keys, and with those equal to it */
};

enum { FEW_BITS = 5, MANY_BITS = 10 };

/* Radix selection. Each round spreads the keys over buckets of equal width, and keeps the bucket in
 * which the running sum reaches the target. The range loses at least five of its 64 bits a round,
 * whatever the keys. */
static inline __attribute__((always_inline)) struct crossing
narrow(uint64_t *keys, uint64_t *shares, bool weighted, uint32_t count, uint64_t target) {
    uint64_t before = 0;
    for (;;) {
        uint64_t least = UINT64_MAX, most = 0, total = 0;
        for (uint32_t i = 0; i < count; i++) {
            least = keys[i] < least ? keys[i] : least;
            most = keys[i] > most ? keys[i] : most;
            total += weighted ? shares[i] : 1;
        }
        if (least >= most)
            return (struct crossing){least, before, before + total};

        int bits = count < 256 ? FEW_BITS : MANY_BITS;
        int width = 64 - __builtin_clzll(most - least);
        int shift = width > bits ? width - bits : 0;
        uint64_t buckets[1 << MANY_BITS];
        memset(buckets, 0, sizeof *buckets << bits);
        for (uint32_t i = 0; i < count; i++)
            buckets[(keys[i] - least) >> shift] += weighted ? shares[i] : 1;
        uint64_t bucket = 0;
        while (before + buckets[bucket] < target)
            before += buckets[bucket++];

        uint32_t left = 0;
        for (uint32_t i = 0; i < count; i++) {
            uint64_t key = keys[i];
            keys[left] = key;
            if (weighted)
                shares[left] = shares[i];
            left += (key - least) >> shift == bucket;
        }
        count = left;
    }
}

/* The least key at which the running sum of the shares reaches `target`, which is at least 1 and
 * at most their sum. With `shares` NULL each is 1. Overwrites both arrays; takes linear time. */
static struct crossing select_crossing(uint64_t *keys, uint64_t *shares, uint32_t count,
                                       uint64_t target) {
    return shares ? narrow(keys, shares, true, count, target)
                  : narrow(keys, NULL, false, count, target);
}

/* Masses are added exactly, as integer shares. This is the share of a mass of 1. */
#define WHOLE_MASS 0x1p62

/* The search for a mass takes in candidates this many nats at a time. */
#define BAND_NATS 1.5

/* No row has 1e-12 of its mass further than this from its top, or from its mean. */
#define FURTHEST_NATS 64

/* A relative error in the temperature grows by at most this in the mean logit: the kernel's least
 * weight is 555 nats below the top. */
#define MEAN_SENSITIVITY 600

/* The rank through the candidates with logit - top >= offset - error. One within `error` of the
 * offset sets `needs_reference`, unless its logit is `known` to be inside. */
static rank_t boundary_with_care(struct ranking *ranking, double offset, double error,
                                 float known) {
    struct span unsure = {ranking_at_offset(ranking, offset + error),
                          ranking_at_offset(ranking, offset - error)};
    if (unsure.last == rank_through(known) && unsure.last - unsure.after == UINT64_C(1) << 32)
        return unsure.last;
    for (uint32_t i = ranking_collect(ranking, unsure); i--;)
        ranking->needs_reference |= ranking->logits[i] != known;
    return unsure.last;
}

rank_t boundary_at_offset(struct ranking *ranking, double offset, double error) {
    return boundary_with_care(ranking, offset, error, INFINITY);
}

rank_t boundary_at_log_weight(struct ranking *ranking, double bound, double error) {
    if (bound == -INFINITY)
        return RANK_LAST;
    error += ranking->slack * (1 + fabs(bound));
    return boundary_at_offset(ranking, bound * ranking->temperature, error * ranking->temperature);
}

rank_t boundary_at_log_p(struct ranking *ranking, double bound, double error) {
    bound += ranking_log_weight(ranking);
    return boundary_at_log_weight(ranking, bound, error + ranking_total_error(ranking));
}

/* A search for a mass, band by band: down from the top in rank order, or outwards from `centre` by
 * distance. */
struct growth {
    struct ranking *ranking;
    bool by_distance;
    double centre;
    double unit;    /* the share of a weight of 1 */
    uint32_t count; /* candidates in the band, with their keys and shares */
    uint64_t total;
};

static uint64_t distance_key(const struct growth *growth, float logit) {
    double distance = fabs((double)logit - growth->ranking->top.logit - growth->centre);
    uint64_t key;
    memcpy(&key, &distance, sizeof key);
    return key;
}

/* Each share is one too large at most, and never 0. */
static void weigh_band(struct growth *growth) {
    struct ranking *ranking = growth->ranking;
    const float *logits = ranking->logits;
    uint32_t count = growth->count;
    ranking->kernel->weights(logits, count, ranking_scale(ranking), ranking->weights);
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t share = (uint64_t)(int64_t)(ranking->weights[i] * growth->unit) + 1;
        ranking->shares[i] = share;
        total += share;
    }
    growth->total = total;
}

static void key_band(const struct growth *growth) {
    struct ranking *ranking = growth->ranking;
    for (uint32_t i = 0; i < growth->count; i++)
        ranking->keys[i] =
            growth->by_distance
                ? distance_key(growth, ranking->logits[i])
                : rank_of((struct candidate){ranking->tokens[i], ranking->logits[i]});
}

static void collect_side(struct growth *growth, struct span side) {
    struct ranking *ranking = growth->ranking;
    struct selection selection = ranking_select(ranking, side);
    growth->count += ranking->kernel->gather(&selection, ranking->tokens + growth->count,
                                             ranking->logits + growth->count);
}

/* The key at which the mass is reached. Its band is left in the ranking's `logits`. */
static uint64_t grow_to_mass(struct growth *growth, double mass) {
    struct ranking *ranking = growth->ranking;
    growth->unit = WHOLE_MASS / ranking_weight_to(ranking, RANK_LAST);
    uint64_t target = (uint64_t)(mass * NEARLY * WHOLE_MASS) + 1;
    uint64_t error =
        (uint64_t)((double)target * (ranking->slack + ranking_total_error(ranking))) + 1;
    uint64_t before = 0;
    rank_t middle = growth->by_distance ? ranking_at_offset(ranking, growth->centre) : 0;
    struct span taken = {middle, middle};
    for (int band = 1; band <= FURTHEST_NATS / BAND_NATS; band++) {
        double radius = band * BAND_NATS * ranking->temperature;
        struct span wider = {ranking_at_offset(ranking, growth->centre + radius),
                             ranking_at_offset(ranking, growth->centre - radius)};
        growth->count = 0;
        collect_side(growth, (struct span){wider.after, taken.after});
        collect_side(growth, (struct span){taken.last, wider.last});
        taken = wider;
        weigh_band(growth);
        error += growth->count;
        if (before + growth->total >= target) {
            key_band(growth);
            struct crossing crossing =
                select_crossing(ranking->keys, ranking->shares, growth->count, target - before);
            uint64_t short_of = before + crossing.before;
            ranking->needs_reference |= (short_of > 0 && short_of + error >= target) ||
                                        before + crossing.through < target + error;
            return crossing.key;
        }
        before += growth->total;
    }
    ranking->needs_reference = true;
    return RANK_LAST;
}

rank_t boundary_at_mass(struct ranking *ranking, double mass) {
    return grow_to_mass(&(struct growth){.ranking = ranking}, mass);
}

/* The span of the logits whose distance_key is at most `key`, the key of a logit in the band. */
static struct span span_within(const struct growth *growth, uint64_t key) {
    struct ranking *ranking = growth->ranking;
    const float *last = ranking->logits;
    while (distance_key(growth, *last) != key)
        last++;
    float known = *last;
    double radius;
    memcpy(&radius, &key, sizeof radius);
    /* An error in the centre moves the far side of the span by twice as much. The radius itself is
     * rounded a few times. */
    double error = 2 *
                       (DEEP_ERROR + 2 * ranking->estimate_error +
                        MEAN_SENSITIVITY * ranking->temperature_error) *
                       fabs(growth->centre) +
                   8 * DBL_EPSILON * radius + LEAST_WEIGHT_ERROR;
    boundary_with_care(ranking, growth->centre + radius, error, known);
    return (struct span){ranking_at_offset(ranking, growth->centre + radius + error),
                         boundary_with_care(ranking, growth->centre - radius, error, known)};
}

/* -ln p - H is (mean - logit) / temperature, so the order is that of distance from the mean. */
struct span typical_span(struct ranking *ranking, double mass, uint32_t min_keep) {
    struct mass all = ranking_mass_to(ranking, RANK_LAST);
    struct growth growth = {ranking, true, all.moment / all.weight, 0, 0, 0};
    uint64_t key = grow_to_mass(&growth, mass);
    if (ranking->needs_reference)
        return ranking_window(ranking);
    struct span span = span_within(&growth, key);
    uint32_t through = min_keep > 1 ? ranking_count_to(ranking, span.last) : 0;
    if (min_keep <= 1 || through - ranking_count_to(ranking, span.after) >= min_keep)
        return span;
    /* The `min_keep` nearest rank no later than `min_keep` places after the span. */
    growth.count =
        ranking_collect(ranking, (struct span){0, boundary_at_count(ranking, through + min_keep)});
    if (growth.count <= min_keep)
        return ranking_window(ranking);
    key_band(&growth);
    return span_within(&growth, select_crossing(ranking->keys, NULL, growth.count, min_keep).key);
}

/* Top-p without finding its boundary. The draw comes first, and the only question is whether its
 * winner lies inside; bounds on the total weight usually settle that. */

/* The stage, and the ranking as it stood when its turn came. */
struct nucleus {
    double mass, eps;
    rank_t last;
    double temperature;
    struct scale scale;

    /* The blocks whose maxima reach `weighed_to` have been weighed, in `rounds` steps. */
    struct bounds total, weighed;
    float weighed_to;
    size_t rounds;

    bool linear; /* use the linear estimate, until it is too rough to decide */
};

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
static const double round_reaches[] = {4, 7, 10, 13, INFINITY};

static void start_weighing(struct nucleus *nucleus, const struct ranking *ranking, bool linear) {
    nucleus->total = (struct bounds){1, ranking->size};
    nucleus->weighed = (struct bounds){0, 0};
    nucleus->weighed_to = INFINITY;
    nucleus->rounds = 0;
    nucleus->linear = linear;
}

static double nucleus_weigh(const struct nucleus *nucleus, const struct ranking *ranking,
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
                             : nucleus_weigh(nucleus, ranking, &part));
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
    return nucleus_weigh(nucleus, ranking, &selection);
}

/* False if every block was weighed already. A ranking truncated before top-p is weighed at once:
 * it is short, and the maximum of a block may not be among its candidates. */
static bool tighten(struct nucleus *nucleus, struct ranking *ranking) {
    float end = rank_logit(nucleus->last);
    if (nucleus->weighed_to <= end)
        return false;
    float low = end;
    if (nucleus->last == RANK_LAST)
        low = rank_logit(
            ranking_at_offset(ranking, -round_reaches[nucleus->rounds++] * nucleus->temperature));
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

static enum place nucleus_place(struct nucleus *nucleus, struct ranking *ranking,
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

static bool nucleus_holds(struct nucleus *nucleus, struct ranking *ranking,
                          struct candidate candidate) {
    enum place place = nucleus_place(nucleus, ranking, candidate);
    if (place == UNSURE && nucleus->linear) {
        start_weighing(nucleus, ranking, false);
        place = nucleus_place(nucleus, ranking, candidate);
    }
    ranking->needs_reference |= place == UNSURE;
    return place != OUTSIDE;
}

/* Notes the ranking as top-p finds it, and runs the steps after top-p. */
static struct nucleus defer_nucleus(const struct pass *pass, size_t step) {
    struct ranking *ranking = pass->ranking;
    struct nucleus nucleus = {.mass = pass->value[PARAM_TOP_P],
                              .eps = pass->value[PARAM_EPS],
                              .last = ranking->last,
                              .temperature = ranking->temperature,
                              .scale = ranking_scale(ranking)};
    start_weighing(&nucleus, ranking, ranking_may_estimate(ranking, ranking->temperature));
    fast_steps(pass, step + 1, pass->sampler->step_count);
    return nucleus;
}

/* If the later steps leave at most k candidates, top-k keeps them all, so top-p's total is at least
 * their weight. A winner that is inside on that total is surely inside. */
int32_t nucleus_draw_within(const struct pass *pass, size_t step, uint32_t k) {
    struct ranking *ranking = pass->ranking, before = *ranking;
    struct nucleus nucleus = defer_nucleus(pass, step);
    if (ranking->last < nucleus.last && nucleus.eps <= 0 && !ranking_holds_more(ranking, k)) {
        nucleus.last = ranking->last;
        struct candidate winner = gumbel_argmax(ranking, pass->draw);
        if (winner.token == ranking->top.token ||
            nucleus_place(&nucleus, ranking, winner) == INSIDE)
            return winner.token;
    }
    *ranking = before;
    return NO_TOKEN;
}

/* If the winner is outside, so is everything after it: draw again among those before it. */
int32_t nucleus_draw(const struct pass *pass, size_t step) {
    struct ranking *ranking = pass->ranking;
    struct nucleus nucleus = defer_nucleus(pass, step);
    uint32_t min_keep = pass_min_keep(pass);
    for (;;) {
        struct candidate winner = gumbel_argmax(ranking, pass->draw);
        if (winner.token == ranking->top.token || nucleus_holds(&nucleus, ranking, winner) ||
            (min_keep > 1 && ranking_count_to(ranking, rank_of(winner)) <= min_keep))
            return winner.token;
        ranking_keep_to(ranking, rank_of(winner) - 1);
    }
}
