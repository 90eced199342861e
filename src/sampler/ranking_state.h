/* The inside of a ranking, for the files of the fast path. */
#ifndef SAMPLER_RANKING_STATE_H
#define SAMPLER_RANKING_STATE_H

#include "sampler/ranking.h"

#include <math.h>

/* sample-internals(7) derives the bounds of the fast path. */

/* The relative error of a ratio of two sums: KERNEL_ERROR twice, and the reference's own. */
#define SUM_ERROR (2.5 * KERNEL_ERROR)

/* The same for a sum that leaves out the top. Its weights may all be 555 nats below the top, and
 * each nat costs 4.6e-16. */
#define DEEP_ERROR (4 * SUM_ERROR)

/* More than an entropy or a mean logit gains from weights raised to KERNEL_LEAST_WEIGHT. */
#define LEAST_WEIGHT_ERROR 1e-190

struct bounds {
    double least, most;
};

struct ranking {
    const struct kernel *kernel;
    struct blocks blocks;
    uint32_t size;
    uint32_t block_count;
    uint32_t group_count; /* blocks of block maxima */

    struct candidate top;
    rank_t last; /* no later token is a candidate; earlier ones that are not have been masked */
    double temperature;
    struct mass rest; /* of the candidates after the top */
    enum { REST_UNKNOWN, REST_WEIGHT, REST_MASS } known;

    /* The fast path gives the reference's answer or none: a comparison that falls within the
     * error of its operands sets `needs_reference`, and the row then goes to the reference. */
    bool needs_reference;
    double slack;                 /* SUM_ERROR, and more after a dynamic temperature */
    double temperature_error;     /* the relative error of a dynamic temperature */
    bool needs_exact_temperature; /* a rule allows no such error, so better sums cannot help */

    double least_log_p; /* a token less likely than this might have been cut; see mirostat.c */

    /* Where only the token is wanted, a first try may set `approximate` after loading: long sums
     * are then estimated in float, and the fallback comes more often. */
    bool approximate;
    double estimate_error; /* what that adds to the relative error of `rest` */

    /* While it holds a list: the blocks that were given candidates. All others are masked whole. */
    bool holds_list;
    uint32_t *used;
    uint32_t used_count;

    /* Blocks patched since their maxima were taken, and whether each is among them. */
    uint32_t *dirty;
    uint32_t dirty_count;
    bool *is_dirty;

    /* For taking the block maxima as a row of their own: its maxima, padded as they are; its
     * flags, all 0; and a scratch list of its blocks. */
    float *peaks;
    uint8_t *no_flags;
    uint32_t *groups;

    /* Scratch: two arrays by block, one by group, and the rest as long as the padded row. */
    uint32_t *list;
    float *score_bounds, *score_peaks;
    int32_t *tokens;
    float *logits;
    uint64_t *keys;
    uint64_t *shares;
    double *weights;
};

static inline struct span ranking_window(const struct ranking *ranking) {
    return (struct span){0, ranking->last};
}

/* Floats differ by at least 1e-45, so at this temperature only ties with the top have weight.
 * Lower ones, which may be too small to invert, are weighed as if they were this. */
#define MIN_TEMPERATURE 1e-60

static inline struct scale ranking_scale(const struct ranking *ranking) {
    double temperature = ranking->temperature;
    return (struct scale){ranking->top.logit,
                          1 / (temperature > MIN_TEMPERATURE ? temperature : MIN_TEMPERATURE)};
}

/* A token's logit, be it a candidate or not. */
static inline float ranking_stored(const struct ranking *ranking, uint32_t token) {
    const struct blocks *blocks = &ranking->blocks;
    return blocks->flags[token / BLOCK] & BLOCK_COPIED
               ? blocks->copy[token]
               : dtype_load(blocks->row, blocks->dtype, token);
}

/* ranking_logit, for a token that is within the row. */
static inline float ranking_candidate_logit(const struct ranking *ranking, uint32_t token) {
    const struct blocks *blocks = &ranking->blocks;
    if (blocks->flags[token / BLOCK] & BLOCK_MASKED &&
        !(blocks->live[token / BLOCK] >> token % BLOCK & 1))
        return -INFINITY;
    float logit = ranking_stored(ranking, token);
    return rank_of((struct candidate){(int32_t)token, logit}) <= ranking->last ? logit : -INFINITY;
}

/* For a rule that has no bound for the error of a dynamic temperature. */
static inline void ranking_require_exact_temperature(struct ranking *ranking) {
    if (ranking->temperature_error > 0)
        ranking->needs_reference = ranking->needs_exact_temperature = true;
}

/* The index of the first greatest of `count` values, at least one. */
uint32_t ranking_first_greatest(const float *values, uint32_t count);

/* The blocks that may hold candidates of the span, in `list`. */
struct selection ranking_select(struct ranking *ranking, struct span span);

/* Those of them whose maxima are below `high`. The span may reach past the ranking's last. */
struct selection ranking_select_below(struct ranking *ranking, struct span span, float high);

/* Puts the span's candidates in `tokens` and `logits`, and returns how many. */
uint32_t ranking_collect(struct ranking *ranking, struct span span);

/* The rank through the least float with logit - top >= offset, candidate or not. */
rank_t ranking_at_offset(const struct ranking *ranking, double offset);

/* The rank of the `count`-th candidate, or RANK_LAST if that would keep them all. */
rank_t ranking_cut_at_count(struct ranking *ranking, uint32_t count);

/* The rank of the last candidate at or before `rank`, or 0. */
rank_t ranking_last_to(struct ranking *ranking, rank_t rank);

/* Puts the ranks of the first `count` candidates in `keys`, in order, and returns how many. */
uint32_t ranking_sort_head(struct ranking *ranking, uint32_t count);
uint32_t ranking_sort_to(struct ranking *ranking, rank_t rank); /* those up to a rank */
uint32_t ranking_sort_span(struct ranking *ranking, struct span span);

/* A rank that at least `count` blocks, and not many more, have a candidate at or before. */
rank_t ranking_reach_of_blocks(struct ranking *ranking, uint32_t count);

/* Whether weights at this temperature may be estimated. */
bool ranking_may_estimate(const struct ranking *ranking, double temperature);

/* An estimate raises each weight to exp(-ESTIMATE_RANGE) < 1e-26, which adds at most this. */
#define ESTIMATE_FLOOR (1e-26 * MAX_VOCAB_SIZE)

/* Estimates the total weight, unless it is known, even if the ranking is not approximate. The
 * caller must then call ranking_forget_estimate, which returns whether it discarded an estimate. */
void ranking_estimate_total(struct ranking *ranking);
bool ranking_forget_estimate(struct ranking *ranking);

/* What estimating added to the relative error of the total weight, once that was asked for. */
static inline double ranking_total_error(const struct ranking *ranking) {
    return ranking->estimate_error * ranking->rest.weight / (1 + ranking->rest.weight);
}

/* The logarithm of the sum of the weights. */
double ranking_log_weight(struct ranking *ranking);

#endif
