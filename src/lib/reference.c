/* The reference rules' sorted list, plain or lazy. */
#include "lib/rules.h"

#include <stdlib.h>

/* docs/internals.md derives the bounds, under "The fallback". */

/* The first sort takes in this many candidates, and each later one so many times more. */
enum { LAZY_HEAD = 128, LAZY_GROWTH = 3 };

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
typedef double double_pair __attribute__((vector_size(2 * sizeof(double))));

struct sum_pair {
    double_pair rounded, lost;
};

static inline void sums_add(struct sum_pair *sums, double_pair terms) {
    double_pair total = sums->rounded + terms;
    double_pair taken = total - sums->rounded;
    sums->lost += (sums->rounded - (total - taken)) + (terms - taken);
    sums->rounded = total;
}

enum { REST_LANE, MOMENT_LANE };

static struct sum sum_at(struct sum_pair sums, int lane) {
    return (struct sum){sums.rounded[lane], sums.lost[lane]};
}

/* Starts on the ranking's candidates as they are now, with only the top sorted. */
static void lazy_start(struct lazy *lazy) {
    lazy->count = ranking_count(lazy->ranking);
    lazy->at[0] = lazy->ranking->top;
    lazy->ready = 1;
    lazy->known = LAZY_NOTHING;
}

void lazy_sort(struct lazy *lazy, uint32_t count) {
    struct ranking *ranking = lazy->ranking;
    if (count <= lazy->ready || lazy->ready == lazy->count)
        return;
    uint32_t grown = lazy->ready < LAZY_HEAD ? LAZY_HEAD : LAZY_GROWTH * lazy->ready;
    count = count > grown ? count : grown;
    struct span next = {rank_of(lazy->at[lazy->ready - 1]),
                        count < lazy->count ? boundary_at_count(ranking, count) : RANK_LAST};
    uint32_t added = ranking_sort_span(ranking, next);
    for (uint32_t i = 0; i < added; i++)
        lazy->at[lazy->ready + i] = rank_candidate(ranking->keys[i]);
    lazy->ready += added;
}

static rank_t rank_at(const struct lazy *lazy, uint32_t place) {
    return place < lazy->ready ? rank_of(lazy->at[place]) : ranking_nth(lazy->ranking, place + 1);
}

/* Keeps the places from `first` to before `end`, and starts again. */
static void lazy_keep(struct lazy *lazy, uint32_t first, uint32_t end) {
    if (end < lazy->count)
        ranking_keep_to(lazy->ranking, rank_at(lazy, end - 1));
    ranking_drop_before(lazy->ranking, rank_at(lazy, first));
    lazy_start(lazy);
}

/* How many candidates have (logit - top) / temperature >= bound.
 * Rounding keeps the order of the logits, so the least one that passes is found by bisection. */
static uint32_t lazy_count_from(const struct lazy *lazy, double bound) {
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
        sums_add(&sums, (double_pair){weights[i], weights[i] * (logits[i] - top)});
    return sums;
}

/* Ends both sums with the kernel's sums for the span, and returns the span's weight. */
static double lazy_finish(struct lazy *lazy, struct sum_pair sums, struct span span) {
    struct scale scale = ranking_scale(lazy->ranking);
    struct selection selection = ranking_select(lazy->ranking, span);
    struct mass tail = lazy->ranking->kernel->moments(&selection, scale);
    double per_logit = UNSORTED_ERROR_PER_NAT * scale.inverse_temperature;
    double floor = tail.weight > 0 ? LEAST_WEIGHT_ERROR : 0;
    double rest_error = UNSORTED_ERROR * tail.weight - per_logit * tail.moment + floor;
    double moment_error = UNSORTED_ERROR * -tail.moment + per_logit * tail.square + floor;
    if (lazy->known == LAZY_NOTHING &&
        rounds_alike(lazy, sum_at(sums, REST_LANE), tail.weight, rest_error, &lazy->rest))
        lazy->known = LAZY_REST;
    if (lazy->known == LAZY_REST &&
        rounds_alike(lazy, sum_at(sums, MOMENT_LANE), tail.moment, moment_error, &lazy->moment))
        lazy->known = LAZY_MOMENT;
    return tail.weight;
}

/* These two add in any order. They return false where a sum in rank order might round otherwise,
 * or would cost as little. The first makes `wanted` known. The second adds up
 * logit - top - centre, or its square; the terms must all have one sign.
 * Only libm gives the reference's weights, and it is slow. So it gets the leading candidates, until
 * the others weigh so little that the kernel's error does not change how the sums round. The
 * estimate of the total only says when to try that. */
static bool lazy_weigh(struct lazy *lazy, enum lazy_sums wanted) {
    struct ranking *ranking = lazy->ranking;
    if (lazy->known >= wanted || lazy->count <= LAZY_HEAD)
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
        double tail = fmin(total - sums.rounded[REST_LANE], remaining * exp(-depth));
        double head = wanted == LAZY_REST
                          ? sums.rounded[REST_LANE]
                          : fabs(sums.rounded[MOMENT_LANE]) / (depth * ranking->temperature);
        excess = head > 0 ? tail / (tail_shares[tries] * head) : INFINITY;
        if (remaining && excess < 1) {
            total =
                sums.rounded[REST_LANE] + lazy_finish(lazy, sums, (struct span){band.last, end});
            if (lazy->known >= wanted)
                return true;
            tries++;
            excess *= tail_shares[0] / tail_shares[1];
        }
    }
    sums = add_collected(ranking, ranking_collect(ranking, (struct span){band.last, end}), sums);
    lazy_finish(lazy, sums, (struct span){end, end});
    return lazy->known >= wanted;
}

static bool lazy_deviations(const struct lazy *lazy, double centre, bool squared, double *result) {
    struct ranking *ranking = lazy->ranking;
    if (lazy->count <= LAZY_HEAD)
        return false;
    ranking_collect(ranking, ranking_window(ranking));
    const float *logits = ranking->logits;
    double top = ranking->top.logit;
    struct sum_pair sums = {0};
    for (uint32_t i = 0; i < lazy->count; i += 2) {
        double_pair off = {logits[i] - top - centre,
                           i + 1 < lazy->count ? logits[i + 1] - top - centre : 0};
        sums_add(&sums, squared ? off * off : off);
    }
    struct sum sum = {sums.rounded[0], sums.lost[0] + sums.lost[1]};
    return rounds_alike(lazy, sum, sums.rounded[1], 0, result);
}

/* A partial row comes sorted, and stays nearly so. */
enum { SHORT_LIST = 1024 };

struct sorted *sorted_new(uint32_t vocab_size) {
    size_t each = 2 * sizeof(double) + sizeof(struct candidate) + sizeof(uint32_t);
    struct sorted *list = calloc(1, sizeof *list + vocab_size * each);
    if (list) {
        list->scratch = (double *)(list + 1);
        list->at = (struct candidate *)(list->scratch + 2 * (size_t)vocab_size);
        list->places = (uint32_t *)(list->at + vocab_size);
    }
    return list;
}

static int by_rank(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    return left->logit != right->logit ? ORDER(right->logit, left->logit)
                                       : ORDER(left->token, right->token);
}

/* Drops the candidates at -inf, and sorts the rest. */
static void sorted_sort(struct sorted *list) {
    bool inserts = list->count <= SHORT_LIST;
    uint32_t count = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        struct candidate item = list->at[i];
        if (item.logit == -INFINITY)
            continue;
        uint32_t place = count++;
        for (; inserts && place > 0 && by_rank(&item, &list->at[place - 1]) < 0; place--)
            list->at[place] = list->at[place - 1];
        list->at[place] = item;
    }
    list->count = count;
    if (!inserts)
        qsort(list->at, count, sizeof *list->at, by_rank);
}

void sorted_keep(struct sorted *list, uint32_t first, uint32_t end) {
    end = end > first ? end : first + 1;
    end = end < list->count ? end : list->count;
    list->count = end - first;
    if (list->lazy)
        lazy_keep(list->lazy, first, end);
    else
        memmove(list->at, list->at + first, list->count * sizeof *list->at);
}

void sorted_to_ranking(const struct sorted *list, struct ranking *ranking) {
    ranking_load_list(ranking, list->at, list->count);
    ranking_set_temperature(ranking, list->temperature);
}

void sorted_from_ranking(struct sorted *list) {
    lazy_start(list->lazy);
    list->count = list->lazy->count;
    list->temperature = ranking_temperature(list->lazy->ranking);
}

/* The top's weight of 1 is left out, so that a small sum of the others keeps its precision. */
static double rest_weight(const struct sorted *list) {
    if (list->lazy && lazy_weigh(list->lazy, LAZY_REST))
        return list->lazy->rest;
    struct sum sum = {0};
    for (uint32_t i = 1; i < list->count; i++)
        sum_add(&sum, exp(sorted_log_weight(list, i)));
    return sum_value(sum);
}

double sorted_total(const struct sorted *list) {
    return 1 + rest_weight(list);
}

double sorted_log_total(const struct sorted *list) {
    return log1p(rest_weight(list));
}

double sorted_mean(const struct sorted *list) {
    if (list->lazy && lazy_weigh(list->lazy, LAZY_MOMENT))
        return list->lazy->moment / sorted_total(list);
    struct sum sum = {0};
    for (uint32_t i = 0; i < list->count; i++)
        sum_add(&sum, exp(sorted_log_weight(list, i)) * sorted_logit_minus_max(list, i));
    return sum_value(sum) / sorted_total(list);
}

double sorted_entropy(const struct sorted *list) {
    double mean = sorted_mean(list); /* first, since a lazy list then has the total too */
    return sorted_log_total(list) - mean / list->temperature;
}

double sorted_deviations(const struct sorted *list, double centre, bool squared) {
    double result;
    if (list->lazy && lazy_deviations(list->lazy, centre, squared, &result))
        return result;
    struct sum sum = {0};
    for (uint32_t i = 0; i < list->count; i++) {
        double off = sorted_logit_minus_max(list, i) - centre;
        sum_add(&sum, squared ? off * off : off);
    }
    return sum_value(sum);
}

uint32_t sorted_count_from(const struct sorted *list, double bound) {
    if (list->lazy)
        return lazy_count_from(list->lazy, bound);
    uint32_t count = 0;
    while (count < list->count && sorted_log_weight(list, count) >= bound)
        count++;
    return count;
}

uint32_t sorted_count_from_log_p(const struct sorted *list, double bound) {
    return sorted_count_from(list, bound + sorted_log_total(list));
}

static bool sorted_load(const struct pass *pass, bool masked) {
    const struct row *row = pass->row;
    struct sorted *list = pass->list;
    *list = (struct sorted){
        .at = list->at, .places = list->places, .scratch = list->scratch, .temperature = 1};
    if (row->list) {
        partial_load(pass, masked);
        return true;
    }
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        if (!(logit < INFINITY))
            return false;
        if (row_allows(row, token) &&
            (!masked || mask_allows(&pass->sampler->chain->mask, (int32_t)token)))
            list->at[list->count++] = (struct candidate){(int32_t)token, logit};
    }
    sorted_sort(list);
    list->sure = list->count;
    return true;
}

static void sorted_edit(const struct pass *pass, int32_t token, logit_rule *rule, double argument) {
    struct sorted *list = pass->list;
    for (uint32_t i = 0; !list->edited && i < list->count; i++)
        list->places[list->at[i].token] = i;
    list->edited = true;
    uint32_t place = list->places[token];
    if (place >= list->count || list->at[place].token != token)
        partial_edit_unlisted(pass, rule, argument);
    else if (list->at[place].logit > -INFINITY)
        list->at[place].logit = rule(pass, list->at[place].logit, argument, list->temperature);
}

static bool is_bounded(const struct sorted *list) {
    return !list->lost && !partial_is_known(list);
}

static void reference_step(const struct pass *pass, const struct stage_info *stage) {
    struct sorted *list = pass->list;
    bool bounded = is_bounded(list);
    if (bounded)
        partial_step(pass, stage);
    /* Where the bounds are lost, the rule on the listed tokens alone is the best guess. */
    if (!bounded || (list->lost && !list->edited && !pass->sampler->settings.engine)) {
        stage->reference(pass);
        list->sure = list->count;
    }
    if (list->edited) {
        sorted_sort(list);
        partial_edited(pass);
    }
    list->edited = false;
}

bool reference_run(struct pass *pass, struct sample_workspace *workspace, size_t steps,
                   struct error *error) {
    if (!workspace_sorted(workspace, error))
        return false;
    struct sorted *list = pass->list = workspace->sorted;
    pass->edit = sorted_edit;
    if (!sorted_load(pass, steps > 0))
        return row_is_bad(pass->row, error);
    bool engine = pass->sampler->settings.engine;
    for (size_t i = 0; i < steps && list->count > 0 && (!engine || is_bounded(list)); i++)
        reference_step(pass, stage_info(pass->sampler->steps[i]));
    workspace->certainty = partial_certainty(pass);
    return list->count > 0 || row_is_bad(pass->row, error);
}

void reference_draw(const struct pass *pass, bool detail, struct outcome *outcome) {
    const struct sorted *list = pass->list;
    const struct stage_info *learner = pass->sampler->chain->learner;
    double log_total = learner ? sorted_log_total(list) : 0;
    struct sum total = {0};
    double best = -INFINITY, winning_logit = 0;
    uint32_t winner = 0, recorded = list->count;
    for (uint32_t i = 0; i < list->count; i++) {
        int32_t token = list->at[i].token;
        double logit = sorted_log_weight(list, i);
        if (learner && learner->rescore)
            logit = learner->rescore(pass, exp(logit - log_total));
        sum_add(&total, exp(logit));
        double score = logit - log(draw_arrival(pass->draw, token));
        if (score > best || (score == best && token < list->at[winner].token)) {
            best = score;
            winner = i;
            winning_logit = logit;
        }
        recorded = token == pass->row->recorded ? i : recorded;
    }
    bool certain = partial_is_known(list) || (!detail && !list->lost && winner < list->sure &&
                                              partial_beats_unlisted(pass, best));
    outcome->choice = (struct choice){list->at[winner].token, list->count,
                                      exp(winning_logit) / sum_value(total), certain, false};
    if (learner)
        outcome->feedback = learner->feedback(
            sorted_log_weight(list, recorded < list->count ? recorded : winner) - log_total);
}
