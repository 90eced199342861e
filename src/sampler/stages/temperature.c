/* The temperature, fixed or moved by the entropy. 0 keeps the top alone. */
#include "sampler/fast.h"
#include "sampler/partial.h"

/* A dynamic temperature that is less sure than this is left to the reference. */
#define MAX_TEMPERATURE_ERROR 1e-4

/* The rounding of dynamic_temperature itself: pow, and three operations. */
#define TEMPERATURE_ROUNDING 1e-15

/* The mean under p of a token's nats below the top is at most the entropy, so ln 2^24. */
#define MAX_MEAN_DEPTH 17

/* Error bounds in nats are multiplied by the temperature, and below this they might underflow. */
#define LEAST_FAST_TEMPERATURE 1e-200

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_TEMP] != 1 || settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

static bool is_fixed(const struct pass *pass) {
    return pass->value[PARAM_DYNATEMP_RANGE] == 0;
}

/* For `count` candidates, at least 2. It never falls as the entropy rises. */
static double dynamic_temperature(const double *value, double entropy, uint32_t count) {
    double low = fmax(0, value[PARAM_TEMP] - value[PARAM_DYNATEMP_RANGE]);
    double high = value[PARAM_TEMP] + value[PARAM_DYNATEMP_RANGE];
    return low + (high - low) * pow(fmin(entropy / log(count), 1), value[PARAM_DYNATEMP_EXP]);
}

static void reference(const struct pass *pass) {
    struct sorted *list = pass->list;
    double temperature = pass->value[PARAM_TEMP];
    if (!is_fixed(pass))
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

static void fast(const struct pass *pass) {
    double temperature = is_fixed(pass) ? pass->value[PARAM_TEMP] : temperature_from_entropy(pass);
    if (temperature == 0)
        ranking_keep_to(pass->ranking, 0);
    else
        ranking_set_temperature(pass->ranking, temperature);
    pass->ranking->needs_reference |= temperature > 0 && temperature < LEAST_FAST_TEMPERATURE;
}

static void partial(const struct pass *pass) {
    const struct sample_sampler *sampler = pass->sampler;
    const struct engine *engine = sampler->settings.engine;
    double temperature = pass->value[PARAM_TEMP];
    if (engine)
        temperature = engine_temperature(engine, temperature);
    /* At 0, llama.cpp leaves the other tokens in its list at -inf, where later stages count them.
     */
    bool counted =
        engine && temperature == 0 && sampler->steps[sampler->step_count - 1] != STAGE_TEMPERATURE;
    if (!is_fixed(pass) || counted)
        partial_give_up(pass);
    else if (temperature == 0)
        partial_keep(pass, partial_cut_at_count(pass, 1));
    else
        pass->list->temperature = temperature;
}

static double limit(struct ranking *input, int32_t token) {
    (void)input, (void)token;
    return 0;
}

static const struct param_info params[] = {
    {PARAM_TEMP, "temp", "T", "divide the logits by T (default: 1; 0: greedy)", .initial = 1,
     .high = HUGE_VALUE, .alias = "temperature", .limit = limit, .keeping = KEPT_ABOVE},
    {PARAM_DYNATEMP_RANGE, "dynatemp-range", "D",
     "change the temperature by up to D, according to the entropy", .high = HUGE_VALUE},
    {PARAM_DYNATEMP_EXP, "dynatemp-exp", "X", "the exponent of that entropy (default: 1)",
     .initial = 1, .high = HUGE_VALUE},
};

const struct stage_info temperature_stage = {
    .name = "temperature",
    .aliases = {"temp"},
    .letter = 't',
    .place = PLACE_LISTED,
    .effect = SETS_TEMPERATURE,
    .params = params,
    .is_on = is_on,
    .reference = reference,
    .fast = fast,
    .partial = partial,
    .ignores_earlier_cuts = is_fixed,
};
