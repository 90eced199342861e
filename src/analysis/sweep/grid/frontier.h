/* The frontier: the few tokens that can win one seed's draw, for any cut and any temperature up to
 * a bound.
 *
 * A lower temperature only helps the token that ranks first. So a token that can win at all beats
 * every token ranked before it at the highest temperature: it is the winner there, or the winner
 * among those before that winner, and so on up to the top. There are about 1 + ln(total weight) of
 * them. */
#ifndef ANALYSIS_SWEEP_GRID_FRONTIER_H
#define ANALYSIS_SWEEP_GRID_FRONTIER_H

#include "sampler/draw.h"
#include "sampler/ranking_state.h"

/* A longer frontier is left to the reference. */
enum { MAX_FRONTIER = 64 };

/* A frontier serves a dynamic temperature only if its relative error is at most this. */
#define FRONTIER_TEMPERATURE_ERROR 1e-10

struct frontier {
    struct ranking field; /* at the highest temperature, cut before the last token found */
    struct draw draw;
    size_t count;
    struct contender {
        rank_t rank;
        double logit_minus_max, log_arrival;
    } at[MAX_FRONTIER];
};

/* Starts an empty frontier. frontier_winner finds its tokens as it needs them. */
void frontier_start(struct frontier *frontier, const struct ranking *ranking, rank_t last,
                    double hottest, struct draw draw);

/* The winner of the candidates up to `last`, or NO_TOKEN if the reference must say. */
int32_t frontier_winner(struct frontier *frontier, rank_t last, double temperature);

#endif
