/* The temperature, and the stages that steer the draw to a target. */
#include "lib/rules.h"

/* The temperature, fixed or moved by the entropy. 0 keeps the top alone. */

/* A dynamic temperature that is less sure than this is left to the reference. */
#define MAX_TEMPERATURE_ERROR 1e-4

/* The rounding of dynamic_temperature itself: pow, and three operations. */
#define TEMPERATURE_ROUNDING 1e-15

/* The mean under p of a token's nats below the top is at most the entropy, so ln 2^24. */
#define MAX_MEAN_DEPTH 17

/* Error bounds in nats are multiplied by the temperature, and below this they might underflow. */
#define LEAST_FAST_TEMPERATURE 1e-200

static bool temperature_is_on(const struct settings *settings) {
    return settings->value[PARAM_TEMP] != 1 || settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

static bool temperature_is_fixed(const struct pass *pass) {
    return pass->value[PARAM_DYNATEMP_RANGE] == 0;
}

/* For `count` candidates, at least 2. It never falls as the entropy rises. */
static double dynamic_temperature(const double *value, double entropy, uint32_t count) {
    double low = fmax(0, value[PARAM_TEMP] - value[PARAM_DYNATEMP_RANGE]);
    double high = value[PARAM_TEMP] + value[PARAM_DYNATEMP_RANGE];
    return low + (high - low) * pow(fmin(entropy / log(count), 1), value[PARAM_DYNATEMP_EXP]);
}

static void temperature_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double temperature = pass->value[PARAM_TEMP];
    if (!temperature_is_fixed(pass))
        temperature = list->count > 1
                          ? dynamic_temperature(pass->value, sorted_entropy(list), list->count)
                          : 1;
    if (temperature == 0)
        sorted_keep(list, 0, 1);
    else
        list->temperature = temperature;
}

static double temperature_from_entropy(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    uint32_t count = ranking_count(ranking);
    if (count < 2)
        return 1;
    double entropy = ranking_entropy(ranking);
    double error = 2 * (DEEP_ERROR + ranking->estimate_error) * entropy + LEAST_WEIGHT_ERROR;
    double least = dynamic_temperature(pass->value, fmax(entropy - error, 0), count);
    double most = dynamic_temperature(pass->value, entropy + error, count);
    ranking->temperature_error = (most - least) / least + TEMPERATURE_ROUNDING;
    ranking->needs_reference |= !(ranking->temperature_error < MAX_TEMPERATURE_ERROR);
    /* A weight d nats below the top is off by d times that error. A ratio has two sums. */
    ranking->slack += 2 * MAX_MEAN_DEPTH * ranking->temperature_error;
    return dynamic_temperature(pass->value, entropy, count);
}

static void temperature_fast(const struct pass *pass) {
    double temperature =
        temperature_is_fixed(pass) ? pass->value[PARAM_TEMP] : temperature_from_entropy(pass);
    if (temperature == 0)
        ranking_keep_to(pass->ranking, 0);
    else
        ranking_set_temperature(pass->ranking, temperature);
    pass->ranking->needs_reference |= temperature > 0 && temperature < LEAST_FAST_TEMPERATURE;
}

static void temperature_partial(const struct pass *pass) {
    const struct sample_sampler *sampler = pass->sampler;
    const struct engine *engine = sampler->settings.engine;
    double temperature = pass->value[PARAM_TEMP];
    if (engine)
        temperature = engine_temperature(engine, temperature);
    /* At 0, llama.cpp leaves the other tokens in its list at -inf, where later stages count them.
     */
    bool counted =
        engine && temperature == 0 && sampler->steps[sampler->step_count - 1] != STAGE_TEMPERATURE;
    if (!temperature_is_fixed(pass) || counted)
        partial_give_up(pass);
    else if (temperature == 0)
        partial_keep(pass, prefix_at_count(pass, 1));
    else
        pass->list->temperature = temperature;
}

static double temperature_limit(struct ranking *input, int32_t token) {
    (void)input, (void)token;
    return 0;
}

const struct stage_info temperature_stage = {
    .name = "temperature",
    .aliases = {"temp"},
    .letter = 't',
    .place = PLACE_LISTED,
    .effect = SETS_TEMPERATURE,
    .params = {{PARAM_TEMP, "temp", "T", "divide the logits by T (default: 1; 0: greedy)",
                .initial = 1, .high = HUGE_VALUE, .alias = "temperature",
                .limit = temperature_limit, .keeping = KEPT_ABOVE},
               {PARAM_DYNATEMP_RANGE, "dynatemp-range", "D",
                "change the temperature by up to D, according to the entropy", .high = HUGE_VALUE},
               {PARAM_DYNATEMP_EXP, "dynatemp-exp", "X",
                "the exponent of that entropy (default: 1)", .initial = 1, .high = HUGE_VALUE}},
    .is_on = temperature_is_on,
    .reference = temperature_reference,
    .fast = temperature_fast,
    .partial = temperature_partial,
    .ignores_truncation = temperature_is_fixed,
};

/* Mirostat steers the surprise of the tokens towards a target. Version 2 truncates at a surprise of
 * mu; version 1 fits Zipf's law to the first candidates, and solves for the count whose surprise is
 * mu.
 */

/* Version 1 fits this many candidates, as llama.cpp does. */
enum { MIROSTAT_HEAD = 100 };

/* A truncation that drops less than this is skipped on the first try, and counted as error. */
#define NEGLIGIBLE_MASS 1e-8

static double mirostat_bound(const struct pass *pass) {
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

static void mirostat_reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    uint32_t head = min_u32(list->count, MIROSTAT_HEAD);
    sorted_keep(list, 0,
                pass->value[PARAM_MIROSTAT] == 2
                    ? sorted_count_from_log_p(list, mirostat_bound(pass))
                    : zipf_count(pass, sorted_head(list, head), head, list->temperature));
}

/* On confident rows mu grows without end, until the stage drops only a negligible mass. A first try
 * then leaves those tokens in, and falls back if one of them should matter. */
static void mirostat_2_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    if (ranking->approximate && mirostat_bound(pass) + log(ranking->size) < log(NEGLIGIBLE_MASS)) {
        ranking->slack += NEGLIGIBLE_MASS;
        ranking->least_log_p = mirostat_bound(pass) + 1;
    } else {
        ranking_keep_to(ranking, boundary_at_log_p(ranking, mirostat_bound(pass), 0));
    }
}

static void mirostat_1_fast(const struct pass *pass) {
    struct ranking *ranking = pass->ranking;
    struct candidate head[MIROSTAT_HEAD];
    uint32_t count = ranking_head(ranking, MIROSTAT_HEAD, head);
    double error = ranking->temperature * ranking->temperature_error;
    uint32_t keeps = zipf_count(pass, head, count, ranking->temperature - error);
    if (error > 0)
        ranking->needs_reference |=
            keeps != zipf_count(pass, head, count, ranking->temperature + error);
    ranking_keep_to(ranking,
                    keeps <= count ? rank_of(head[keeps - 1]) : boundary_at_count(ranking, keeps));
}

static void mirostat_fast(const struct pass *pass) {
    (pass->value[PARAM_MIROSTAT] == 2 ? mirostat_2_fast : mirostat_1_fast)(pass);
}

static void mirostat_partial(const struct pass *pass) {
    const struct sorted *list = pass->list;
    struct bounds bound = {mirostat_bound(pass), mirostat_bound(pass)};
    if (pass->value[PARAM_MIROSTAT] == 2)
        partial_keep(pass, prefix_at_log_p(pass, bound));
    else if (partial_knows_first(pass, MIROSTAT_HEAD) && !pass->row->size_unknown &&
             !pass->sampler->settings.engine)
        partial_keep(pass, prefix_at_count(
                               pass, zipf_count(pass, list->at, MIROSTAT_HEAD, list->temperature)));
    else
        partial_unknown_prefix(pass);
    partial_needs_whole_row(pass);
}

static void mirostat_start(struct sampler_state *state, const double *value) {
    state->mu = 2 * value[PARAM_MIROSTAT_ENT];
}

/* What mirostat and adaptive-p learn is rounded to a multiple of 2^-16, so that their state is the
 * same to the last bit on every kernel. */
static double rounded_feedback(double exact) {
    return rint(exact * 0x1p16) * 0x1p-16;
}

/* A recorded token may be kept and yet have a surprise too large for a double. */
static double mirostat_feedback(double log_p) {
    return rounded_feedback(fmin(-log_p / M_LN2, FLT_MAX));
}

static void mirostat_learn(struct sampler_state *state, const double *value, double feedback) {
    state->mu -= value[PARAM_MIROSTAT_LR] * (feedback - value[PARAM_MIROSTAT_ENT]);
}

const struct stage_info mirostat_stage = {
    .name = "mirostat",
    .place = PLACE_LAST,
    .effect = KEEPS_PREFIX,
    .params = {{PARAM_MIROSTAT, "mirostat", "0|1|2",
                "mirostat version: aim at a target surprise (0: off)", .high = 2, .whole = true},
               {PARAM_MIROSTAT_ENT, "mirostat-ent", "TAU",
                "mirostat's target, in bits (default: 5)", .initial = 5, .high = HUGE_VALUE},
               {PARAM_MIROSTAT_LR, "mirostat-lr", "ETA", "mirostat's learning rate (default: 0.1)",
                .initial = 0.1, .high = HUGE_VALUE}},
    .reference = mirostat_reference,
    .fast = mirostat_fast,
    .partial = mirostat_partial,
    .start = mirostat_start,
    .feedback = mirostat_feedback,
    .learn = mirostat_learn,
};

/* Adaptive-p drops nothing. It draws by how near each token's p is to a target, which moves to make
 * up for the tokens drawn so far. */

static bool adaptive_is_on(const struct settings *settings) {
    return settings->value[PARAM_ADAPTIVE_TARGET] >= 0;
}

static double adaptive_target(const struct pass *pass) {
    const struct sampler_state *state = &pass->sampler->now.state;
    double recent = state->adaptive_sum / state->adaptive_weight;
    return fmin(fmax(2 * pass->value[PARAM_ADAPTIVE_TARGET] - recent, 0), 1);
}

static void adaptive_keep_all(const struct pass *pass) {
    (void)pass;
}

static double adaptive_rescore(const struct pass *pass, double p) {
    return adaptive_logit(p, adaptive_target(pass));
}

static int32_t adaptive_draw(const struct pass *pass) {
    return gumbel_argmax_adaptive(pass->ranking, pass->draw, adaptive_target(pass)).token;
}

static void adaptive_start(struct sampler_state *state, const double *value) {
    state->adaptive_weight = 1 / (1 - value[PARAM_ADAPTIVE_DECAY]);
    state->adaptive_sum = value[PARAM_ADAPTIVE_TARGET] * state->adaptive_weight;
}

static double adaptive_feedback(double log_p) {
    return rounded_feedback(exp(log_p));
}

static void adaptive_learn(struct sampler_state *state, const double *value, double feedback) {
    state->adaptive_sum = feedback + value[PARAM_ADAPTIVE_DECAY] * state->adaptive_sum;
    state->adaptive_weight = 1 + value[PARAM_ADAPTIVE_DECAY] * state->adaptive_weight;
}

const struct stage_info adaptive_stage = {
    .name = "adaptive_p",
    .letter = 'a',
    .place = PLACE_LAST,
    .effect = RESCORES,
    .params = {{PARAM_ADAPTIVE_TARGET, "adaptive-target", "P",
                "favour tokens whose p is near P (-1: off)", .initial = -1, .low = -HUGE_VALUE,
                .high = 1},
               {PARAM_ADAPTIVE_DECAY, "adaptive-decay", "D",
                "how slowly that target adapts (default: 0.9)", .initial = 0.9, .high = 0.99}},
    .is_on = adaptive_is_on,
    .reference = adaptive_keep_all,
    .fast = adaptive_keep_all,
    .partial = partial_give_up,
    .start = adaptive_start,
    .feedback = adaptive_feedback,
    .learn = adaptive_learn,
    .rescore = adaptive_rescore,
    .fast_draw = adaptive_draw,
};
