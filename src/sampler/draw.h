/* The draw: the Gumbel-max trick. Each token has an exponential arrival time that depends on seed,
 * row and token alone, and the greatest (logit - top) / temperature - ln(arrival) wins: an exact
 * draw from the softmax. Every constant here is promised to scripts: see THE DRAW in sample(1). */
#ifndef SAMPLER_DRAW_H
#define SAMPLER_DRAW_H

#include "base/hash.h"
#include "kernel/kernel.h"

#include <math.h>

/* No arrival is earlier than 2^-59, so none adds more than this to a score. */
#define MAX_NOISE 41

/* No noise is below -4, so a token more than MAX_NOISE + 4 nats below the top cannot win. */
#define MAX_WINNER_DEPTH 50

/* The greatest logit that adaptive-p gives. */
#define ADAPTIVE_PEAK 5

struct ranking;

struct draw {
    uint64_t key, blocks, tokens;
};

/* Uniform, and strictly between 0 and 1. */
static inline double draw_unit(uint64_t hash) {
    return ((double)(int64_t)(hash >> 12) + 0.5) * 0x1p-52;
}

static inline struct draw draw_for(uint64_t seed, uint64_t row) {
    uint64_t key = draw_split(draw_mix(seed), row);
    return (struct draw){key, draw_split(key, 0), draw_split(key, 1)};
}

static inline double draw_coin(struct draw draw) {
    return draw_unit(draw_split(draw.key, 2));
}

/* A block's hash gives the first arrival among its tokens, and says whose it is. */
static inline double draw_arrival(struct draw draw, int32_t token) {
    uint64_t hash = draw_split(draw.blocks, (uint64_t)token / BLOCK);
    double first = -log(draw_unit(hash)) / BLOCK;
    if (hash % BLOCK == (uint64_t)token % BLOCK)
        return first;
    return first - log(draw_unit(draw_split(draw.tokens, (uint64_t)token)));
}

/* What adaptive-p makes the logit of a token whose probability is `p`. */
static inline double adaptive_logit(double p, double target) {
    const double width = 0.3, sharpness = 10;
    double distance = fabs(p - target) / width;
    return ADAPTIVE_PEAK - sharpness * distance * distance / (1 + distance);
}

/* At least the noise, -ln(arrival), of every token of the first `blocks` blocks. */
double draw_max_noise(struct draw draw, uint32_t blocks);

/* The winner among a ranking's candidates. */
struct candidate gumbel_argmax(struct ranking *ranking, struct draw draw);

/* The same when adaptive-p scores them by how near their p is to `target`. */
struct candidate gumbel_argmax_adaptive(struct ranking *ranking, struct draw draw, double target);

#endif
