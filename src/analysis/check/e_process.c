#include "analysis/check/e_process.h"

#include "sampler/inspect.h"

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
