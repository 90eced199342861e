/* Top-n-sigma keeps the logits within some standard deviations of the top. */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_N_SIGMA] > 0;
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double mean = sorted_deviations(list, 0, false) / list->count;
    double variance = sorted_deviations(list, mean, true) / list->count;
    double reach = pass->value[PARAM_TOP_N_SIGMA] * sqrt(variance) / NEARLY;
    uint32_t end = 0;
    while (end < list->count && -sorted_logit_minus_max(list, end) <= reach)
        end++;
    sorted_keep(list, 0, end);
}

/* Of logit - top, over the candidates. */
static double variance_of(struct ranking *ranking, double *mean_square) {
    struct selection all = ranking_select(ranking, ranking_window(ranking));
    struct mass sums = ranking->kernel->spread(&all, ranking_scale(ranking));
    double mean = sums.moment / sums.weight;
    *mean_square = sums.square / sums.weight;
    return *mean_square - mean * mean;
}

static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double square, variance = variance_of(ranking, &square);
    if (square == 0)
        return;
    /* The top is among the values, so the variance is at least square / count, never 0. */
    double reach = pass->value[PARAM_TOP_N_SIGMA] * sqrt(variance) / NEARLY;
    ranking_keep_to(ranking, cut_at_offset(ranking, -reach, reach * SUM_ERROR * square / variance));
}

static double limit(struct ranking *input, int32_t token) {
    double square, gap = input->top.logit - (double)ranking_logit(input, token);
    return gap == 0 ? 0 : gap / sqrt(variance_of(input, &square));
}

static const struct param_info params[] = {
    {PARAM_TOP_N_SIGMA, "top-n-sigma", "N", "keep logits within N standard deviations of the top",
     .initial = -1, .low = -HUGE_VALUE, .high = HUGE_VALUE, .alias = "top-nsigma", .limit = limit,
     .keeping = KEPT_FROM},
};

const struct stage_info top_n_sigma_stage = {
    .name = "top_n_sigma",
    .letter = 's',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial_unknown_cut,
};
