/* Mirostat steers the surprise of the tokens towards a target. Version 2 cuts at a surprise of mu;
 * version 1 fits Zipf's law to the first candidates, and solves for the count whose surprise is mu.
 */
#include "sampler/fast.h"
#include "sampler/partial.h"

/* Version 1 fits this many candidates, as llama.cpp does. */
enum { HEAD = 100 };

/* A cut that drops less than this is skipped on the first try, and counted as error. */
#define NEGLIGIBLE_MASS 1e-8

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_MIROSTAT] > 0;
}

static double least_log_p(const struct pass *pass) {
    return -pass->sampler->now.state.mu * M_LN2 + log(NEARLY);
}

static uint32_t zipf_count(const struct pass *pass, const struct candidate *head, uint32_t count,
                           double temperature) {
    /* Least squares for s in ln(p[i] / p[i+1]) = s ln((i+2) / (i+1)). */
    double products = 0, squares = 0;
    for (uint32_t i = 0; i + 1 < count; i++) {
        double step = log((i + 2.0) / (i + 1.0));
        products += step * (((double)head[i].logit - head[i + 1].logit) / temperature);
        squares += step * step;
    }
    uint32_t size = pass->row->size;
    double exponent = products / squares;
    double excess = exponent - 1;
    double scale = excess == 0 ? 1 / log(size) : excess / -expm1(-excess * log(size));
    double keeps = exp((log(scale) + pass->sampler->now.state.mu * M_LN2) / exponent);
    /* NaN, from a lone candidate or an infinite exponent, keeps one. */
    return keeps >= size ? size : keeps >= 1 ? (uint32_t)keeps : 1;
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    uint32_t head = list->count < HEAD ? list->count : HEAD;
    sorted_keep(list, 0,
                pass->value[PARAM_MIROSTAT] == 2
                    ? sorted_count_from_log_p(list, least_log_p(pass))
                    : zipf_count(pass, sorted_head(list, head), head, list->temperature));
}

/* On confident rows mu grows without end, until the cut drops only a negligible mass. A first try
 * then leaves those tokens in, and falls back if one of them should matter. */
static void fast_second(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    if (ranking->approximate && least_log_p(pass) + log(ranking->size) < log(NEGLIGIBLE_MASS)) {
        ranking->slack += NEGLIGIBLE_MASS;
        ranking->least_log_p = least_log_p(pass) + 1;
    } else {
        ranking_keep_to(ranking, cut_at_log_p(ranking, least_log_p(pass), 0));
    }
}

static void fast_first(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    struct candidate head[HEAD];
    uint32_t count = ranking_head(ranking, HEAD, head);
    double error = ranking->temperature * ranking->temperature_error;
    uint32_t keeps = zipf_count(pass, head, count, ranking->temperature - error);
    if (error > 0)
        ranking->needs_reference |=
            keeps != zipf_count(pass, head, count, ranking->temperature + error);
    ranking_keep_to(ranking, keeps <= count ? rank_of(head[keeps - 1])
                                            : ranking_cut_at_count(ranking, keeps));
}

static void fast(const struct pass *pass) {
    (pass->value[PARAM_MIROSTAT] == 2 ? fast_second : fast_first)(pass);
}

static void partial(const struct pass *pass) {
    const struct sorted *list = pass->list;
    struct bounds bound = {least_log_p(pass), least_log_p(pass)};
    if (pass->value[PARAM_MIROSTAT] == 2)
        partial_keep(pass, partial_cut_at_log_p(pass, bound));
    else if (partial_knows_first(pass, HEAD) && !pass->row->size_unknown &&
             !pass->sampler->settings.engine)
        partial_keep(
            pass, partial_cut_at_count(pass, zipf_count(pass, list->at, HEAD, list->temperature)));
    else
        partial_unknown_cut(pass);
    partial_needs_whole_row(pass);
}

static void start(struct sampler_state *state, const double *value) {
    state->mu = 2 * value[PARAM_MIROSTAT_ENT];
}

/* A recorded token may be kept and yet have a surprise too large for a double. */
static double surprise(double log_p) {
    return rounded_feedback(fmin(-log_p / M_LN2, FLT_MAX));
}

static void learn(struct sampler_state *state, const double *value, double feedback) {
    state->mu -= value[PARAM_MIROSTAT_LR] * (feedback - value[PARAM_MIROSTAT_ENT]);
}

static const struct param_info params[] = {
    {PARAM_MIROSTAT, "mirostat", "0|1|2", "mirostat version: aim at a target surprise (0: off)",
     .high = 2, .whole = true},
    {PARAM_MIROSTAT_ENT, "mirostat-ent", "TAU", "mirostat's target, in bits (default: 5)",
     .initial = 5, .high = HUGE_VALUE},
    {PARAM_MIROSTAT_LR, "mirostat-lr", "ETA", "mirostat's learning rate (default: 0.1)",
     .initial = 0.1, .high = HUGE_VALUE},
};

const struct stage_info mirostat_stage = {
    .name = "mirostat",
    .place = PLACE_LAST,
    .effect = KEEPS_PREFIX,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
    .start = start,
    .feedback = surprise,
    .learn = learn,
};
