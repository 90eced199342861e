/* Tests whether recorded tokens follow the chain's distributions, with e-values (testing by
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
 * too. */
#ifndef ANALYSIS_CHECK_E_PROCESS_H
#define ANALYSIS_CHECK_E_PROCESS_H

#include "base/sum.h"
#include "sampler/ranking.h"

/* A p-value below this fails. */
#define TEST_LEVEL 0.001

enum test {
    TEST_TOP,
    TEST_RANK,
    TEST_TAIL,
    TEST_FAR_TAIL,
    TEST_LAST,
    TEST_REPEAT,
    TEST_ID,
    TEST_SAME_BY_RANK,
    TEST_SAME_BY_ID,
    TEST_XTC,
    TEST_OUTSIDE,
    TEST_COUNT
};

enum { BETS = 14, RECENT_TOKENS = 64 };

/* A token's part of the cumulative distribution: the uniform random numbers that select it. */
struct cdf_range {
    double start, length;
};

/* One row's score in each test. If `p` is 0, the token cannot be drawn and only `means` is set. */
struct scores {
    double p;
    double means[TEST_COUNT], seen[TEST_COUNT];
    double rarity; /* has mean 1, and grows tenfold for each power of ten further into the tail */
    struct cdf_range by_rank, by_id;
    bool one_candidate;
};

struct test_state {
    struct sum seen, mean;
    double log_e[BETS + 1];        /* of each bet; the last is that the score is always 0 */
    double mixed_log_e, max_log_e; /* of their weighted mean: now, and at its greatest */
};

/* With `runs` set and all else zeroed, it has seen nothing. */
struct e_process {
    bool runs[TEST_COUNT];
    uint64_t outside_rows;   /* in TEST_OUTSIDE */
    struct sum outside_most; /* its `mean` sums the lower bounds, and this the upper ones */
    uint64_t rows;           /* with more than one candidate */
    struct test_state tests[TEST_COUNT];
    double max_log_e;
    struct cdf_range by_rank, by_id; /* of the row before */
    int32_t recent[RECENT_TOKENS];   /* distinct, the latest first */
    size_t recent_count;
};

/* The token that ranks last, or NO_TOKEN if there are too many for it to matter. */
int32_t e_process_last_token(struct ranking *ranking);

/* `last` is the token that TEST_LAST looks for, if it is still kept. */
struct scores e_process_scores(const struct e_process *process, struct ranking *kept, int32_t last,
                               int32_t token);

/* The scores of a row to which XTC applies with this chance, when it is not known whether it did.
 */
struct scores scores_mixed(const struct scores *without_xtc, const struct scores *with_xtc,
                           double chance);

/* Whether a token is outside the sure ones, and bounds on the chance of that. */
struct outside {
    bool seen;
    double least, most;
};

/* For a token that may be drawn. `scores` is NULL if it is outside, and `outside` is NULL if the
 * row has no useful bounds. */
void e_process_add(struct e_process *process, const struct scores *scores,
                   const struct outside *outside, int32_t token);

/* How often the last kept token must be expected, for the test to fail if it never comes. */
double e_process_to_see_never(void);

/* Whether an e-value with this logarithm gives a p-value below TEST_LEVEL. */
bool is_significant(double log_e);

#endif
