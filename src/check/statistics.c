/* The tests of a distribution, and the estimates of --infer. */
#include "check/check.h"

#include <math.h>

/* The tail is this share of the kept mass, at the end of the ranking. */
#define TAIL 0.02

/* The far tail. A token's rarity is a mean over RARE_TAILS tails: the first is ten times FAR_TAIL,
 * and each next one is a tenth as large. The smallest is still far above the error of the sums. */
#define FAR_TAIL 1e-4
#define RARE_TAILS 8

/* With more candidates than this, the last is too unlikely to be worth finding. */
#define MOST_FOR_LAST 1024

/* A cut that keeps one token too few shows only as a rare event that never happens. So that test
 * has half of the total weight, and puts most of it on the bet that the event never happens. */
#define LAST_WEIGHT 0.5
#define NEVER_WEIGHT 0.8

static double p_of(struct ranking *kept, int32_t token) {
    return ranking_logit(kept, token) > -INFINITY ? exp(ranking_log_p(kept, token)) : 0;
}

/* The share of one range that lies inside another. */
static double overlap(struct cdf_range own, struct cdf_range other) {
    double from = fmax(other.start - own.start, 0);
    double to = fmin(other.start + other.length - own.start, own.length);
    return to > from ? (to - from) / own.length : 0;
}

/* The last token's range ends at 1, however the sums before it were rounded. */
static double in_tail(struct cdf_range own, double tail) {
    double after = 1 - own.start - own.length;
    return overlap((struct cdf_range){after < 4 * KERNEL_ERROR ? 0 : after, own.length},
                   (struct cdf_range){0, tail});
}

int32_t e_process_last_token(struct ranking *ranking) {
    return ranking_holds_more(ranking, MOST_FOR_LAST) ? NO_TOKEN : ranking_bottom(ranking).token;
}

static void score_events(const struct e_process *process, struct ranking *kept, int32_t last,
                         int32_t token, struct scores *scores) {
    int32_t top = ranking_top(kept).token;
    scores->one_candidate = ranking_weight_to(kept, RANK_LAST) == 1 && !ranking_holds_more(kept, 1);
    scores->means[TEST_TOP] = p_of(kept, top);
    scores->seen[TEST_TOP] = token == top;
    if (last != top) {
        scores->means[TEST_LAST] = p_of(kept, last);
        scores->seen[TEST_LAST] = token == last;
    }
    for (size_t i = 0; i < process->recent_count; i++) {
        scores->means[TEST_REPEAT] += p_of(kept, process->recent[i]);
        scores->seen[TEST_REPEAT] += token == process->recent[i];
    }
}

/* A uniform number from the drawn token's range is uniform from 0 to 1 (the randomized probability
 * integral transform). Each score below is the mean of a function over the token's range, so its
 * expected value is the mean of that function from 0 to 1. */
struct scores e_process_scores(const struct e_process *process, struct ranking *kept, int32_t last,
                               int32_t token) {
    struct scores scores = {.means = {[TEST_RANK] = 0.5,
                                      [TEST_TAIL] = TAIL,
                                      [TEST_FAR_TAIL] = FAR_TAIL,
                                      [TEST_ID] = 0.5,
                                      [TEST_SAME_BY_RANK] = process->by_rank.length,
                                      [TEST_SAME_BY_ID] = process->by_id.length}};
    score_events(process, kept, last, token, &scores);
    if (ranking_logit(kept, token) == -INFINITY)
        return scores;
    double total = ranking_weight_to(kept, RANK_LAST);
    double p = scores.p = fmax(p_of(kept, token), KERNEL_LEAST_WEIGHT);
    scores.by_rank =
        (struct cdf_range){ranking_weight_to(kept, ranking_rank(kept, token) - 1) / total, p};
    scores.by_id = (struct cdf_range){ranking_weight_below(kept, token) / total, p};
    scores.seen[TEST_RANK] = scores.by_rank.start + p / 2;
    scores.seen[TEST_TAIL] = in_tail(scores.by_rank, TAIL);
    scores.seen[TEST_FAR_TAIL] = in_tail(scores.by_rank, FAR_TAIL);
    for (int i = 0; i < RARE_TAILS; i++) {
        double tail = FAR_TAIL * pow(10, 1 - i);
        scores.rarity += in_tail(scores.by_rank, tail) / tail / RARE_TAILS;
    }
    scores.seen[TEST_ID] = scores.by_id.start + p / 2;
    scores.seen[TEST_SAME_BY_RANK] = overlap(scores.by_rank, process->by_rank);
    scores.seen[TEST_SAME_BY_ID] = overlap(scores.by_id, process->by_id);
    return scores;
}

/* Scores are mixed by the posterior chance that XTC applied, and their means by the prior chance.
 * So each bet is still an e-value. */
struct scores scores_mixed(const struct scores *without_xtc, const struct scores *with_xtc,
                           double chance) {
    double p = (1 - chance) * without_xtc->p + chance * with_xtc->p;
    double after = p > 0 ? chance * with_xtc->p / p : 0;
    struct scores mixed = after > 0.5 ? *with_xtc : *without_xtc;
    mixed.p = p;
    mixed.rarity = (1 - after) * without_xtc->rarity + after * with_xtc->rarity;
    mixed.one_candidate = without_xtc->one_candidate || (chance == 1 && with_xtc->one_candidate);
    for (enum test test = 0; test < TEST_XTC; test++) {
        mixed.means[test] =
            (1 - chance) * without_xtc->means[test] + chance * with_xtc->means[test];
        mixed.seen[test] = (1 - after) * without_xtc->seen[test] + after * with_xtc->seen[test];
    }
    mixed.means[TEST_XTC] = chance;
    mixed.seen[TEST_XTC] = after;
    return mixed;
}

static double log_weighted_sum(const double *logs, const double *weights, size_t count) {
    double greatest = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++)
        greatest = weights[i] > 0 ? fmax(greatest, logs[i]) : greatest;
    for (size_t i = 0; i < count; i++)
        total += weights[i] > 0 ? weights[i] * exp(logs[i] - greatest) : 0;
    return greatest + log(total);
}

/* A bet that a score's odds are r times the chain's has the e-value
 * (1 + (r-1) score) / (1 + (r-1) mean). There are bets for |ln r| from 1/16 to 4. Returns the
 * logarithm of their weighted mean. The mean is from `least` to `most`. */
static double update_bets(struct test_state *state, double seen, double least, double most,
                          double never_weight) {
    double weights[BETS + 1];
    for (int i = 0; i < BETS; i++) {
        double excess = expm1(ldexp(i % 2 ? -1 : 1, i / 2 - 4));
        state->log_e[i] += log((1 + excess * seen) / (1 + excess * (excess > 0 ? most : least)));
        weights[i] = (1 - never_weight) / BETS;
    }
    if (never_weight > 0)
        state->log_e[BETS] += log1p(-fmin(seen, 1)) - log1p(-least);
    weights[BETS] = never_weight;
    return log_weighted_sum(state->log_e, weights, BETS + 1);
}

/* One very unlikely token, as from a wrong index, must be enough to fail. So this is a single bet
 * on the rarity. Its stake shrinks, so that n honest rows divide its e-value by only n^(1/4). */
static double update_rarity_bet(struct test_state *state, double rarity, uint64_t earlier_rows) {
    return state->log_e[0] += log1p((rarity - 1) / 4 / (double)(earlier_rows + 1));
}

static void add_recent(struct e_process *process, int32_t token) {
    size_t place = 0;
    while (place < process->recent_count && process->recent[place] != token)
        place++;
    if (place == RECENT_TOKENS)
        place--;
    else if (place == process->recent_count)
        process->recent_count++;
    memmove(process->recent + 1, process->recent, place * sizeof *process->recent);
    process->recent[0] = token;
}

static void record(struct test_state *state, double log_e, double seen, double mean) {
    state->mixed_log_e = log_e;
    state->max_log_e = fmax(state->max_log_e, log_e);
    sum_add(&state->seen, seen);
    sum_add(&state->mean, mean);
}

static void add_scores(struct e_process *process, const struct scores *scores) {
    for (enum test test = 0; test < TEST_OUTSIDE; test++) {
        struct test_state *state = &process->tests[test];
        double seen = scores->seen[test], mean = scores->means[test];
        if (process->runs[test])
            record(state,
                   test == TEST_FAR_TAIL
                       ? update_rarity_bet(state, scores->rarity, process->rows)
                       : update_bets(state, seen, mean, mean, test == TEST_LAST ? NEVER_WEIGHT : 0),
                   seen, mean);
    }
    process->by_rank = scores->by_rank;
    process->by_id = scores->by_id;
    process->rows++;
}

static void add_outside(struct e_process *process, const struct outside *outside) {
    struct test_state *state = &process->tests[TEST_OUTSIDE];
    record(state, update_bets(state, outside->seen, outside->least, outside->most, 0),
           outside->seen, outside->least);
    sum_add(&process->outside_most, outside->most);
    process->outside_rows++;
}

void e_process_add(struct e_process *process, const struct scores *scores,
                   const struct outside *outside, int32_t token) {
    add_recent(process, token);
    bool scored = scores && !scores->one_candidate;
    if (scored)
        add_scores(process, scores);
    if (outside && process->runs[TEST_OUTSIDE])
        add_outside(process, outside);
    else if (!scored)
        return;
    double log_e[TEST_COUNT], weights[TEST_COUNT], others = -1;
    for (enum test test = 0; test < TEST_COUNT; test++)
        others += process->runs[test];
    for (enum test test = 0; test < TEST_COUNT; test++) {
        log_e[test] = process->tests[test].mixed_log_e;
        weights[test] =
            test == TEST_LAST ? LAST_WEIGHT : process->runs[test] * (1 - LAST_WEIGHT) / others;
    }
    process->max_log_e = fmax(process->max_log_e, log_weighted_sum(log_e, weights, TEST_COUNT));
}

double e_process_to_see_never(void) {
    return -log(TEST_LEVEL * LAST_WEIGHT * NEVER_WEIGHT);
}

bool is_significant(double log_e) {
    return log_e > -log(TEST_LEVEL);
}

enum { FIRST_GUESS = 32, BISECTIONS = 60 };

/* Half the 95th percentile of chi-square with one degree of freedom. */
#define INTERVAL_DROP 1.920729410347062

#define MOST_TEMPERATURE 10.0

/* The range of the estimate. */
#define LEAST_TEMPERATURE 0.05

/* The likelihood is smooth in x, which runs from -1 to 1 as ln T runs over its range. So its values
 * at a fixed number of Chebyshev nodes describe it to full precision, for any number of rows. */
static double temperature_at(double x) {
    return LEAST_TEMPERATURE * pow(MOST_TEMPERATURE / LEAST_TEMPERATURE, (x + 1) / 2);
}

static double node(int index) {
    return cos(M_PI * index / (NODES - 1));
}

/* Barycentric interpolation. */
static double interpolate(const double *values, double x) {
    double above = 0, below = 0;
    for (int i = 0; i < NODES; i++) {
        if (x == node(i))
            return values[i];
        double weight = (i % 2 ? -1 : 1) * (i == 0 || i == NODES - 1 ? 0.5 : 1) / (x - node(i));
        above += weight * values[i];
        below += weight;
    }
    return above / below;
}

/* Finds where the values cross `level`, by bisection between an x below it and an x above it. */
static double crossing(const double *values, double level, double below, double above) {
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (below + above) / 2;
        *(interpolate(values, middle) < level ? &below : &above) = middle;
    }
    return below;
}

struct temperature_estimate temperature_fit_read(const struct temperature_fit *fit) {
    bool greedy = fit->rows > 0 && fit->top_rows == fit->rows;
    if (fit->used_rows == 0)
        return (struct temperature_estimate){NAN, 0, INFINITY, greedy};
    const double *curve = fit->log_likelihood;
    double best = crossing(fit->slope, 0, -1, 1);
    double level = interpolate(curve, best) - INTERVAL_DROP;
    return (struct temperature_estimate){
        temperature_at(best),
        interpolate(curve, -1) < level ? temperature_at(crossing(curve, level, -1, best)) : 0,
        interpolate(curve, 1) < level ? temperature_at(crossing(curve, level, 1, best)) : INFINITY,
        greedy};
}

/* Masses measured at the old guess do not hold for the new one, so they are reset. */
static void guess_again(struct temperature_fit *fit) {
    double estimate = temperature_fit_read(fit).value;
    fit->guess = isnan(estimate) ? 0 : estimate;
    fit->after_temperature = (struct mass_reach){0};
}

/* The candidates of a partial row that rank after those of the ranking. Zeroed, there are none. */
struct hidden_tail {
    double count;       /* at most */
    double least, most; /* their weight at temperature 1, where the top weighs 1 */
    double below_top;   /* each is at least this far down */
};

/* A row's leading tokens. The engine surely kept the first `count`. */
struct fit_head {
    const struct kernel *kernel;
    uint32_t size, count;
    struct hidden_tail tail;
    _Alignas(64) float logits[HEAD];
    _Alignas(64) double weights[HEAD];
};

static void weigh_head(struct fit_head *head, uint32_t count, double temperature) {
    struct scale scale = {head->logits[0], 1 / temperature};
    head->kernel->weights(head->logits, count, scale, head->weights);
}

/* Below temperature 1 the tail weighs most if its tokens are as few as can be, and above it if they
 * are as many. */
static double tail_most(struct hidden_tail tail, double temperature) {
    if (tail.most == 0)
        return 0;
    return temperature <= 1 ? tail.most * exp(tail.below_top * (1 - 1 / temperature))
                            : tail.count * pow(tail.most / tail.count, 1 / temperature);
}

/* Shortens the head to the mass that earlier tokens reached, at the ranking's temperature. Then
 * extends the reach to the token of this rank. A hidden tail counts so that both come out small. */
static void trim_by_mass(struct fit_head *head, struct mass_reach *reach, struct ranking *row,
                         rank_t rank) {
    double own = ranking_weight_to(row, rank - 1), whole = 0, most = INFINITY;
    double temperature = ranking_temperature(row), hidden = tail_most(head->tail, temperature);
    double each = exp(-head->tail.below_top / temperature);
    weigh_head(head, head->size, temperature);
    for (uint32_t i = 0; i <= HEAD; i++) {
        whole = i < head->size ? whole + head->weights[i] : ranking_weight_to(row, RANK_LAST);
        double less = i == HEAD && temperature == 1 ? head->tail.least : 0;
        double more = i == HEAD ? hidden : fmin(hidden, fmax(i + 1.0 - head->size, 0) * each);
        most = fmin(most, reach->shares[i] * (whole + less));
        reach->shares[i] = fmax(reach->shares[i], own / (whole + more));
    }
    uint32_t count = 1;
    for (double before = 1; count < head->count && before <= most; count++)
        before += head->weights[count];
    head->count = count;
}

static void add_likelihood(struct temperature_fit *fit, struct fit_head *head,
                           double logit_minus_max) {
    for (int i = 0; i < NODES; i++) {
        if (fit->used_rows == 0)
            fit->temperatures[i] = temperature_at(node(i));
        double temperature = fit->temperatures[i], weight = 0, moment = 0;
        weigh_head(head, head->count, temperature);
        for (uint32_t j = 0; j < head->count; j++) {
            weight += head->weights[j];
            moment += head->weights[j] * ((double)head->logits[j] - head->logits[0]);
        }
        fit->log_likelihood[i] += logit_minus_max / temperature - log(weight);
        fit->slope[i] += logit_minus_max - moment / weight;
    }
    fit->used_rows++;
}

/* `row` is uncut and at temperature 1, and the token is among its candidates or in the tail. No
 * more than `kept` of them count. It changes the ranking's temperature. */
static void temperature_fit_add(struct temperature_fit *fit, struct ranking *row,
                                struct hidden_tail tail, int32_t token, uint32_t kept) {
    uint64_t seen = fit->rows++;
    if (seen >= FIRST_GUESS && (seen & (seen - 1)) == 0)
        guess_again(fit);
    struct candidate leaders[HEAD];
    struct fit_head head = {
        .kernel = ranking_kernel(row), .size = ranking_head(row, HEAD, leaders), .tail = tail};
    double top = leaders->logit;
    for (uint32_t i = 0; i < head.size; i++) {
        head.logits[i] = leaders[i].logit;
        head.count += i < kept && i < fit->rank && top - head.logits[i] <= fit->below_top;
    }
    bool hidden = ranking_logit(row, token) == -INFINITY;
    rank_t rank = hidden ? RANK_LAST : ranking_rank(row, token);
    trim_by_mass(&head, &fit->before_temperature, row, rank);
    if (fit->guess > 0) {
        ranking_set_temperature(row, fit->guess);
        trim_by_mass(&head, &fit->after_temperature, row, rank);
    }
    uint32_t place = ranking_count_to(row, rank) + hidden;
    double below_top = hidden ? tail.below_top : top - rank_logit(rank);
    fit->rank = place > fit->rank ? place : fit->rank;
    fit->below_top = fmax(fit->below_top, below_top);
    fit->top_rows += below_top == 0 && !hidden;
    if (place <= head.count && head.logits[head.count - 1] < top)
        add_likelihood(fit, &head, -below_top);
}

static size_t place_in_order(const struct settings *settings, enum stage stage) {
    size_t place = 0;
    while (place < settings->order_count && settings->order[place] != stage)
        place++;
    return place;
}

/* How many steps would run before a stage, whether it is on or off. A stage that --samplers does
 * not list comes last. */
static size_t steps_before(const struct sample_sampler *sampler, const struct settings *settings,
                           enum stage stage) {
    size_t place = place_in_order(settings, stage), steps = 0;
    while (steps < sampler->step_count && (stage_is(sampler->steps[steps], TRAIT_MASKS) ||
                                           place_in_order(settings, sampler->steps[steps]) < place))
        steps++;
    return steps;
}

void inference_init(struct inference *inference, const struct inspector *inspector) {
    const struct sample_sampler *sampler = inspector->sampler;
    const struct settings *settings = inspector->settings;
    static const enum stage fitted[FITTED_STAGES] = {STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P};
    *inference = (struct inference){.other_cuts = settings->value[PARAM_EPS] > 0 ||
                                                  settings->value[PARAM_MIN_KEEP] > 1};
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i] =
            (struct fit){.stage = fitted[i],
                         .steps_before = steps_before(sampler, settings, fitted[i]),
                         .limit.param = PARAM_COUNT};
    for (size_t step = 0; step < sampler->step_count; step++) {
        enum stage stage = sampler->steps[step];
        if (stage_is(stage, TRAIT_ADJUSTS) && step == inference->adjusting_steps)
            inference->adjusting_steps++;
        else if (stage_is(stage, TRAIT_ADJUSTS))
            inference->no_fit_reason = "penalties after other stages";
        else if (stage_is(stage, TRAIT_CUTS_TAIL))
            inference->other_cuts = true;
        else if (!stage_is(stage, TRAIT_INFERRED))
            inference->no_fit_reason = stage_name(stage);
        else if (stage_is_dynamic(settings, stage))
            inference->no_fit_reason = "a dynamic temperature";
    }
}

bool is_place_known(const struct inspector *inspector, struct ranking *input, int32_t token) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    return listed_membership(input, certainty, token) == IS_KEPT &&
           (inspector_knows_kept(inspector) ||
            ranking_logit(input, token) >= certainty->unlisted_logit);
}

/* Whether the recorded token may be among the unlisted ones that are kept. */
static bool may_be_hidden(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    return certainty->level == KEPT_SET_BOUNDED && certainty->unlisted_logit > -INFINITY &&
           is_recorded_unlisted(inspector->row);
}

static bool is_unknown(const struct inspector *inspector) {
    return inspector->workspace->certainty.level == KEPT_SET_UNKNOWN;
}

static void add_to_fit(struct fit *fit, const struct inspector *inspector, struct ranking *input) {
    int32_t token = inspector->row->recorded;
    if (is_unknown(inspector) || may_be_hidden(inspector)) {
        fit->unknown++;
        return;
    }
    if (ranking_logit(input, token) == -INFINITY)
        return;
    if (stage_spares(inspector->settings, fit->stage, input, token))
        token = ranking_top(input).token;
    struct limit limit = inspector_full_limit(inspector, input,
                                              ranking_limit(input, stage_param(fit->stage), token));
    if (isnan(limit.value) || !is_place_known(inspector, input, token)) {
        fit->unknown++;
        return;
    }
    bool looser = limit.keeping == KEPT_UP_TO ? limit.value < fit->limit.value
                                              : limit.value > fit->limit.value;
    if (looser || fit->limit.param == PARAM_COUNT) {
        fit->limit = limit;
        fit->row = inspector->row->number;
    }
}

/* Listed tokens that a penalty has moved down among the unlisted ones join the tail. */
static struct hidden_tail split_off_tail(const struct inspector *inspector, struct ranking *uncut) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    if (certainty->level == KEPT_SET_KNOWN || certainty->unlisted_logit == -INFINITY)
        return (struct hidden_tail){0};
    double all = ranking_weight_to(uncut, RANK_LAST);
    ranking_keep_to(uncut, rank_through(certainty->unlisted_logit));
    double moved = fmax(all - ranking_weight_to(uncut, RANK_LAST), 0);
    return (struct hidden_tail){inspector->row->size_unknown ? MAX_VOCAB_SIZE
                                                             : inspector->row->size,
                                certainty->unlisted_least + moved, certainty->unlisted_most + moved,
                                (double)ranking_top(uncut).logit - certainty->unlisted_logit};
}

bool inference_add(struct inference *inference, const struct inspector *inspector,
                   struct error *error) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    int32_t token = inspector->row->recorded;
    uint32_t kept = UINT32_MAX;
    struct ranking *ranking = NULL;
    if (inference->other_cuts) {
        if (!(ranking = inspector_kept(inspector, inspector->sampler->step_count, error)) &&
            !is_unknown(inspector))
            return false;
        rank_t sure = certainty->level == KEPT_SET_KNOWN ? RANK_LAST : certainty->sure;
        kept = is_unknown(inspector) ? 0 : ranking_count_to(ranking, sure);
    }
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        struct fit *fit = &inference->fits[i];
        if ((i == 0 || fit->steps_before != fit[-1].steps_before) &&
            !(ranking = inspector_kept(inspector, fit->steps_before, error)) &&
            !is_unknown(inspector))
            return false;
        add_to_fit(fit, inspector, ranking);
    }
    if (inference->no_fit_reason)
        return true;
    if (inference->fits[FITTED_STAGES - 1].steps_before != inference->adjusting_steps)
        ranking = inspector_kept(inspector, inference->adjusting_steps, error);
    if (is_unknown(inspector))
        inference->temperature.rows++;
    else if (!ranking)
        return false;
    else if (ranking_logit(ranking, token) > -INFINITY || may_be_hidden(inspector))
        temperature_fit_add(&inference->temperature, ranking, split_off_tail(inspector, ranking),
                            token, kept);
    return true;
}

void inference_skip(struct inference *inference) {
    inference->temperature.rows++;
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i].unknown++;
}
