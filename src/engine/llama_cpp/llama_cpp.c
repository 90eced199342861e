#include "engine/llama_cpp/llama_cpp.h"

#include "engine/engine.h"
#include "engine/parts/discrete.h"

#include <stdlib.h>

/* The next seed, 2^32 - 1, asks llama.cpp for a random one. */
#define MAX_SEED (UINT32_MAX - 1)

#define MIROSTAT_STAGES (1U << STAGE_BIAS | 1U << STAGE_TEMPERATURE | 1U << STAGE_MIROSTAT)

static void toss_xtc_coin(struct llama_cpp *self) {
    self->xtc_coin = cxx_uniform_float(mt19937_next(&self->xtc_generator));
}

static void begin_row(struct emulator *emulator) {
    struct llama_cpp *self = (struct llama_cpp *)emulator;
    self->sorted = self->xtc_coin_used = false;
}

static bool draw(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error) {
    struct llama_cpp *self = (struct llama_cpp *)emulator;
    (void)detail, (void)error;
    if (self->xtc_coin_used)
        toss_xtc_coin(self);
    llama_cpp_draw(self, choice);
    return true;
}

static void remember(struct emulator *emulator, int32_t token) {
    struct llama_cpp *self = (struct llama_cpp *)emulator;
    tally_push(&self->recent, token);
    if (self->dry)
        dry_push(self->dry, token);
}

static bool lists_adaptive_p(const struct settings *settings) {
    bool listed = false;
    for (size_t i = 0; i < settings->order_count; i++)
        listed |= settings->order[i] == STAGE_ADAPTIVE;
    return listed;
}

/* Mirostat has a chain of its own, whatever --samplers lists. */
static void choose_mirostat_steps(struct emulator *emulator) {
    struct sampler *sampler = &emulator->sampler;
    emulator_keep_steps(emulator, 1U << STAGE_BIAS);
    if (flag_value(emulator, PARAM_TEMP) != 1)
        sampler->steps[sampler->step_count++] = STAGE_TEMPERATURE;
    sampler->steps[sampler->step_count++] = STAGE_MIROSTAT;
}

/* The stages that llama.cpp leaves out although ours would run, some only once rounded to float. */
static unsigned idle_stages(const struct emulator *emulator) {
    bool no_penalty = flag_value(emulator, PARAM_REPEAT_PENALTY) == 1 &&
                      flag_value(emulator, PARAM_FREQUENCY_PENALTY) == 0 &&
                      flag_value(emulator, PARAM_PRESENCE_PENALTY) == 0;
    return (unsigned)(no_penalty || flag_value(emulator, PARAM_REPEAT_LAST_N) < 0)
               << STAGE_PENALTIES |
           (unsigned)(flag_value(emulator, PARAM_DRY_MULTIPLIER) == 0) << STAGE_DRY |
           (unsigned)(flag_value(emulator, PARAM_XTC_PROBABILITY) == 0) << STAGE_XTC |
           (unsigned)(flag_value(emulator, PARAM_TOP_N_SIGMA) <= 0) << STAGE_TOP_N_SIGMA |
           (unsigned)(flag_value(emulator, PARAM_TYPICAL) >= 1) << STAGE_TYPICAL |
           (unsigned)(flag_value(emulator, PARAM_TOP_P) >= 1) << STAGE_TOP_P |
           (unsigned)(flag_value(emulator, PARAM_MIN_P) <= 0) << STAGE_MIN_P |
           (unsigned)(flag_value(emulator, PARAM_XTC_THRESHOLD) > 0.5F) << STAGE_XTC |
           (unsigned)!lists_adaptive_p(emulator->settings) << STAGE_ADAPTIVE;
}

static bool start_history(struct llama_cpp *self, struct error *error) {
    const struct emulator *base = &self->base;
    if (emulator_runs(base, STAGE_DRY)) {
        self->dry = dry_new(base->settings, base->context, error);
        if (!self->dry)
            return false;
    }
    self->mu = 2 * flag_value(base, PARAM_MIROSTAT_ENT);
    float rest = 1 - flag_value(base, PARAM_ADAPTIVE_DECAY);
    self->p_sum = flag_value(base, PARAM_ADAPTIVE_TARGET) / rest;
    self->p_weight = 1 / rest;
    self->p_before_adapting = calloc(base->pool.size, sizeof *self->p_before_adapting);
    if (!self->p_before_adapting)
        return fail_memory(error);
    int64_t window = (int64_t)base->settings->value[PARAM_REPEAT_LAST_N];
    return tally_init(&self->recent, base->pool.size, window, error);
}

static bool start(struct emulator *emulator, struct error *error) {
    struct llama_cpp *self = (struct llama_cpp *)emulator;
    uint64_t seed = emulator->settings->seed;
    if (seed > MAX_SEED)
        return fail(error,
                    "--seed: llama.cpp takes 0 to %u; a log that shows the next had a random seed, "
                    "as -1 gives",
                    MAX_SEED);
    mt19937_seed(&self->generator, (uint32_t)seed);
    self->xtc_generator = self->generator;
    toss_xtc_coin(self);
    emulator->sampler.sequential = true;
    self->draws_discrete =
        emulator_runs(emulator, STAGE_MIROSTAT) || lists_adaptive_p(emulator->settings);
    if (emulator_runs(emulator, STAGE_MIROSTAT))
        choose_mirostat_steps(emulator);
    else
        emulator_keep_steps(emulator, ~idle_stages(emulator));
    return start_history(self, error);
}

static void stop(struct emulator *emulator) {
    struct llama_cpp *self = (struct llama_cpp *)emulator;
    tally_free(&self->recent);
    dry_free(self->dry);
    free(self->p_before_adapting);
}

static struct sampler *create(const struct settings *settings, const struct context *context,
                              struct error *error) {
    static const struct rules rules = {.size = sizeof(struct llama_cpp),
                                       .start = start,
                                       .stop = stop,
                                       .begin_row = begin_row,
                                       .step = llama_cpp_step,
                                       .draw = draw,
                                       .remember = remember};
    return emulator_new(&rules, settings, context, error);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TEMP] = 0.8;
    settings->value[PARAM_TOP_K] = 40;
    settings->value[PARAM_TOP_P] = 0.95;
    settings->value[PARAM_MIN_P] = 0.05;
}

static bool mirostat_ignores_a_flag(const struct settings *settings) {
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_info(param)->stage;
        if (settings_given(settings, param) && stage != STAGE_COUNT &&
            !(MIROSTAT_STAGES >> stage & 1) && settings_stage_on(settings, stage))
            return true;
    }
    return settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

static const char *caveat(const struct settings *settings) {
    if (settings_stage_on(settings, STAGE_MIROSTAT))
        return mirostat_ignores_a_flag(settings)
                   ? "with --mirostat, llama.cpp ignores every stage but --logit-bias and --temp"
                   : NULL;
    if (settings_stage_on(settings, STAGE_PENALTIES) && settings->value[PARAM_REPEAT_LAST_N] < 0)
        return "llama-completion turns the penalties off at --repeat-last-n -1; to match "
               "llama-server, give the size of its context";
    if (settings_stage_on(settings, STAGE_ADAPTIVE) && !lists_adaptive_p(settings))
        return "llama.cpp ignores --adaptive-target unless --samplers lists adaptive_p";
    if (settings->value[PARAM_XTC_PROBABILITY] > 0 && settings->value[PARAM_XTC_THRESHOLD] > 0.5)
        return "llama.cpp turns XTC off at an --xtc-threshold above 0.5";
    return NULL;
}

const struct engine llama_cpp_engine = {
    .name = "llama.cpp",
    .params = (PARAM_BIT(PARAM_COUNT) - 1) &
              ~(PARAM_BIT(PARAM_ALLOW) | PARAM_BIT(PARAM_BAN) | PARAM_BIT(PARAM_EPS) |
                PARAM_BIT(PARAM_EPSILON) | PARAM_BIT(PARAM_ETA)),
    .max_seed = MAX_SEED,
    .preset = preset,
    .create = create,
    .caveat = caveat,
};
