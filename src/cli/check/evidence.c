#include "cli/check/evidence.h"

#include "sampler/inspect.h"

#include <math.h>

/* The tail is this share of the kept mass, at the end of the ranking. */
#define TAIL 0.02

/* The far tail, and how many tails, from ten times that and each a tenth of the last, make up a
 * token's rarity. The least is still far above the error of the sums. */
#define FAR_TAIL 1e-4
#define RARE_TAILS 8

/* With more candidates than this, the last is too unlikely to be worth finding. */
#define MOST_FOR_LAST 1024

/* A cut that falls a token short shows only as an event that never comes, and few are expected.
 * So that test has half of all the stakes, and puts most of its own on "never". */
#define LAST_STAKE 0.5
#define NEVER_STAKE 0.8

static double p_of(struct ranking *kept, int32_t token) {
    return ranking_logit(kept, token) > -INFINITY ? exp(ranking_log_p(kept, token)) : 0;
}

/* The share of one stretch that lies in another. */
static double overlap(struct stretch own, struct stretch other) {
    double from = fmax(other.start - own.start, 0);
    double to = fmin(other.start + other.length - own.start, own.length);
    return to > from ? (to - from) / own.length : 0;
}

/* The last token's stretch ends at 1, however the sums before it have rounded. */
static double in_tail(struct stretch own, double tail) {
    double after = 1 - own.start - own.length;
    return overlap((struct stretch){after < 4 * KERNEL_ERROR ? 0 : after, own.length},
                   (struct stretch){0, tail});
}

int32_t evidence_last_token(struct ranking *ranking) {
    return ranking_holds_more(ranking, MOST_FOR_LAST) ? NO_TOKEN : ranking_bottom(ranking).token;
}

static void score_events(const struct evidence *evidence, struct ranking *kept, int32_t last,
                         int32_t token, struct scores *scores) {
    int32_t top = ranking_top(kept).token;
    scores->forced = !ranking_holds_more(kept, 1);
    scores->means[TEST_TOP] = p_of(kept, top);
    scores->seen[TEST_TOP] = token == top;
    if (last != top) {
        scores->means[TEST_LAST] = p_of(kept, last);
        scores->seen[TEST_LAST] = token == last;
    }
    for (size_t i = 0; i < evidence->recent_count; i++) {
        scores->means[TEST_REPEAT] += p_of(kept, evidence->recent[i]);
        scores->seen[TEST_REPEAT] += token == evidence->recent[i];
    }
}

/* A number drawn evenly from the token's stretch is uniform from 0 to 1. Each of these scores is
 * the mean of a function over the stretch, so its own mean is that function's over 0 to 1. */
struct scores evidence_scores(const struct evidence *evidence, struct ranking *kept, int32_t last,
                              int32_t token) {
    struct scores scores = {.means = {[TEST_DEPTH] = 0.5,
                                      [TEST_TAIL] = TAIL,
                                      [TEST_FAR_TAIL] = FAR_TAIL,
                                      [TEST_ID] = 0.5,
                                      [TEST_SAME_BY_RANK] = evidence->by_rank.length,
                                      [TEST_SAME_BY_ID] = evidence->by_id.length}};
    score_events(evidence, kept, last, token, &scores);
    if (ranking_logit(kept, token) == -INFINITY)
        return scores;
    double total = ranking_weight_to(kept, RANK_LAST);
    double p = scores.p = fmax(p_of(kept, token), KERNEL_LEAST_WEIGHT);
    scores.by_rank =
        (struct stretch){ranking_weight_to(kept, ranking_rank(kept, token) - 1) / total, p};
    scores.by_id = (struct stretch){ranking_weight_below(kept, token) / total, p};
    scores.seen[TEST_DEPTH] = scores.by_rank.start + p / 2;
    scores.seen[TEST_TAIL] = in_tail(scores.by_rank, TAIL);
    scores.seen[TEST_FAR_TAIL] = in_tail(scores.by_rank, FAR_TAIL);
    for (int i = 0; i < RARE_TAILS; i++) {
        double tail = FAR_TAIL * pow(10, 1 - i);
        scores.rarity += in_tail(scores.by_rank, tail) / tail / RARE_TAILS;
    }
    scores.seen[TEST_ID] = scores.by_id.start + p / 2;
    scores.seen[TEST_SAME_BY_RANK] = overlap(scores.by_rank, evidence->by_rank);
    scores.seen[TEST_SAME_BY_ID] = overlap(scores.by_id, evidence->by_id);
    return scores;
}

/* A score is weighed by how likely each side of the coin is after the token, and its mean by how
 * likely before, which keeps every bet fair. */
struct scores scores_mixed(const struct scores *spared, const struct scores *struck,
                           double chance) {
    double p = (1 - chance) * spared->p + chance * struck->p;
    double after = p > 0 ? chance * struck->p / p : 0;
    struct scores mixed = after > 0.5 ? *struck : *spared;
    mixed.p = p;
    mixed.rarity = (1 - after) * spared->rarity + after * struck->rarity;
    mixed.forced = spared->forced || (chance == 1 && struck->forced);
    for (enum test test = 0; test < TEST_XTC; test++) {
        mixed.means[test] = (1 - chance) * spared->means[test] + chance * struck->means[test];
        mixed.seen[test] = (1 - after) * spared->seen[test] + after * struck->seen[test];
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

/* A bet that a score's odds are r times the chain's pays (1 + (r-1) score) / (1 + (r-1) mean), for
 * ln r from 1/16 to 4 either way. Returns the logarithm of the test's wealth. */
static double settle(struct account *account, double seen, double mean, double never_stake) {
    double stakes[ODDS + 1];
    for (int i = 0; i < ODDS; i++) {
        double excess = expm1(ldexp(i % 2 ? -1 : 1, i / 2 - 4));
        account->log_wealth[i] += log((1 + excess * seen) / (1 + excess * mean));
        stakes[i] = (1 - never_stake) / ODDS;
    }
    if (never_stake > 0)
        account->log_wealth[ODDS] += log1p(-fmin(seen, 1)) - log1p(-mean);
    stakes[ODDS] = never_stake;
    return log_weighted_sum(account->log_wealth, stakes, ODDS + 1);
}

/* One wild token, as from a wrong index, must be enough. So this is a single bet at long odds, of
 * a share of its wealth that falls so that n honest rows cost only the fourth root of n. */
static double settle_rarity(struct account *account, double rarity, uint64_t earlier_rows) {
    return account->log_wealth[0] += log1p((rarity - 1) / 4 / (double)(earlier_rows + 1));
}

static void remember(struct evidence *evidence, int32_t token) {
    size_t place = 0;
    while (place < evidence->recent_count && evidence->recent[place] != token)
        place++;
    if (place == RECENT_TOKENS)
        place--;
    else if (place == evidence->recent_count)
        evidence->recent_count++;
    memmove(evidence->recent + 1, evidence->recent, place * sizeof *evidence->recent);
    evidence->recent[0] = token;
}

void evidence_add(struct evidence *evidence, const struct scores *scores, int32_t token,
                  size_t tests) {
    remember(evidence, token);
    if (scores->forced)
        return;
    double log_wealth[TEST_COUNT], stakes[TEST_COUNT];
    for (enum test test = 0; test < tests; test++) {
        bool last = test == TEST_LAST;
        struct account *account = &evidence->accounts[test];
        double seen = scores->seen[test], mean = scores->means[test];
        log_wealth[test] = test == TEST_FAR_TAIL
                               ? settle_rarity(account, scores->rarity, evidence->rows)
                               : settle(account, seen, mean, last ? NEVER_STAKE : 0);
        account->log_peak = fmax(account->log_peak, log_wealth[test]);
        sum_add(&account->seen, seen);
        sum_add(&account->mean, mean);
        stakes[test] = last ? LAST_STAKE : (1 - LAST_STAKE) / (double)(tests - 1);
    }
    evidence->log_peak = fmax(evidence->log_peak, log_weighted_sum(log_wealth, stakes, tests));
    evidence->by_rank = scores->by_rank;
    evidence->by_id = scores->by_id;
    evidence->rows++;
}

double evidence_to_see_never(double level) {
    return -log(level * LAST_STAKE * NEVER_STAKE);
}
