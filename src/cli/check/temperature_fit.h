/* Estimates the temperature of recorded tokens, whatever cut the tail before they were drawn.
 *
 * Given that a token lies in a set which the engine surely kept, it follows the softmax over that
 * set alone. So each row counts only its leading tokens that reach no further, by any measure that
 * engines cut by, than tokens recorded in earlier rows did. */
#ifndef CLI_CHECK_TEMPERATURE_FIT_H
#define CLI_CHECK_TEMPERATURE_FIT_H

#include "sampler/ranking.h"

/* The temperatures that it can tell apart. */
#define LEAST_TEMPERATURE 0.05
#define MOST_TEMPERATURE 10.0

enum { NODES = 97, HEAD = 2 * BLOCK };

/* The most mass that came before a token: as a share of the first 1, 2, ... HEAD tokens, for a
 * top-k before top-p, and last as a share of the row. */
struct mass_reach {
    double shares[HEAD + 1];
};

/* Zeroed, it has seen nothing. */
struct temperature_fit {
    uint64_t rows, used_rows, top_rows; /* seen; that counted; whose token was the top */
    double guess; /* of the temperature, or 0; made anew each time that the rows double */

    /* How far the tokens have reached. Engines cut by mass before the temperature or after it. */
    uint32_t rank;
    double below_top;
    struct mass_reach before_temperature, after_temperature;

    /* The log-likelihood and its slope in 1/T, at Chebyshev nodes in ln T. */
    double temperatures[NODES], log_likelihood[NODES], slope[NODES];
};

/* `row` is uncut and at temperature 1, and the token is among its candidates. No more than `kept`
 * of them count. It changes the ranking's temperature. */
void temperature_fit_add(struct temperature_fit *fit, struct ranking *row, int32_t token,
                         uint32_t kept);

/* The likeliest temperature and its 95% interval. An end that the rows leave open is 0 or
 * infinity, and the estimate is NaN if no row counted. */
struct temperature_estimate {
    double value, low, high;
};

struct temperature_estimate temperature_fit_read(const struct temperature_fit *fit);

#endif
