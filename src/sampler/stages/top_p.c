/* Top-p, or nucleus sampling, keeps the shortest prefix whose mass reaches p. --eps is llama2.c's
 * floor on the tokens of that prefix. `--eps auto` is below the p of every one of them, so only the
 * reference tests it. */
#include "base/sum.h"
#include "sampler/fast.h"
#include "sampler/nucleus.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_P] < 1 || settings->value[PARAM_EPS] > 0;
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double mass = pass->value[PARAM_TOP_P], eps = pass->value[PARAM_EPS];
    if (eps == EPS_AUTO)
        eps = list->count > 1 ? (1 - mass) / (list->count - 1) : 0;
    uint32_t above_floor = sorted_count_from_log_p(list, log_bound(eps));
    double target = mass * NEARLY * sorted_total(list);
    struct sum sum = {0};
    uint32_t end = 0;
    while (end < above_floor && (mass == 1 || sum_value(sum) < target))
        sum_add(&sum, exp(sorted_log_weight(list, end++)));
    sorted_keep(list, 0, end > pass_min_keep(pass) ? end : pass_min_keep(pass));
}

static rank_t nucleus_end(const struct pass *pass) {
    double mass = pass->value[PARAM_TOP_P], eps = pass->value[PARAM_EPS];
    rank_t by_mass = mass < 1 ? cut_at_mass(pass->ranking, mass) : RANK_LAST;
    rank_t by_floor = eps > 0 ? cut_at_log_p(pass->ranking, log_bound(eps), 0) : RANK_LAST;
    return by_mass < by_floor ? by_mass : by_floor;
}

/* A cut that passes its error test is exact, even if the total that placed it was an estimate. So
 * an estimate is tried first, also where figures are wanted. */
static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    ranking_estimate_total(ranking);
    rank_t end = nucleus_end(pass);
    if (ranking_forget_estimate(ranking) && ranking->needs_reference) {
        ranking->needs_reference = false;
        end = nucleus_end(pass);
    }
    fast_keep_at_least(pass, end);
}

static int32_t deferred_draw(const struct pass *pass, size_t step) {
    struct ranking *ranking = pass->ranking;
    struct nucleus nucleus =
        nucleus_defer(ranking, pass->value[PARAM_TOP_P], pass->value[PARAM_EPS]);
    fast_steps(pass, step + 1, pass->sampler->step_count);
    return nucleus_draw(&nucleus, ranking, pass->draw, pass_min_keep(pass)).token;
}

static void partial(const struct pass *pass) {
    double mass = pass->value[PARAM_TOP_P], floor = log(fmax(pass->value[PARAM_EPS], 0));
    struct partial_cut cut = partial_cut_at_log_p(pass, (struct bounds){floor, floor});
    if (mass < 1)
        cut = partial_shorter(cut, partial_cut_at_mass(pass, mass));
    partial_keep(pass, partial_at_least(pass, cut));
    pass->list->top_p_keeps = pass->list->count;
}

static double mass_before(struct ranking *input, int32_t token) {
    return ranking_weight_to(input, ranking_rank(input, token) - 1) /
           ranking_weight_to(input, RANK_LAST);
}

static const struct param_info params[] = {
    {PARAM_TOP_P, "top-p", "P", "keep the likeliest tokens, up to a total probability of P",
     .initial = 1, .high = 1, .limit = mass_before, .keeping = KEPT_ABOVE},
    {PARAM_EPS, "eps", "E|auto", "of the tokens that top-p keeps, keep only those with p >= E",
     .high = 1, .limit = ranking_p, .keeping = KEPT_UP_TO},
};

const struct stage_info top_p_stage = {
    .name = "top_p",
    .aliases = {"nucleus"},
    .letter = 'p',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .splits_ties = true,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
    .deferred_draw = deferred_draw,
};
