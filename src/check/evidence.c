/* Weighs the evidence, and gives the verdict.
 *
 * The tests ask whether recorded tokens follow the chain's distributions, with e-values (testing by
 * betting).
 *
 * A test gives each token a score from 0 to 1, whose mean under the chain is known exactly. A bet
 * that the score runs high or low pays a factor with mean 1, which is an e-value. Their product
 * over the rows is an e-process: under the chain it is a martingale that starts at 1, and so is a
 * weighted mean of such products. By Ville's inequality, the chance that it ever reaches E is at
 * most 1/E. So 1 over its maximum is a p-value. That holds for any number of rows, for all the
 * tests together, and although each row depends on the tokens before it.
 *
 * On a partial row the tests bet only if the token is one that is surely kept. Given that, their
 * means are exact. TEST_OUTSIDE bets on whether it is. That mean is only bounded, and each bet uses
 * the bound that pays less, so the product is a supermartingale, for which Ville's inequality holds
 * too. A tie at a cut is treated alike. Rounded or noisy logits leave every mean between two
 * bounds, which are used in the same way.
 */
#include "check/private.h"

/* A p-value below the first fails. Below the second it passes, but is worth more rows. */
#define TEST_LEVEL 0.001
#define WEAK_LEVEL 0.02

enum { ROWS_PER_NEAR_TIE = 100 };

/* The tail is this share of the kept mass, at the end of the ranking. */
#define TAIL 0.02

/* The far tail. A token's rarity is a mean over RARE_TAILS tails: the first is ten times FAR_TAIL,
 * and each next one is a tenth as large. The smallest is still far above the error of the sums. */
#define FAR_TAIL 1e-4
#define RARE_TAILS 8

/* With more candidates than this, the last is too unlikely to be worth finding. */
#define MOST_FOR_LAST 1024

/* A truncation that keeps one token too few shows only as a rare event that never happens. So that
 * test has half of the total weight, and puts most of it on the bet that the event never happens.
 */
#define LAST_WEIGHT 0.5
#define NEVER_WEIGHT 0.8

/* TEST_CUT bets that no token comes after some tighter cut. Such a bet pays that cut's likelihood
 * ratio, which no test can beat. Each kind of cut has a ladder of values. A cut that is a little
 * looser than the true one wins nearly as much, so a few rungs are enough. */
enum { CUT_TOP_K, CUT_MIN_P, CUT_TOP_P, CUT_TOP_P_AT_1 };
enum { CUT_HEAD = 128 };

static const uint32_t top_k_rungs[CUT_RUNGS] = {1, 2, 3, 5, 10, 15, 20, 30, 40, 50, 64, 100};

/* The value of min-p, or the share of the kept mass that top-p drops. */
static const double share_rungs[CUT_RUNGS] = {0.5,  0.3,  0.2,  0.14, 0.1,  0.07,
                                              0.05, 0.04, 0.03, 0.02, 0.01, 0.005};

bool shows_tests;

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

/* The leading candidates. Top-p may measure their mass before the temperature or after it. */
struct cut_head {
    struct candidate at[CUT_HEAD];
    uint32_t size;
    struct head_mass {
        double before[CUT_HEAD + 1], total;
    } drawn, at_1;
};

static void weigh_cut_head(const struct cut_head *head, struct ranking *kept, double temperature,
                           struct head_mass *mass) {
    mass->before[0] = 0;
    for (uint32_t i = 0; i < head->size; i++)
        mass->before[i + 1] =
            mass->before[i] + exp(((double)head->at[i].logit - head->at->logit) / temperature);
    mass->total = mass->before[head->size];
    if (head->size < CUT_HEAD)
        return;
    double own = ranking_temperature(kept);
    if (temperature != own)
        ranking_set_temperature(kept, temperature);
    mass->total = ranking_weight_to(kept, RANK_LAST);
    if (temperature != own)
        ranking_set_temperature(kept, own);
}

/* Given that it keeps the place before. A tie may fall either way, so all of it counts as kept. */
static bool cut_keeps(const struct cut_head *head, int cut, uint32_t place) {
    int kind = cut / CUT_RUNGS, rung = cut % CUT_RUNGS;
    if (head->at[place].logit == head->at[place - 1].logit)
        return true;
    if (kind == CUT_TOP_K)
        return place < top_k_rungs[rung];
    if (kind == CUT_MIN_P)
        return head->at_1.before[place + 1] - head->at_1.before[place] >= share_rungs[rung];
    const struct head_mass *mass = kind == CUT_TOP_P ? &head->drawn : &head->at_1;
    return mass->before[place] < (1 - share_rungs[rung]) * mass->total;
}

static bool is_lost(const struct cut_bet *bet) {
    return bet->log_e == -INFINITY;
}

/* A bet sits out a row in which its cut falls after the head. An honest engine soon makes all the
 * bets lose that would cost time. */
struct cut_scores e_process_cuts(const struct e_process *process, struct ranking *kept,
                                 int32_t token, double slack) {
    struct cut_scores scores = {0};
    struct cut_head head;
    head.size = 0;
    double temperature = ranking_temperature(kept);
    for (int cut = 0; cut < CUTS; cut++) {
        if (is_lost(&process->cuts[cut]))
            continue;
        if (head.size == 0) {
            head.size = ranking_head(kept, CUT_HEAD, head.at);
            weigh_cut_head(&head, kept, temperature, &head.drawn);
            weigh_cut_head(&head, kept,
                           temperature /
                               (process->temperature > 0 ? process->temperature : temperature),
                           &head.at_1);
        }
        uint32_t count = 1;
        bool seen = token != head.at->token;
        for (; count < head.size && cut_keeps(&head, cut, count); count++)
            seen &= token != head.at[count].token;
        if (count < head.size) {
            double mean = fmax(1 - head.drawn.before[count] / head.drawn.total, 0);
            scores.means[cut] = shifted_mean(mean, -slack);
            scores.seen[cut] = seen;
        }
    }
    return scores;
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
    scores.cuts = e_process_cuts(process, kept, token, 0);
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
struct scores scores_mixed(const struct scores cases[2], double chance) {
    const struct scores *without_xtc = &cases[0], *with_xtc = &cases[1];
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
    for (int cut = 0; cut < CUTS; cut++) {
        mixed.cuts.means[cut] =
            (1 - chance) * without_xtc->cuts.means[cut] + chance * with_xtc->cuts.means[cut];
        mixed.cuts.seen[cut] =
            (1 - after) * without_xtc->cuts.seen[cut] + after * with_xtc->cuts.seen[cut];
    }
    mixed.slack = fmax(without_xtc->slack, with_xtc->slack);
    mixed.means[TEST_XTC] = chance;
    mixed.seen[TEST_XTC] = after;
    return mixed;
}

static double log_weighted_sum(const double *logs, const double *weights, size_t count) {
    double greatest = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++)
        greatest = weights[i] > 0 ? fmax(greatest, logs[i]) : greatest;
    for (size_t i = 0; i < count && greatest > -INFINITY; i++)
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

static bool runs(const struct e_process *process, enum test test) {
    return test != TEST_XTC || process->tests_xtc;
}

/* It moves furthest if the score is always 0 or 1. */
double shifted_mean(double mean, double nats) {
    return nats == 0 || mean <= 0 || mean >= 1 ? mean : mean / (mean + (1 - mean) * exp(-nats));
}

/* The test's sums are those of the bet that has won most, or else of the one that lasted longest.
 */
static void add_cuts(struct e_process *process, const struct cut_scores *scores, double slack) {
    double log_e[CUTS], weights[CUTS];
    const struct cut_bet *best = process->cuts;
    for (int cut = 0; cut < CUTS; cut++) {
        struct cut_bet *bet = &process->cuts[cut];
        double seen = fmin(scores->seen[cut], 1), mean = scores->means[cut];
        bet->log_e += log1p(-seen) - log1p(-shifted_mean(mean, -slack));
        bet->seen += seen;
        bet->mean += mean;
        if (bet->log_e > best->log_e || (bet->log_e == best->log_e && bet->mean > best->mean))
            best = bet;
        log_e[cut] = bet->log_e;
        weights[cut] = 1.0 / CUTS;
    }
    struct test_state *state = &process->tests[TEST_CUT];
    state->seen = state->mean = (struct sum){0};
    record(state, log_weighted_sum(log_e, weights, CUTS), best->seen, best->mean);
}

static void add_scores(struct e_process *process, const struct scores *scores) {
    double slack = scores->slack;
    for (enum test test = 0; test < TEST_OUTSIDE; test++) {
        struct test_state *state = &process->tests[test];
        double seen = scores->seen[test], mean = scores->means[test];
        if (runs(process, test))
            record(state,
                   test == TEST_FAR_TAIL
                       ? update_rarity_bet(state, scores->rarity * exp(-slack), process->rows)
                       : update_bets(state, seen, shifted_mean(mean, -slack),
                                     shifted_mean(mean, slack),
                                     test == TEST_LAST ? NEVER_WEIGHT : 0),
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
    if (outside && outside->has_cuts)
        add_cuts(process, &outside->cuts, 0);
    else if (scored)
        add_cuts(process, &scores->cuts, scores->slack);
    if (outside && (outside->least > 0 || outside->most < 1))
        add_outside(process, outside);
    if (!scored && !outside)
        return;
    double log_e[TEST_COUNT], weights[TEST_COUNT], others = -1;
    for (enum test test = 0; test < TEST_COUNT; test++)
        others += runs(process, test);
    for (enum test test = 0; test < TEST_COUNT; test++) {
        log_e[test] = process->tests[test].mixed_log_e;
        weights[test] =
            test == TEST_LAST ? LAST_WEIGHT : runs(process, test) * (1 - LAST_WEIGHT) / others;
    }
    process->max_log_e = fmax(process->max_log_e, log_weighted_sum(log_e, weights, TEST_COUNT));
}

static bool is_significant(double log_e) {
    return log_e > -log(TEST_LEVEL);
}

bool e_process_rejects(const struct e_process *process) {
    return is_significant(process->max_log_e);
}

/* A row that only rounded logits excuse may well differ, so it stands in the way of a pass. So do
 * more near ties than a GPU's rounding would cause. */
enum verdict verdict_of(const struct evidence *evidence) {
    if (evidence->impossible || evidence->mismatches || evidence->outbid ||
        e_process_rejects(&evidence->process))
        return VERDICT_FAILED;
    bool in_doubt = evidence->unjudged[UNJUDGED_ROUNDED_LOGITS] ||
                    evidence->near_ties * ROWS_PER_NEAR_TIE > evidence->judged;
    return evidence->judged && !in_doubt ? VERDICT_OK : VERDICT_CANNOT_TELL;
}

/* The report on the tests. */

/* A larger e-value is printed as p <1e-99. */
#define MOST_LOG_E (99 * M_LN10)

#define FAR_TOO_UNLIKELY                                                                           \
    "some tokens are far too unlikely: a wrong id, or a much higher temperature"

/* With the likely cause of a high or a low score, which is NULL if another test tells it. */
static const struct {
    const char *key, *name;
    bool is_mean;
    const char *high, *low;
} tests[TEST_COUNT] = {
    [TEST_TOP] = {"top", "top token", false,
                  "the top token comes too often: a lower temperature, or a tighter cut",
                  "the top token comes too seldom: a higher temperature, or XTC"},
    [TEST_RANK] = {"rank", "mean place by rank", true,
                   "unlikely tokens come too often, as at a higher temperature",
                   "likely tokens come too often: a lower temperature, or a tighter cut"},
    [TEST_TAIL] = {"tail", "last 2% of the mass", false,
                   "the tail comes too often, as at a higher temperature",
                   "the tail comes too seldom: a tighter cut, or a temperature below 1 before it"},
    [TEST_FAR_TAIL] = {"far_tail", "last 0.01% of it", false, FAR_TOO_UNLIKELY, FAR_TOO_UNLIKELY},
    [TEST_LAST] = {"last", "last kept token", false,
                   "the last kept token comes too often: it gets the mass that a cut took",
                   "the last kept token comes too seldom: the cut falls early"},
    [TEST_REPEAT] =
        {"recent", "a recent token", false,
         "recent tokens come too often: an ignored penalty, or a generator that repeats",
         "recent tokens come too seldom: a penalty that was not claimed"},
    [TEST_ID] = {"id", "mean place by id", true,
                 "high ids come too often: a walk by id that runs late",
                 "low ids come too often: a walk by id that stops early"},
    [TEST_SAME_BY_RANK] = {"same_by_rank", "random number reused, by rank", false,
                           "rows share a random number: the generator is seeded again for each",
                           NULL},
    [TEST_SAME_BY_ID] = {"same_by_id", "random number reused, by id", false,
                         "rows share a random number: the generator is seeded again for each",
                         NULL},
    [TEST_XTC] = {"xtc", "XTC strikes", false, "XTC strikes too often", "XTC strikes too seldom"},
    [TEST_OUTSIDE] = {"outside", "outside the sure ones", false,
                      "unlikely tokens come too often: a higher temperature, or a looser cut",
                      "unlikely tokens come too seldom: a lower temperature, or a tighter cut"},
    [TEST_CUT] = {"cut", "past a tighter cut", false, NULL,
                  "the less likely tokens never come: a tighter cut (top-k, top-p or min-p)"},
};

static struct phrase p_phrase(double max_log_e) {
    return max_log_e < MOST_LOG_E ? phrase_of("%.2g", exp(-max_log_e)) : phrase_of("<1e-99");
}

void tests_print(struct page *page, const struct e_process *process) {
    if (!shows_tests)
        return;
    struct aligned_table table;
    aligned_begin(&table, page, "lrrrb", "test|seen|expected|p|");
    for (enum test test = 0; test < TEST_COUNT; test++) {
        if (!runs(process, test) || !(test == TEST_OUTSIDE ? process->outside_rows : process->rows))
            continue;
        const struct test_state *state = &process->tests[test];
        double unit = tests[test].is_mean ? (double)process->rows : 1;
        int decimals = tests[test].is_mean ? 3 : 1;
        table.tone = is_significant(state->max_log_e) ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%s", tests[test].name);
        aligned_add(&table, "%.*f", decimals, sum_value(state->seen) / unit);
        double most = test == TEST_OUTSIDE ? sum_value(process->outside_most) : 0;
        if (most > sum_value(state->mean) + 0.1)
            aligned_add(&table, "%.1f to %.1f", sum_value(state->mean), most);
        else
            aligned_add(&table, "%.*f", decimals, sum_value(state->mean) / unit);
        aligned_add(&table, "%s", p_phrase(state->max_log_e).text);
        aligned_bar(&table, state->max_log_e / -log(TEST_LEVEL));
    }
    aligned_end(&table);
}

static const char *likely_cause(const struct e_process *process) {
    const struct test_state *states = process->tests;
    if (process->rows > 0 && sum_value(states[TEST_OUTSIDE].seen) == 0 &&
        sum_value(states[TEST_TOP].seen) == (double)process->rows)
        return "every token is the top one: the engine is greedy";
    const char *cause = NULL;
    double worst = -1;
    for (enum test test = 0; test < TEST_COUNT; test++) {
        bool high = sum_value(states[test].seen) > sum_value(states[test].mean);
        const char *meaning = high ? tests[test].high : tests[test].low;
        if (meaning && runs(process, test) && states[test].max_log_e > worst) {
            worst = states[test].max_log_e;
            cause = meaning;
        }
    }
    return cause;
}

void tests_print_verdict(struct page *page, const struct e_process *process, bool some_impossible,
                         const char *of) {
    bool failed = e_process_rejects(process);
    if (process->rows + process->outside_rows == 0)
        return;
    page_mark(page, failed);
    bool weak = process->max_log_e > -log(WEAK_LEVEL);
    printf("The %s %s %s: p %s%s.\n", some_impossible ? "other tokens" : "tokens",
           failed ? "do not fit"
           : weak ? "barely fit"
                  : "fit",
           of, process->max_log_e < MOST_LOG_E ? "= " : "", p_phrase(process->max_log_e).text);
    /* How often the last kept token must be expected, for the test to fail if it never comes. */
    double to_see_never = -log(TEST_LEVEL * LAST_WEIGHT * NEVER_WEIGHT);
    double last = sum_value(process->tests[TEST_LAST].mean);
    if (failed)
        printf("      Above all, %s.\n", likely_cause(process));
    else if (weak)
        puts("      More rows would settle it.");
    else if (shows_tests && sum_value(process->tests[TEST_LAST].seen) == 0 && last > 0.05 &&
             last < to_see_never)
        puts("      These rows are too few to show a cut that falls one token early.");
}

/* A p-value may be too small for a double. */
static void print_p(struct json_writer *json, double max_log_e) {
    json_measure(json, "p", exp(-max_log_e));
    json_measure(json, "log10_p", -max_log_e / M_LN10);
}

void tests_print_json(struct json_writer *json, const struct e_process *process) {
    json_uint(json, "tested", process->rows);
    print_p(json, process->max_log_e);
    json_object(json, "tests");
    for (enum test test = 0; test < TEST_COUNT; test++) {
        if (!runs(process, test))
            continue;
        const struct test_state *state = &process->tests[test];
        json_object(json, tests[test].key);
        json_measure(json, "seen", sum_value(state->seen));
        json_measure(json, "expected", sum_value(state->mean));
        if (test == TEST_OUTSIDE)
            json_measure(json, "expected_most", sum_value(process->outside_most));
        print_p(json, state->max_log_e);
        json_end(json);
    }
    json_end(json);
}

/* The report on the rows that gave no evidence. */

static const struct {
    const char *key, *text;
} reasons[UNJUDGED_COUNT] = {
    [UNJUDGED_LOG_PROBS] = {"log_probs",
                            "the repeat penalty needs raw logits, not log-probabilities"},
    [UNJUDGED_NO_LIST] = {"no_list", "no token is listed"},
    [UNJUDGED_SHORT_LIST] = {"short_list",
                             "too few tokens are listed to show what the chain keeps"},
    [UNJUDGED_LOST_STATE] = {"lost_state",
                             "an earlier row left the chain's history or state unknown"},
    [UNJUDGED_BAD_LIST] = {"bad_list", "the lists are not the model's own"},
    [UNJUDGED_NEAR_CUT] = {"near_cut", "the token is so near a cut that a GPU may keep it"},
    [UNJUDGED_UNFIT] = {"unfit", NULL}, /* the command says what the input lacks */
    [UNJUDGED_NO_HISTORY] = {"lost_state",
                             "the chain needs the earlier tokens; give them with --recorded"},
    [UNJUDGED_ROUNDED_LOGITS] = {"rounded_logits",
                                 "rounding of the saved raw logits could explain the difference"},
    [UNJUDGED_TOO_CLOSE] = {"too_close", "the chain's own result is too close to call"},
};

uint64_t unjudged_count(const struct evidence *evidence) {
    uint64_t count = 0;
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++)
        count += evidence->unjudged[reason];
    return count;
}

void unjudged_print(const struct evidence *evidence) {
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++) {
        if (evidence->unjudged[reason] == 0 || !reasons[reason].text)
            continue;
        printf("      %s could not be judged: %s.\n",
               counted(evidence->unjudged[reason], "row").text, reasons[reason].text);
        if (reason == UNJUDGED_SHORT_LIST && evidence->length_needed < UINT32_MAX)
            printf("      Lists of %u tokens would be enough.\n", evidence->length_needed);
    }
}

void unjudged_print_json(struct json_writer *json, const struct evidence *evidence) {
    json_object(json, "unjudged_by");
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++)
        if (evidence->unjudged[reason])
            json_uint(json, reasons[reason].key, evidence->unjudged[reason]);
    json_end(json);
    if (evidence->length_needed && evidence->length_needed < UINT32_MAX)
        json_uint(json, "enough", evidence->length_needed);
}
