/* Top-k keeps the first k candidates. */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_K] > 0;
}

static uint32_t k_of(const struct pass *pass) {
    return (uint32_t)pass->value[PARAM_TOP_K];
}

static void reference(const struct pass *pass) {
    sorted_keep(pass->list, 0, k_of(pass));
}

static void fast(const struct pass *pass) {
    ranking_keep_to(pass->ranking, ranking_cut_at_count(pass->ranking, k_of(pass)));
}

/* If the winner is outside, so is everything after it: draw again among those before it. */
static int32_t deferred_draw(const struct pass *pass, size_t step) {
    struct ranking *ranking = pass->ranking;
    fast_steps(pass, step + 1, pass->sampler->step_count);
    ranking_keep_to(ranking, ranking_reach_of_blocks(ranking, k_of(pass)));
    for (;;) {
        struct candidate winner = gumbel_argmax(ranking, pass->draw);
        if (winner.token == ranking->top.token ||
            ranking_count_to(ranking, rank_of(winner)) <= k_of(pass))
            return winner.token;
        ranking_keep_to(ranking, rank_of(winner) - 1);
    }
}

static void partial(const struct pass *pass) {
    partial_keep(pass, partial_cut_at_count(pass, k_of(pass)));
}

static double limit(struct ranking *input, int32_t token) {
    return ranking_count_to(input, ranking_rank(input, token));
}

static const struct param_info params[] = {
    {PARAM_TOP_K, "top-k", "K", "keep the K likeliest tokens (0: all)", .low = INT32_MIN,
     .high = INT32_MAX, .whole = true, .limit = limit, .keeping = KEPT_FROM},
};

const struct stage_info top_k_stage = {
    .name = "top_k",
    .letter = 'k',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
    .deferred_draw = deferred_draw,
    .ignores_earlier_cuts = pass_always,
};
