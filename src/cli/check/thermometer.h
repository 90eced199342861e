/* Estimates the temperature of recorded tokens, whatever cut the tail before they were drawn.
 *
 * Given that a token lies in a set which the engine surely kept, it follows the softmax over that
 * set alone. So each row counts only its leading tokens that reach no further, by any measure that
 * engines cut by, than tokens recorded in earlier rows did. */
#ifndef CLI_CHECK_THERMOMETER_H
#define CLI_CHECK_THERMOMETER_H

#include "sampler/ranking.h"

/* The temperatures that it can tell apart. */
#define LEAST_TEMPERATURE 0.05
#define MOST_TEMPERATURE 10.0

enum { NODES = 97 };

/* A token's rank, its depth, and the mass before it: at temperature 1 and at the estimate so far,
 * each as a share of the row and of the greatest rank seen. */
enum { REACH_RANK, REACH_DEPTH, REACH_MASS, REACH_COUNT = REACH_MASS + 4 };

/* Zeroed, it has seen nothing. */
struct thermometer {
    uint64_t rows, used_rows, top_rows; /* seen; that counted; whose token was the top */
    double reach[REACH_COUNT];
    double guess;   /* of the temperature, and */
    uint32_t top_k; /* of top-k (0: none), both made anew each time that the rows double */

    /* The log-likelihood and its slope in 1/T, at Chebyshev nodes in ln T. */
    double temperatures[NODES], log_likelihood[NODES], slope[NODES];
};

/* `row` is uncut and at temperature 1, and the token is among its candidates. No more than `kept`
 * of them count. It changes the ranking's temperature. */
void thermometer_add(struct thermometer *thermometer, struct ranking *row, int32_t token,
                     uint32_t kept);

/* The likeliest temperature and its 95% interval. An end that the rows leave open is 0 or
 * infinity, and the estimate is NaN if no row counted. */
struct reading {
    double estimate, low, high;
};

struct reading thermometer_read(const struct thermometer *thermometer);

#endif
