/* Eta sampling keeps the tokens with p >= min(eta, sqrt(eta) exp(-entropy)). */
#include "sampler/fast.h"
#include "sampler/partial.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_ETA] > 0;
}

static double least_log_p(const struct pass *pass, double entropy) {
    double eta = pass->value[PARAM_ETA];
    return fmin(log(eta), log(eta) / 2 - entropy) + log(NEARLY);
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    sorted_keep(list, 0, sorted_count_from_log_p(list, least_log_p(pass, sorted_entropy(list))));
}

/* The entropy is ln(total) plus a ratio of two sums; sample-internals(7) derives its error. */
static void fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    double entropy = ranking_entropy(ranking);
    double error = ranking->slack * (1 + 3 * entropy) + 2 * ranking->estimate_error * entropy;
    ranking_keep_to(ranking, cut_at_log_p(ranking, least_log_p(pass, entropy), error));
}

static void partial(const struct pass *pass) {
    struct bounds entropy = partial_entropy(pass);
    struct bounds bound = {least_log_p(pass, entropy.most), least_log_p(pass, entropy.least)};
    partial_keep(pass, partial_cut_at_log_p(pass, bound));
    partial_needs_whole_row(pass);
}

static double limit(struct ranking *input, int32_t token) {
    double log_p = ranking_log_p(input, token);
    return fmin(exp(fmax(log_p, 2 * (log_p + ranking_entropy(input)))), 1);
}

static const struct param_info params[] = {
    {PARAM_ETA, "eta-cutoff", "E", "keep tokens with p >= min(E, sqrt(E) exp(-entropy))", .high = 1,
     .limit = limit, .keeping = KEPT_UP_TO},
};

const struct stage_info eta_stage = {
    .name = "eta",
    .place = PLACE_LISTED,
    .effect = KEEPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
};
