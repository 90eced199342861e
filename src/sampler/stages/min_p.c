/* Min-p keeps the tokens with at least a share of the top's p. */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_MIN_P] > 0;
}

static void reference(const struct pass *pass) {
    uint32_t end = sorted_count_from(pass->list, log_bound(pass->value[PARAM_MIN_P]));
    sorted_keep(pass->list, 0, end > pass_min_keep(pass) ? end : pass_min_keep(pass));
}

static void fast(const struct pass *pass) {
    fast_keep_at_least(pass,
                       cut_at_log_weight(pass->ranking, log_bound(pass->value[PARAM_MIN_P]), 0));
}

static void partial(const struct pass *pass) {
    double bound = log(pass->value[PARAM_MIN_P]);
    partial_keep(pass, partial_at_least(
                           pass, partial_cut_at_log_weight(pass, (struct bounds){bound, bound})));
}

static double limit(struct ranking *input, int32_t token) {
    return exp(((double)ranking_logit(input, token) - input->top.logit) / input->temperature);
}

static const struct param_info params[] = {
    {PARAM_MIN_P, "min-p", "M", "keep tokens with p >= M times the highest p", .high = 1,
     .limit = limit, .keeping = KEPT_UP_TO},
};

const struct stage_info min_p_stage = {
    .name = "min_p",
    .letter = 'm',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
    .ignores_earlier_cuts = pass_always,
};
