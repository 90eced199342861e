/* Stages that compare each token with a threshold. */
#include "lib/rules.h"

/* Min-p keeps the tokens with at least a share of the top's p. */

static bool min_p_is_on(const struct settings *settings) {
    return settings->value[PARAM_MIN_P] > 0;
}

static void min_p_reference(const struct pass *pass) {
    uint32_t end = sorted_count_from(pass->list, log_bound(pass->value[PARAM_MIN_P]));
    sorted_keep(pass->list, 0, end > pass_min_keep(pass) ? end : pass_min_keep(pass));
}

static void min_p_fast(const struct pass *pass) {
    fast_keep_at_least(pass,
                       cut_at_log_weight(pass->ranking, log_bound(pass->value[PARAM_MIN_P]), 0));
}

static void min_p_partial(const struct pass *pass) {
    double bound = log(pass->value[PARAM_MIN_P]);
    partial_keep(pass, partial_at_least(
                           pass, partial_cut_at_log_weight(pass, (struct bounds){bound, bound})));
}

static double min_p_limit(struct ranking *input, int32_t token) {
    return exp(((double)ranking_logit(input, token) - input->top.logit) / input->temperature);
}

static const struct param_info min_p_params[] = {
    {PARAM_MIN_P, "min-p", "M", "keep tokens with p >= M times the highest p", .high = 1,
     .limit = min_p_limit, .keeping = KEPT_UP_TO},
};

const struct stage_info min_p_stage = {
    .name = "min_p",
    .letter = 'm',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .obeys_min_keep = true,
    .params = min_p_params,
    .is_on = min_p_is_on,
    .reference = min_p_reference,
    .fast = min_p_fast,
    .partial = min_p_partial,
    .ignores_earlier_cuts = pass_always,
};

/* Top-a keeps the tokens with p >= a times the square of the top's p. The top's p is 1 / total, so
 * the least weight kept is a / total. */

static bool top_a_is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_A] > 0;
}

static void top_a_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double bound = log_bound(pass->value[PARAM_TOP_A]) - sorted_log_total(list);
    sorted_keep(list, 0, sorted_count_from(list, bound));
}

static void top_a_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double bound = log_bound(pass->value[PARAM_TOP_A]) - ranking_log_weight(ranking);
    ranking_keep_to(ranking, cut_at_log_weight(ranking, bound, ranking_total_error(ranking)));
}

static void top_a_partial(const struct pass *pass) {
    struct bounds total = partial_total(pass);
    double a = pass->value[PARAM_TOP_A];
    struct bounds bound = {log(a) - log(total.most), log(a) - log(total.least)};
    partial_keep(pass, partial_cut_at_log_weight(pass, bound));
}

static double top_a_limit(struct ranking *input, int32_t token) {
    return fmin(exp(ranking_log_p(input, token) + 2 * ranking_log_weight(input)), 1);
}

static const struct param_info top_a_params[] = {
    {PARAM_TOP_A, "top-a", "A", "keep tokens with p >= A times the square of the highest p",
     .high = 1, .limit = top_a_limit, .keeping = KEPT_UP_TO},
};

const struct stage_info top_a_stage = {
    .name = "top_a",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = top_a_params,
    .is_on = top_a_is_on,
    .reference = top_a_reference,
    .fast = top_a_fast,
    .partial = top_a_partial,
};

/* Epsilon sampling keeps the tokens with at least a given p. */

static bool epsilon_is_on(const struct settings *settings) {
    return settings->value[PARAM_EPSILON] > 0;
}

static void epsilon_reference(const struct pass *pass) {
    sorted_keep(pass->list, 0,
                sorted_count_from_log_p(pass->list, log_bound(pass->value[PARAM_EPSILON])));
}

static void epsilon_fast(const struct pass *pass) {
    ranking_keep_to(pass->ranking,
                    cut_at_log_p(pass->ranking, log_bound(pass->value[PARAM_EPSILON]), 0));
}

static void epsilon_partial(const struct pass *pass) {
    double bound = log(pass->value[PARAM_EPSILON]);
    partial_keep(pass, partial_cut_at_log_p(pass, (struct bounds){bound, bound}));
    partial_needs_whole_row(pass);
}

static const struct param_info epsilon_params[] = {
    {PARAM_EPSILON, "epsilon-cutoff", "E", "keep tokens with p >= E", .high = 1, .limit = ranking_p,
     .keeping = KEPT_UP_TO},
};

const struct stage_info epsilon_stage = {
    .name = "epsilon",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = epsilon_params,
    .is_on = epsilon_is_on,
    .reference = epsilon_reference,
    .fast = epsilon_fast,
    .partial = epsilon_partial,
};

/* Eta sampling keeps the tokens with p >= min(eta, sqrt(eta) exp(-entropy)). */

static bool eta_is_on(const struct settings *settings) {
    return settings->value[PARAM_ETA] > 0;
}

static double least_log_p(const struct pass *pass, double entropy) {
    double eta = pass->value[PARAM_ETA];
    return fmin(log(eta), log(eta) / 2 - entropy) + log(NEARLY);
}

static void eta_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    sorted_keep(list, 0, sorted_count_from_log_p(list, least_log_p(pass, sorted_entropy(list))));
}

/* The entropy is ln(total) plus a ratio of two sums; sample-internals(7) derives its error. */
static void eta_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double entropy = ranking_entropy(ranking);
    double error = ranking->slack * (1 + 3 * entropy) + 2 * ranking->estimate_error * entropy;
    ranking_keep_to(ranking, cut_at_log_p(ranking, least_log_p(pass, entropy), error));
}

static void eta_partial(const struct pass *pass) {
    struct bounds entropy = partial_entropy(pass);
    struct bounds bound = {least_log_p(pass, entropy.most), least_log_p(pass, entropy.least)};
    partial_keep(pass, partial_cut_at_log_p(pass, bound));
    partial_needs_whole_row(pass);
}

static double eta_limit(struct ranking *input, int32_t token) {
    double log_p = ranking_log_p(input, token);
    return fmin(exp(fmax(log_p, 2 * (log_p + ranking_entropy(input)))), 1);
}

static const struct param_info eta_params[] = {
    {PARAM_ETA, "eta-cutoff", "E", "keep tokens with p >= min(E, sqrt(E) exp(-entropy))", .high = 1,
     .limit = eta_limit, .keeping = KEPT_UP_TO},
};

const struct stage_info eta_stage = {
    .name = "eta",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = eta_params,
    .is_on = eta_is_on,
    .reference = eta_reference,
    .fast = eta_fast,
    .partial = eta_partial,
};

/* Top-n-sigma keeps the logits within some standard deviations of the top. */

static bool top_n_sigma_is_on(const struct settings *settings) {
    return settings->value[PARAM_TOP_N_SIGMA] > 0;
}

static void top_n_sigma_reference(const struct pass *pass) {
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

static void top_n_sigma_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double square, variance = variance_of(ranking, &square);
    if (square == 0)
        return;
    /* The top is among the values, so the variance is at least square / count, never 0. */
    double reach = pass->value[PARAM_TOP_N_SIGMA] * sqrt(variance) / NEARLY;
    ranking_keep_to(ranking, cut_at_offset(ranking, -reach, reach * SUM_ERROR * square / variance));
}

static double top_n_sigma_limit(struct ranking *input, int32_t token) {
    double square, gap = input->top.logit - (double)ranking_logit(input, token);
    return gap == 0 ? 0 : gap / sqrt(variance_of(input, &square));
}

static const struct param_info top_n_sigma_params[] = {
    {PARAM_TOP_N_SIGMA, "top-n-sigma", "N", "keep logits within N standard deviations of the top",
     .initial = -1, .low = -HUGE_VALUE, .high = HUGE_VALUE, .alias = "top-nsigma",
     .limit = top_n_sigma_limit, .keeping = KEPT_FROM},
};

const struct stage_info top_n_sigma_stage = {
    .name = "top_n_sigma",
    .letter = 's',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = top_n_sigma_params,
    .is_on = top_n_sigma_is_on,
    .reference = top_n_sigma_reference,
    .fast = top_n_sigma_fast,
    .partial = partial_unknown_cut,
};

/* XTC ("exclude top choices") now and then drops the likely tokens, all but the last of them. It
 * drops none if fewer than --min-keep would be left. */

static bool xtc_is_on(const struct settings *settings) {
    return settings->value[PARAM_XTC_PROBABILITY] > 0;
}

static bool is_idle(const struct pass *pass) {
    return !(draw_coin(pass->draw) < pass->value[PARAM_XTC_PROBABILITY]);
}

static void xtc_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    if (is_idle(pass))
        return;
    uint32_t likely = sorted_count_from_log_p(list, log_bound(pass->value[PARAM_XTC_THRESHOLD]));
    if (likely > 1 && list->count - (likely - 1) >= pass_min_keep(pass))
        sorted_keep(list, likely - 1, list->count);
}

static void xtc_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    if (is_idle(pass))
        return;
    rank_t likely = cut_at_log_p(ranking, log_bound(pass->value[PARAM_XTC_THRESHOLD]), 0);
    uint32_t least = pass_min_keep(pass);
    if (least <= 1 || ranking_holds_more(ranking, ranking_count_to(ranking, likely) + least - 2))
        ranking_drop_before(ranking, ranking_last_to(ranking, likely));
}

/* An engine tosses its own coin, and only if it has two candidates. */
static void xtc_partial(const struct pass *pass) {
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
static double xtc_limit(struct ranking *input, int32_t token) {
    rank_t rank = ranking_rank(input, token);
    rank_t next = ranking_nth(input, ranking_count_to(input, rank) + 1);
    return next == rank ? 0 : ranking_p(input, rank_candidate(next).token);
}

static const struct param_info xtc_params[] = {
    {PARAM_XTC_PROBABILITY, "xtc-probability", "X",
     "XTC: the chance of removing the likeliest tokens", .high = 1},
    {PARAM_XTC_THRESHOLD, "xtc-threshold", "P",
     "XTC removes tokens with p >= P, all but one (default: 0.1)", .initial = 0.1, .high = 1,
     .limit = xtc_limit, .keeping = KEPT_ABOVE},
};

const struct stage_info xtc_stage = {
    .name = "xtc",
    .letter = 'x',
    .place = PLACE_LISTED,
    .effect = DROPS_PREFIX,
    .params = xtc_params,
    .is_on = xtc_is_on,
    .reference = xtc_reference,
    .fast = xtc_fast,
    .partial = xtc_partial,
    .ignores_earlier_cuts = is_idle,
};
