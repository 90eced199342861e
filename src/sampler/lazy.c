/* sample-internals(7) derives the bounds, under THE FALLBACK. */
#include "sampler/lazy.h"

#include "base/sum.h"
#include "sampler/ranking_state.h"

#include <math.h>

/* The first sort takes in this many candidates, and each later one so many times more. */
enum { FIRST_HEAD = 128, GROWTH = 3 };

/* Weights are added in bands of at most so many nats. */
#define LONGEST_STEP 9

/* So many nats below the top, exp gives 0. */
#define UNDERFLOW_DEPTH 746

/* The kernel weighs the tail once that has the first share of the weight. If a sum then lies too
 * near the middle of two doubles, it tries again at the second. */
enum { TRIES = 2 };
static const double tail_shares[TRIES] = {4e-4, 2e-5};

/* The kernel's sum, against one of the reference's weights: a relative error, and more a nat. */
#define UNSORTED_ERROR 2e-14
#define UNSORTED_ERROR_PER_NAT 5e-16

/* Two compensated sums in one vector. Left alone, gcc puts the two halves of one sum there, and
 * each term then waits for all of the last one's work. */
typedef double pair __attribute__((vector_size(2 * sizeof(double))));

struct sum_pair {
    pair rounded, lost;
};

static inline void sums_add(struct sum_pair *sums, pair terms) {
    pair total = sums->rounded + terms;
    pair taken = total - sums->rounded;
    sums->lost += (sums->rounded - (total - taken)) + (terms - taken);
    sums->rounded = total;
}

enum { REST, MOMENT };

static struct sum sum_at(struct sum_pair sums, int lane) {
    return (struct sum){sums.rounded[lane], sums.lost[lane]};
}

void lazy_start(struct lazy *lazy) {
    lazy->count = ranking_count(lazy->ranking);
    lazy->at[0] = lazy->ranking->top;
    lazy->ready = 1;
    lazy->known = LAZY_NOTHING;
}

void lazy_sort(struct lazy *lazy, uint32_t count) {
    struct ranking *ranking = lazy->ranking;
    if (count <= lazy->ready || lazy->ready == lazy->count)
        return;
    uint32_t grown = lazy->ready < FIRST_HEAD ? FIRST_HEAD : GROWTH * lazy->ready;
    count = count > grown ? count : grown;
    struct span next = {rank_of(lazy->at[lazy->ready - 1]),
                        count < lazy->count ? ranking_cut_at_count(ranking, count) : RANK_LAST};
    uint32_t added = ranking_sort_span(ranking, next);
    for (uint32_t i = 0; i < added; i++)
        lazy->at[lazy->ready + i] = rank_candidate(ranking->keys[i]);
    lazy->ready += added;
}

static rank_t rank_at(const struct lazy *lazy, uint32_t place) {
    return place < lazy->ready ? rank_of(lazy->at[place]) : ranking_nth(lazy->ranking, place + 1);
}

void lazy_keep(struct lazy *lazy, uint32_t first, uint32_t end) {
    if (end < lazy->count)
        ranking_keep_to(lazy->ranking, rank_at(lazy, end - 1));
    ranking_drop_before(lazy->ranking, rank_at(lazy, first));
    lazy_start(lazy);
}

/* Rounding keeps the order of the logits, so the least one that passes is found by bisection. */
uint32_t lazy_count_from(const struct lazy *lazy, double bound) {
    if (!(0 >= bound))
        return 0;
    double top = lazy->ranking->top.logit, temperature = lazy->ranking->temperature;
    uint32_t inside = logit_order(lazy->ranking->top.logit), outside = logit_order(-INFINITY);
    while (outside - inside > 1) {
        uint32_t probe = inside + (outside - inside) / 2;
        if ((logit_from_order(probe) - top) / temperature >= bound)
            inside = probe;
        else
            outside = probe;
    }
    return ranking_count_to(lazy->ranking, rank_through(logit_from_order(inside)));
}

/* Adds `tail`, which is known within `error`. Before its last rounding, a compensated sum of n
 * terms of one sign is within (n u)^2 of the truth, in any order. True if all such sums round
 * alike. */
static bool rounds_alike(const struct lazy *lazy, struct sum sum, double tail, double error,
                         double *result) {
    sum_add(&sum, tail);
    double n_u = lazy->count * 0x1p-53;
    error += 3 * n_u * n_u * fabs(sum.rounded);
    *result = sum.rounded + (sum.lost - error);
    return *result == sum.rounded + (sum.lost + error);
}

/* Adds the `count` candidates that were just collected. */
static struct sum_pair add_collected(struct ranking *ranking, uint32_t count,
                                     struct sum_pair sums) {
    const float *logits = ranking->logits;
    double *weights = ranking->weights, top = ranking->top.logit,
           temperature = ranking->temperature;
    for (uint32_t i = 0; i < count; i++)
        weights[i] = (logits[i] - top) / temperature;
    for (uint32_t i = 0; i < count; i++)
        weights[i] = exp(weights[i]);
    for (uint32_t i = 0; i < count; i++)
        sums_add(&sums, (pair){weights[i], weights[i] * (logits[i] - top)});
    return sums;
}

/* Ends both sums with the kernel's sums for the span, and returns the span's weight. */
static double finish(struct lazy *lazy, struct sum_pair sums, struct span span) {
    struct scale scale = ranking_scale(lazy->ranking);
    struct selection selection = ranking_select(lazy->ranking, span);
    struct mass tail = lazy->ranking->kernel->moments(&selection, scale);
    double per_logit = UNSORTED_ERROR_PER_NAT * scale.inverse_temperature;
    double floor = tail.weight > 0 ? LEAST_WEIGHT_ERROR : 0;
    double rest_error = UNSORTED_ERROR * tail.weight - per_logit * tail.moment + floor;
    double moment_error = UNSORTED_ERROR * -tail.moment + per_logit * tail.square + floor;
    if (lazy->known == LAZY_NOTHING &&
        rounds_alike(lazy, sum_at(sums, REST), tail.weight, rest_error, &lazy->rest))
        lazy->known = LAZY_REST;
    if (lazy->known == LAZY_REST &&
        rounds_alike(lazy, sum_at(sums, MOMENT), tail.moment, moment_error, &lazy->moment))
        lazy->known = LAZY_MOMENT;
    return tail.weight;
}

/* Only libm gives the reference's weights, and it is slow. So it gets the leading candidates, until
 * the others weigh so little that the kernel's error does not change how the sums round. The
 * estimate of the total only says when to try that. */
bool lazy_weigh(struct lazy *lazy, enum lazy_sums wanted) {
    struct ranking *ranking = lazy->ranking;
    if (lazy->known >= wanted || lazy->count <= FIRST_HEAD)
        return lazy->known >= wanted;
    ranking_estimate_total(ranking);
    double total = ranking->rest.weight;
    ranking_forget_estimate(ranking);
    rank_t end = ranking_at_offset(ranking, -UNDERFLOW_DEPTH * ranking->temperature);
    end = end < ranking->last ? end : ranking->last;
    struct sum_pair sums = {0};
    struct span band = {0, rank_of(ranking->top)};
    double depth = 0, excess = INFINITY; /* the tail's share, over the one that is aimed at */
    for (uint32_t remaining = lazy->count - 1, tries = 0;
         remaining && band.last < end && tries < TRIES;) {
        /* The tail of a real row loses less than a factor of e in each nat. */
        depth += fmin(log(fmax(excess, 1)) + 1, LONGEST_STEP);
        band = (struct span){band.last, ranking_at_offset(ranking, -depth * ranking->temperature)};
        uint32_t count = ranking_collect(ranking, band);
        sums = add_collected(ranking, count, sums);
        remaining -= count;
        double tail = fmin(total - sums.rounded[REST], remaining * exp(-depth));
        double head = wanted == LAZY_REST
                          ? sums.rounded[REST]
                          : fabs(sums.rounded[MOMENT]) / (depth * ranking->temperature);
        excess = head > 0 ? tail / (tail_shares[tries] * head) : INFINITY;
        if (remaining && excess < 1) {
            total = sums.rounded[REST] + finish(lazy, sums, (struct span){band.last, end});
            if (lazy->known >= wanted)
                return true;
            tries++;
            excess *= tail_shares[0] / tail_shares[1];
        }
    }
    sums = add_collected(ranking, ranking_collect(ranking, (struct span){band.last, end}), sums);
    finish(lazy, sums, (struct span){end, end});
    return lazy->known >= wanted;
}

bool lazy_deviations(const struct lazy *lazy, double centre, bool squared, double *result) {
    struct ranking *ranking = lazy->ranking;
    if (lazy->count <= FIRST_HEAD)
        return false;
    ranking_collect(ranking, ranking_window(ranking));
    const float *logits = ranking->logits;
    double top = ranking->top.logit;
    struct sum_pair sums = {0};
    for (uint32_t i = 0; i < lazy->count; i += 2) {
        pair off = {logits[i] - top - centre,
                    i + 1 < lazy->count ? logits[i + 1] - top - centre : 0};
        sums_add(&sums, squared ? off * off : off);
    }
    struct sum sum = {sums.rounded[0], sums.lost[0] + sums.lost[1]};
    return rounds_alike(lazy, sum, sums.rounded[1], 0, result);
}
