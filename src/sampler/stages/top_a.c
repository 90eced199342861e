/* Top-a keeps the tokens with p >= a times the square of the top's p. The top's p is 1 / total, so
 * the least weight kept is a / total. */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_A] > 0;
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double bound = log_bound(pass->value[PARAM_TOP_A]) - sorted_log_total(list);
    sorted_keep(list, 0, sorted_count_from(list, bound));
}

static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double bound = log_bound(pass->value[PARAM_TOP_A]) - ranking_log_weight(ranking);
    ranking_keep_to(ranking, cut_at_log_weight(ranking, bound, ranking_total_error(ranking)));
}

static void partial(const struct pass *pass) {
    struct bounds total = partial_total(pass);
    double a = pass->value[PARAM_TOP_A];
    struct bounds bound = {log(a) - log(total.most), log(a) - log(total.least)};
    partial_keep(pass, partial_cut_at_log_weight(pass, bound));
}

static double limit(struct ranking *input, int32_t token) {
    return fmin(exp(ranking_log_p(input, token) + 2 * ranking_log_weight(input)), 1);
}

static const struct param_info params[] = {
    {PARAM_TOP_A, "top-a", "A", "keep tokens with p >= A times the square of the highest p",
     .high = 1, .limit = limit, .keeping = KEPT_UP_TO},
};

const struct stage_info top_a_stage = {
    .name = "top_a",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
};
