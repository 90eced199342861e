/* Tests of whether recorded tokens follow the distributions that a chain gives their rows.
 *
 * A test gives each token a score from 0 to 1, whose mean under the chain is known exactly. Bets
 * are placed on the scores running high or low, at fair odds, so under the chain each bet's wealth
 * is a martingale that starts at 1, and so is any weighted mean of them. By Ville's inequality it
 * ever reaches W with a chance of at most 1/W. That is the p-value: it needs no large sample and no
 * added randomness, allows for all the tests at once, and holds though each row depends on the
 * tokens before it. */
#ifndef CLI_CHECK_E_PROCESS_H
#define CLI_CHECK_E_PROCESS_H

#include "base/sum.h"
#include "sampler/ranking.h"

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
    TEST_COUNT
};

enum { BETS = 14, RECENT_TOKENS = 64 };

/* The random numbers, from 0 to 1, for which a walk over the candidates ends at a token. */
struct cdf_range {
    double start, length;
};

/* What a row says to each test. If `p` is 0, the token cannot be drawn and only `means` is set. */
struct scores {
    double p;
    double means[TEST_COUNT], seen[TEST_COUNT];
    double rarity; /* has mean 1, and grows tenfold for each power of ten further into the tail */
    struct cdf_range by_rank, by_id;
    bool one_candidate; /* there is one candidate */
};

struct test_state {
    struct sum seen, mean;
    double log_e[BETS + 1]; /* the last is the bet that the score is always 0 */
    double max_log_e;
};

/* Zeroed, it has seen nothing. */
struct e_process {
    uint64_t rows; /* that had a choice */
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

/* The scores of a row in which XTC strikes with this chance, the coin being unseen. */
struct scores scores_mixed(const struct scores *without_xtc, const struct scores *with_xtc,
                           double chance);

/* For a token that can be drawn. `tests` leaves out the last, TEST_XTC, if that stage is off. */
void e_process_add(struct e_process *process, const struct scores *scores, int32_t token,
                   size_t tests);

/* How often the last kept token must be expected, for its never coming to give p below `level`. */
double e_process_to_see_never(double level);

#endif
