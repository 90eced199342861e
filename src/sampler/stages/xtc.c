/* XTC ("exclude top choices") now and then drops the likely tokens, all but the last of them. It
 * drops none if fewer than --min-keep would be left. */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_XTC_PROBABILITY] > 0;
}

static bool is_idle(const struct pass *pass) {
    return !(draw_coin(pass->draw) < pass->value[PARAM_XTC_PROBABILITY]);
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    if (is_idle(pass))
        return;
    uint32_t likely = sorted_count_from_log_p(list, log_bound(pass->value[PARAM_XTC_THRESHOLD]));
    if (likely > 1 && list->count - (likely - 1) >= pass_min_keep(pass))
        sorted_keep(list, likely - 1, list->count);
}

static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    if (is_idle(pass))
        return;
    rank_t likely = cut_at_log_p(ranking, log_bound(pass->value[PARAM_XTC_THRESHOLD]), 0);
    uint32_t least = pass_min_keep(pass);
    if (least <= 1 || ranking_holds_more(ranking, ranking_count_to(ranking, likely) + least - 2))
        ranking_drop_before(ranking, ranking_last_to(ranking, likely));
}

/* An engine tosses its own coin, and only if it has two candidates. */
static void partial(const struct pass *pass) {
    struct sorted *list = pass->list;
    double bound = log(pass->value[PARAM_XTC_THRESHOLD]);
    struct partial_cut likely = partial_cut_at_log_p(pass, (struct bounds){bound, bound});
    bool known = likely.unlisted == 0 && likely.sure == likely.possible;
    if (!pass->sampler->settings.engine &&
        (is_idle(pass) || (likely.unlisted == 0 && likely.possible <= 1)))
        return;
    if (pass->sampler->settings.engine || !known || !partial_knows_first(pass, likely.sure) ||
        list->sure - (likely.sure - 1) < pass_min_keep(pass)) {
        partial_give_up(pass);
        return;
    }
    sorted_keep(list, likely.sure - 1, list->count);
    list->sure -= likely.sure - 1;
}

/* A token is dropped when the one after it reaches the threshold. */
static double limit(struct ranking *input, int32_t token) {
    rank_t rank = ranking_rank(input, token);
    rank_t next = ranking_nth(input, ranking_count_to(input, rank) + 1);
    return next == rank ? 0 : ranking_p(input, rank_candidate(next).token);
}

static const struct param_info params[] = {
    {PARAM_XTC_PROBABILITY, "xtc-probability", "X",
     "XTC: the chance of removing the likeliest tokens", .high = 1},
    {PARAM_XTC_THRESHOLD, "xtc-threshold", "P",
     "XTC removes tokens with p >= P, all but one (default: 0.1)", .initial = 0.1, .high = 1,
     .limit = limit, .keeping = KEPT_ABOVE},
};

const struct stage_info xtc_stage = {
    .name = "xtc",
    .letter = 'x',
    .place = PLACE_LISTED,
    .effect = DROPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
    .ignores_earlier_cuts = is_idle,
};
