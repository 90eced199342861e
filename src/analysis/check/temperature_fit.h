/* Estimates the temperature of recorded tokens by conditional maximum likelihood, so that an
 * unknown cut of the tail does not bias it.
 *
 * Given that a token is in a set which the engine surely kept, it follows the softmax over that
 * set. For each row, the set is the leading tokens that are no further down than a token recorded
 * in an earlier row: by rank, by logit and by mass, which are the measures that engines cut by. */
#ifndef ANALYSIS_CHECK_TEMPERATURE_FIT_H
#define ANALYSIS_CHECK_TEMPERATURE_FIT_H

#include "sampler/ranking.h"

/* The range of the estimate. */
#define LEAST_TEMPERATURE 0.05
#define MOST_TEMPERATURE 10.0

enum { NODES = 97, HEAD = 2 * BLOCK };

/* The greatest mass that was before any recorded token. It is a share of the first 1, 2, ... HEAD
 * tokens, in case a top-k comes before top-p. The last one is a share of the whole row. */
struct mass_reach {
    double shares[HEAD + 1];
};

/* Zeroed, it has seen nothing. */
struct temperature_fit {
    uint64_t rows, used_rows, top_rows; /* all; in the likelihood; with the top token recorded */
    double guess; /* of the temperature, or 0; renewed each time that the rows double */

    /* How far down the recorded tokens were. Engines cut by mass before or after temperature. */
    uint32_t rank;
    double below_top;
    struct mass_reach before_temperature, after_temperature;

    /* The log-likelihood and its slope in 1/T, at Chebyshev nodes in ln T. */
    double temperatures[NODES], log_likelihood[NODES], slope[NODES];
};

/* The candidates of a partial row that rank after those of the ranking. Zeroed, there are none. */
struct hidden_tail {
    double count;       /* at most */
    double least, most; /* their weight at temperature 1, where the top weighs 1 */
    double below_top;   /* each is at least this far down */
};

/* `row` is uncut and at temperature 1, and the token is among its candidates or in the tail. No
 * more than `kept` of them count. It changes the ranking's temperature. */
void temperature_fit_add(struct temperature_fit *fit, struct ranking *row, struct hidden_tail tail,
                         int32_t token, uint32_t kept);

/* The likeliest temperature and its 95% interval. An end that the rows leave open is 0 or
 * infinity, and the estimate is NaN if no row counted. */
struct temperature_estimate {
    double value, low, high;
    bool greedy; /* every token was the top of its row */
};

struct temperature_estimate temperature_fit_read(const struct temperature_fit *fit);

#endif
