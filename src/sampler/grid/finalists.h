/* The few tokens that can win one seed's race, for any cut and any temperature up to a bound.
 *
 * Cooling only helps the token that ranks first. So a token that can win at all beats every token
 * ranked before it at the hottest temperature: it is the winner there, or the winner among those
 * before that winner, and so on up to the top. There are about 1 + ln(total weight) of them. */
#ifndef SAMPLER_GRID_FINALISTS_H
#define SAMPLER_GRID_FINALISTS_H

#include "sampler/draw.h"
#include "sampler/ranking_state.h"

enum { MOST_FINALISTS = 64 };

struct finalists {
    struct ranking field; /* at the hottest temperature, and cut before the finalists found */
    struct draw draw;
    size_t count;
    struct finalist {
        rank_t rank;
        double depth, log_arrival;
    } at[MOST_FINALISTS];
};

/* Finds none yet: each is raced for when it is first needed. */
void finalists_start(struct finalists *finalists, const struct ranking *ranking, rank_t last,
                     double hottest, struct draw draw);

/* The winner of the candidates up to `last`, or NO_TOKEN if the reference must say. */
int32_t finalists_winner(struct finalists *finalists, rank_t last, double temperature);

#endif
