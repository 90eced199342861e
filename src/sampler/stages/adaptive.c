/* Adaptive-p drops nothing. It draws by how near each token's p is to a target, which moves to make
 * up for the tokens drawn so far. */
#include "sampler/partial.h"
#include "sampler/rules.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_ADAPTIVE_TARGET] >= 0;
}

static double target_of(const struct pass *pass) {
    const struct sampler_state *state = &pass->sampler->now.state;
    double recent = state->adaptive_sum / state->adaptive_weight;
    return fmin(fmax(2 * pass->value[PARAM_ADAPTIVE_TARGET] - recent, 0), 1);
}

static void keep_all(const struct pass *pass) {
    (void)pass;
}

static double rescore(const struct pass *pass, double p) {
    return adaptive_logit(p, target_of(pass));
}

static int32_t fast_adaptive_draw(const struct pass *pass) {
    return gumbel_argmax_adaptive(pass->ranking, pass->draw, target_of(pass)).token;
}

static void start(struct sampler_state *state, const double *value) {
    state->adaptive_weight = 1 / (1 - value[PARAM_ADAPTIVE_DECAY]);
    state->adaptive_sum = value[PARAM_ADAPTIVE_TARGET] * state->adaptive_weight;
}

static double probability(double log_p) {
    return rounded_feedback(exp(log_p));
}

static void learn(struct sampler_state *state, const double *value, double feedback) {
    state->adaptive_sum = feedback + value[PARAM_ADAPTIVE_DECAY] * state->adaptive_sum;
    state->adaptive_weight = 1 + value[PARAM_ADAPTIVE_DECAY] * state->adaptive_weight;
}

static const struct param_info params[] = {
    {PARAM_ADAPTIVE_TARGET, "adaptive-target", "P", "favour tokens whose p is near P (-1: off)",
     .initial = -1, .low = -HUGE_VALUE, .high = 1},
    {PARAM_ADAPTIVE_DECAY, "adaptive-decay", "D", "how slowly that target adapts (default: 0.9)",
     .initial = 0.9, .high = 0.99},
};

const struct stage_info adaptive_stage = {
    .name = "adaptive_p",
    .letter = 'a',
    .place = PLACE_LAST,
    .effect = RESCORES,
    .params = params,
    .is_on = is_on,
    .reference = keep_all,
    .fast = keep_all,
    .partial = partial_give_up,
    .start = start,
    .feedback = probability,
    .learn = learn,
    .rescore = rescore,
    .fast_draw = fast_adaptive_draw,
};
