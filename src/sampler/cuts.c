#include "sampler/cuts.h"

#include "sampler/rules.h"
#include "sampler/select.h"

#include <float.h>
#include <math.h>

/* Masses are added exactly, as integer shares. This is the share of a mass of 1. */
#define WHOLE 0x1p62

/* The search for a mass takes in candidates this many nats at a time. */
#define BAND 1.5

/* No row has 1e-12 of its mass further than this from its top, or from its mean. */
#define FURTHEST 64

/* A relative error in the temperature grows by at most this in the mean logit: the kernel's least
 * weight is 555 nats below the top. */
#define MEAN_SENSITIVITY 600

/* The rank through the candidates with logit - top >= offset - error. One within `error` of the
 * offset sets `needs_reference`, unless its logit is `known` to be inside. */
static rank_t cut_with_care(struct ranking *ranking, double offset, double error, float known) {
    struct span unsure = {ranking_at_offset(ranking, offset + error),
                          ranking_at_offset(ranking, offset - error)};
    if (unsure.last == rank_through(known) && unsure.last - unsure.after == UINT64_C(1) << 32)
        return unsure.last;
    for (uint32_t i = ranking_collect(ranking, unsure); i--;)
        ranking->needs_reference |= ranking->logits[i] != known;
    return unsure.last;
}

rank_t cut_at_offset(struct ranking *ranking, double offset, double error) {
    return cut_with_care(ranking, offset, error, INFINITY);
}

rank_t cut_at_log_weight(struct ranking *ranking, double bound, double error) {
    if (bound == -INFINITY)
        return RANK_LAST;
    error += ranking->slack * (1 + fabs(bound));
    return cut_at_offset(ranking, bound * ranking->temperature, error * ranking->temperature);
}

rank_t cut_at_log_p(struct ranking *ranking, double bound, double error) {
    bound += ranking_log_weight(ranking);
    return cut_at_log_weight(ranking, bound, error + ranking_total_error(ranking));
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
static uint64_t grow(struct growth *growth, double mass) {
    struct ranking *ranking = growth->ranking;
    growth->unit = WHOLE / ranking_weight_to(ranking, RANK_LAST);
    uint64_t target = (uint64_t)(mass * NEARLY * WHOLE) + 1;
    uint64_t error =
        (uint64_t)((double)target * (ranking->slack + ranking_total_error(ranking))) + 1;
    uint64_t before = 0;
    rank_t middle = growth->by_distance ? ranking_at_offset(ranking, growth->centre) : 0;
    struct span taken = {middle, middle};
    for (int band = 1; band <= FURTHEST / BAND; band++) {
        double radius = band * BAND * ranking->temperature;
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

rank_t cut_at_mass(struct ranking *ranking, double mass) {
    return grow(&(struct growth){.ranking = ranking}, mass);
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
    cut_with_care(ranking, growth->centre + radius, error, known);
    return (struct span){ranking_at_offset(ranking, growth->centre + radius + error),
                         cut_with_care(ranking, growth->centre - radius, error, known)};
}

/* -ln p - H is (mean - logit) / temperature, so the order is that of distance from the mean. */
struct span cut_typical(struct ranking *ranking, double mass, uint32_t min_keep) {
    struct mass all = ranking_mass_to(ranking, RANK_LAST);
    struct growth growth = {ranking, true, all.moment / all.weight, 0, 0, 0};
    uint64_t key = grow(&growth, mass);
    if (ranking->needs_reference)
        return ranking_window(ranking);
    struct span span = span_within(&growth, key);
    uint32_t through = min_keep > 1 ? ranking_count_to(ranking, span.last) : 0;
    if (min_keep <= 1 || through - ranking_count_to(ranking, span.after) >= min_keep)
        return span;
    /* The `min_keep` nearest rank no later than `min_keep` places after the span. */
    growth.count = ranking_collect(
        ranking, (struct span){0, ranking_cut_at_count(ranking, through + min_keep)});
    if (growth.count <= min_keep)
        return ranking_window(ranking);
    key_band(&growth);
    return span_within(&growth, select_crossing(ranking->keys, NULL, growth.count, min_keep).key);
}
