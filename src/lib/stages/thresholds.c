/* Stages that compare each token with a threshold. */
#include "lib/rules.h"

/* Min-p, top-a, epsilon and eta are one rule: keep the tokens whose weight is at least the flag's
 * value times a power of the total weight. The top weighs 1, so a token's p is weight / total. */
struct threshold_rule {
    const struct stage_info *stage; /* its first flag has the value */
    int power;                      /* -1, 0 or 1 */
    bool by_entropy;                /* eta_bound stands in for the value */
};

static double threshold_value(const struct pass *pass, struct threshold_rule rule) {
    return pass->value[rule.stage->params->param];
}

static double eta_bound(double eta, double entropy) {
    return fmin(log(eta), log(eta) / 2 - entropy) + log(NEARLY);
}

static void threshold_reference(const struct pass *pass, struct threshold_rule rule) {
    struct sorted *list = pass->list;
    double value = threshold_value(pass, rule);
    double bound = rule.by_entropy ? eta_bound(value, sorted_entropy(list)) : log_bound(value);
    if (rule.power)
        bound += rule.power * sorted_log_total(list);
    uint32_t least = rule.stage->obeys_min_keep ? pass_min_keep(pass) : 0;
    sorted_keep(list, 0, max_u32(sorted_count_from(list, bound), least));
}

static void threshold_fast(const struct pass *pass, struct threshold_rule rule) {
    struct ranking *ranking = pass->ranking;
    double value = threshold_value(pass, rule), bound = log_bound(value), error = 0;
    if (rule.by_entropy) {
        /* The entropy is ln(total) plus a ratio of two sums; docs/internals.md derives its error.
         */
        double entropy = ranking_entropy(ranking);
        error = ranking->slack * (1 + 3 * entropy) + 2 * ranking->estimate_error * entropy;
        bound = eta_bound(value, entropy);
    }
    if (rule.power) {
        bound += rule.power * ranking_log_weight(ranking);
        error += ranking_total_error(ranking);
    }
    rank_t end = boundary_at_log_weight(ranking, bound, error);
    if (rule.stage->obeys_min_keep)
        fast_keep_at_least(pass, end);
    else
        ranking_keep_to(ranking, end);
}

static void threshold_partial(const struct pass *pass, struct threshold_rule rule) {
    double value = threshold_value(pass, rule);
    struct bounds bound = {log(value), log(value)};
    if (rule.by_entropy) {
        struct bounds entropy = partial_entropy(pass);
        bound = (struct bounds){eta_bound(value, entropy.most), eta_bound(value, entropy.least)};
    }
    if (rule.power) {
        struct bounds total = partial_total(pass);
        bound.least += rule.power * log(rule.power > 0 ? total.least : total.most);
        bound.most += rule.power * log(rule.power > 0 ? total.most : total.least);
    }
    struct prefix_bounds prefix = prefix_at_log_weight(pass, bound);
    partial_keep(pass, rule.stage->obeys_min_keep ? prefix_at_least(pass, prefix) : prefix);
    if (rule.power > 0)
        partial_needs_whole_row(pass);
}

/* Defines NAME_reference, NAME_fast and NAME_partial for NAME_stage. */
#define THRESHOLD_RULES(name, ...)                                                                 \
    static void name##_reference(const struct pass *pass) {                                        \
        threshold_reference(pass, (struct threshold_rule){&name##_stage, __VA_ARGS__});            \
    }                                                                                              \
    static void name##_fast(const struct pass *pass) {                                             \
        threshold_fast(pass, (struct threshold_rule){&name##_stage, __VA_ARGS__});                 \
    }                                                                                              \
    static void name##_partial(const struct pass *pass) {                                          \
        threshold_partial(pass, (struct threshold_rule){&name##_stage, __VA_ARGS__});              \
    }

/* Min-p keeps the tokens with at least a share of the top's p. */

THRESHOLD_RULES(min_p, .power = 0)

static double min_p_limit(struct ranking *input, int32_t token) {
    return exp(((double)ranking_logit(input, token) - input->top.logit) / input->temperature);
}

const struct stage_info min_p_stage = {
    .name = "min_p",
    .letter = 'm',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .obeys_min_keep = true,
    .params = {{PARAM_MIN_P, "min-p", "M", "keep tokens with p >= M times the highest p", .high = 1,
                .limit = min_p_limit, .keeping = KEPT_UP_TO}},
    .reference = min_p_reference,
    .fast = min_p_fast,
    .partial = min_p_partial,
    .ignores_truncation = pass_always,
};

/* Top-a keeps the tokens with p >= a times the square of the top's p. The top's p is 1 / total, so
 * the least weight kept is a / total. */

THRESHOLD_RULES(top_a, .power = -1)

static double top_a_limit(struct ranking *input, int32_t token) {
    return fmin(exp(ranking_log_p(input, token) + 2 * ranking_log_weight(input)), 1);
}

const struct stage_info top_a_stage = {
    .name = "top_a",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = {{PARAM_TOP_A, "top-a", "A",
                "keep tokens with p >= A times the square of the highest p", .high = 1,
                .limit = top_a_limit, .keeping = KEPT_UP_TO}},
    .reference = top_a_reference,
    .fast = top_a_fast,
    .partial = top_a_partial,
};

/* Epsilon sampling keeps the tokens with at least a given p. */

THRESHOLD_RULES(epsilon, .power = 1)

const struct stage_info epsilon_stage = {
    .name = "epsilon",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = {{PARAM_EPSILON, "epsilon-cutoff", "E", "keep tokens with p >= E", .high = 1,
                .limit = ranking_p, .keeping = KEPT_UP_TO}},
    .reference = epsilon_reference,
    .fast = epsilon_fast,
    .partial = epsilon_partial,
};

/* Eta sampling keeps the tokens with p >= min(eta, sqrt(eta) exp(-entropy)). */

THRESHOLD_RULES(eta, .power = 1, .by_entropy = true)

static double eta_limit(struct ranking *input, int32_t token) {
    double log_p = ranking_log_p(input, token);
    return fmin(exp(fmax(log_p, 2 * (log_p + ranking_entropy(input)))), 1);
}

const struct stage_info eta_stage = {
    .name = "eta",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = {{PARAM_ETA, "eta-cutoff", "E", "keep tokens with p >= min(E, sqrt(E) exp(-entropy))",
                .high = 1, .limit = eta_limit, .keeping = KEPT_UP_TO}},
    .reference = eta_reference,
    .fast = eta_fast,
    .partial = eta_partial,
};

/* Top-n-sigma keeps the logits within some standard deviations of the top. */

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
static double logit_variance(struct ranking *ranking, double *mean_square) {
    struct selection all = ranking_select(ranking, ranking_window(ranking));
    struct mass sums = ranking->kernel->spread(&all, ranking_scale(ranking));
    double mean = sums.moment / sums.weight;
    *mean_square = sums.square / sums.weight;
    return *mean_square - mean * mean;
}

static void top_n_sigma_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double square, variance = logit_variance(ranking, &square);
    if (square == 0)
        return;
    /* The top is among the values, so the variance is at least square / count, never 0. */
    double reach = pass->value[PARAM_TOP_N_SIGMA] * sqrt(variance) / NEARLY;
    ranking_keep_to(ranking,
                    boundary_at_offset(ranking, -reach, reach * SUM_ERROR * square / variance));
}

static double top_n_sigma_limit(struct ranking *input, int32_t token) {
    double square, gap = input->top.logit - (double)ranking_logit(input, token);
    return gap == 0 ? 0 : gap / sqrt(logit_variance(input, &square));
}

const struct stage_info top_n_sigma_stage = {
    .name = "top_n_sigma",
    .letter = 's',
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = {{PARAM_TOP_N_SIGMA, "top-n-sigma", "N",
                "keep logits within N standard deviations of the top", .initial = -1,
                .low = -HUGE_VALUE, .high = HUGE_VALUE, .alias = "top-nsigma",
                .limit = top_n_sigma_limit, .keeping = KEPT_FROM}},
    .reference = top_n_sigma_reference,
    .fast = top_n_sigma_fast,
    .partial = partial_unknown_prefix,
};

/* XTC ("exclude top choices") now and then drops the likely tokens, all but the last of them. It
 * drops none if fewer than --min-keep would be left. */

static bool xtc_is_idle(const struct pass *pass) {
    return !(draw_coin(pass->draw) < pass->value[PARAM_XTC_PROBABILITY]);
}

static void xtc_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    if (xtc_is_idle(pass))
        return;
    uint32_t likely = sorted_count_from_log_p(list, log_bound(pass->value[PARAM_XTC_THRESHOLD]));
    if (likely > 1 && list->count - (likely - 1) >= pass_min_keep(pass))
        sorted_keep(list, likely - 1, list->count);
}

static void xtc_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    if (xtc_is_idle(pass))
        return;
    rank_t likely = boundary_at_log_p(ranking, log_bound(pass->value[PARAM_XTC_THRESHOLD]), 0);
    uint32_t least = pass_min_keep(pass);
    if (least <= 1 || ranking_holds_more(ranking, ranking_count_to(ranking, likely) + least - 2))
        ranking_drop_before(ranking, ranking_last_to(ranking, likely));
}

/* An engine tosses its own coin, and only if it has two candidates. */
static void xtc_partial(const struct pass *pass) {
    struct sorted *list = pass->list;
    double bound = log(pass->value[PARAM_XTC_THRESHOLD]);
    struct prefix_bounds likely = prefix_at_log_p(pass, (struct bounds){bound, bound});
    bool known = likely.unlisted == 0 && likely.sure == likely.possible;
    if (!pass->sampler->settings.engine &&
        (xtc_is_idle(pass) || (likely.unlisted == 0 && likely.possible <= 1)))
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

const struct stage_info xtc_stage = {
    .name = "xtc",
    .letter = 'x',
    .place = PLACE_LISTED,
    .effect = DROPS_PREFIX,
    .params = {{PARAM_XTC_PROBABILITY, "xtc-probability", "X",
                "XTC: the chance of removing the likeliest tokens", .high = 1},
               {PARAM_XTC_THRESHOLD, "xtc-threshold", "P",
                "XTC removes tokens with p >= P, all but one (default: 0.1)", .initial = 0.1,
                .high = 1, .limit = xtc_limit, .keeping = KEPT_ABOVE}},
    .reference = xtc_reference,
    .fast = xtc_fast,
    .partial = xtc_partial,
    .ignores_truncation = xtc_is_idle,
};
