/* The Gumbel-max draw by branch and bound: a block's greatest logit and its first arrival bound the
 * scores of all its 64 tokens, so few blocks need to be opened. */
#include "lib/rules.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Bounds are loosened by this, which covers their rounding and the error of a score. */
#define BOUND_MARGIN 0x1p-6

/* The slope of adaptive-p's score in p is below 34. This is twice that, rounded up. */
#define ADAPTIVE_SLOPE 70

/* Under adaptive-p, blocks in which every p is below this share one bound. */
#define TAIL_P 1e-3

struct adaptive_scores {
    double target, log_weight;
    double tail_logit, tail_score;
};

struct gumbel_search {
    struct ranking *ranking;
    struct draw draw;
    struct scale scale;
    struct candidate leader;
    double best, second;
};

/* At most -ln(unit(hash)), since -ln u >= 1 - u; and close to it for the early arrivals. */
ALWAYS_INLINE double least_wait(uint64_t hash) {
    return draw_unit(~hash);
}

/* At least -ln(time). A double's bits, read as an integer, are a lower bound on its log2. */
ALWAYS_INLINE double noise_bound(double time) {
    int64_t bits;
    memcpy(&bits, &time, sizeof bits);
    return (double)((INT64_C(1023) << 52) - bits) * (M_LN2 * 0x1p-52) + BOUND_MARGIN;
}

/* At least the score, before noise, of any logit up to this one. */
ALWAYS_INLINE double score_ceiling(const struct gumbel_search *search,
                                   const struct adaptive_scores *adaptive, float logit) {
    if (adaptive)
        return logit < adaptive->tail_logit ? adaptive->tail_score : ADAPTIVE_PEAK;
    return (logit - search->scale.top) * search->scale.inverse_temperature;
}

ALWAYS_INLINE void enter_candidate(struct gumbel_search *search,
                                   const struct adaptive_scores *adaptive,
                                   struct candidate candidate) {
    double score = (candidate.logit - search->scale.top) / search->ranking->temperature;
    if (adaptive)
        score = adaptive_logit(exp(score - adaptive->log_weight), adaptive->target);
    score -= log(draw_arrival(search->draw, candidate.token));
    if (score > search->best || (score == search->best && candidate.token < search->leader.token)) {
        search->second = search->best;
        search->best = score;
        search->leader = candidate;
    } else if (score > search->second) {
        search->second = score;
    }
}

/* No token after this rank can beat the best score with a noise of `noise` or less. */
ALWAYS_INLINE rank_t within_reach(const struct gumbel_search *search,
                                  const struct adaptive_scores *adaptive, double noise) {
    const struct ranking *ranking = search->ranking;
    if (adaptive)
        return ranking->last;
    double least = search->scale.top + (search->best - noise) * ranking->temperature;
    /* Lowered by more than the rounding to a float can raise it. */
    least -= fabs(least) * 0x1p-22 + FLT_MIN;
    rank_t rank =
        least > -FLT_MAX ? rank_through((float)(least < FLT_MAX ? least : FLT_MAX)) : RANK_LAST;
    return rank < ranking->last ? rank : ranking->last;
}

ALWAYS_INLINE void run_block(struct gumbel_search *search, const struct adaptive_scores *adaptive,
                             uint32_t block, uint64_t hash) {
    const struct ranking *ranking = search->ranking;
    double first = least_wait(hash) / BLOCK;
    struct span span = {0, within_reach(search, adaptive, noise_bound(first))};
    for (uint64_t bits = ranking->kernel->members(&ranking->blocks, block, span); bits;
         bits &= bits - 1) {
        uint32_t lane = (uint32_t)__builtin_ctzll(bits);
        int32_t token = (int32_t)(block * BLOCK + lane);
        double time = first;
        if (lane != hash % BLOCK)
            time += least_wait(draw_split(search->draw.tokens, (uint64_t)token));
        float logit = ranking_stored(ranking, (uint32_t)token);
        if (score_ceiling(search, adaptive, logit) + noise_bound(time) >= search->best &&
            token != ranking->top.token)
            enter_candidate(search, adaptive, (struct candidate){token, logit});
    }
}

ALWAYS_INLINE void try_block(struct gumbel_search *search, const struct adaptive_scores *adaptive,
                             uint32_t block) {
    uint64_t hash = draw_split(search->draw.blocks, block);
    double noise = noise_bound(least_wait(hash) / BLOCK);
    if (score_ceiling(search, adaptive, search->ranking->blocks.maxima[block]) + noise >=
        search->best)
        run_block(search, adaptive, block, hash);
}

/* Where many blocks may hold the winner, the kernel bounds the scores of all at once. The block
 * with the highest bound goes first, so that few others reach its score. */
static void try_all_blocks(struct gumbel_search *search) {
    struct ranking *ranking = search->ranking;
    const struct kernel *kernel = ranking->kernel;
    float *bounds = ranking->score_bounds, *peaks = ranking->score_peaks;
    kernel->score_bounds(ranking->blocks.maxima, ranking->group_count, search->scale,
                         search->draw.blocks, bounds);
    kernel->scan(bounds, DTYPE_F32, ranking->group_count, peaks);
    uint32_t first = ranking_first_greatest(peaks, ranking->group_count);
    uint32_t lead = first * BLOCK;
    while (bounds[lead] < peaks[first])
        lead++;
    try_block(search, NULL, lead);
    bounds[lead] = -INFINITY;
    for (uint32_t group = 0; group < ranking->group_count; group++) {
        float low = (float)(search->best - BOUND_MARGIN);
        uint32_t count =
            peaks[group] < low ? 0 : kernel->find(bounds, &group, 1, low, INFINITY, ranking->list);
        for (uint32_t i = 0; i < count; i++)
            try_block(search, NULL, ranking->list[i]);
    }
}

/* `error` bounds how far a score may be from the reference's. */
ALWAYS_INLINE struct candidate search_winner(struct ranking *ranking, struct draw draw,
                                             const struct adaptive_scores *adaptive, double error) {
    if (ranking->last == rank_of(ranking->top))
        return ranking->top;
    struct gumbel_search search = {ranking,      draw,      ranking_scale(ranking),
                                   ranking->top, -INFINITY, -INFINITY};
    enter_candidate(&search, adaptive, ranking->top);
    struct selection field = {.count = ranking->block_count};
    if (adaptive || ranking->last != RANK_LAST)
        field =
            ranking_select(ranking, (struct span){0, within_reach(&search, adaptive, MAX_NOISE)});
    if (!adaptive && field.count > ranking->block_count / 4)
        try_all_blocks(&search);
    else
        for (uint32_t i = 0; i < field.count; i++)
            try_block(&search, adaptive, ranking->list[i]);
    ranking->needs_reference |= search.best - search.second < 2 * error || 4 * error > BOUND_MARGIN;
    return search.leader;
}

double draw_max_noise(struct draw draw, uint32_t blocks) {
    uint64_t greatest = 0;
    for (uint32_t block = 0; block < blocks; block++) {
        uint64_t hash = draw_split(draw.blocks, block);
        greatest = hash > greatest ? hash : greatest;
    }
    return noise_bound(least_wait(greatest) / BLOCK);
}

struct candidate gumbel_argmax(struct ranking *ranking, struct draw draw) {
    return search_winner(ranking, draw, NULL, MAX_WINNER_DEPTH * ranking->temperature_error);
}

struct candidate gumbel_argmax_adaptive(struct ranking *ranking, struct draw draw, double target) {
    struct adaptive_scores adaptive = {
        .target = target,
        .log_weight = ranking_log_weight(ranking),
        .tail_score = adaptive_logit(fmin(TAIL_P, target), target),
    };
    double offset = (log(TAIL_P) + adaptive.log_weight) * ranking->temperature;
    adaptive.tail_logit = offset > 0 ? INFINITY : rank_logit(ranking_at_offset(ranking, offset));
    return search_winner(ranking, draw, &adaptive,
                         ADAPTIVE_SLOPE * (ranking->slack + ranking_total_error(ranking)));
}
