#include "engine/llama_cpp/llama_cpp.h"

#include "base/checked.h"
#include "engine/engine.h"
#include "engine/parts/discrete.h"

/* The next seed, 2^32 - 1, asks llama.cpp for a random one. */
#define MAX_SEED (UINT32_MAX - 1)

#define MIROSTAT_STAGES                                                                            \
    (STAGE_BIT(STAGE_BIAS) | STAGE_BIT(STAGE_TEMPERATURE) | STAGE_BIT(STAGE_MIROSTAT))

_Static_assert(sizeof(struct llama_cpp_generators) <= MAX_GENERATOR_SIZE, "the largest generator");

static void toss_xtc_coin(struct llama_cpp_generators *generators) {
    generators->xtc_coin = cxx_uniform_float(mt19937_next(&generators->xtc));
}

static void choose(struct emulator *emulator, struct choice *choice) {
    if (emulator->xtc_coin_used) {
        toss_xtc_coin(emulator->progress->generator);
        emulator->progress->state.xtc_draws++;
    }
    llama_cpp_draw(emulator, choice);
}

/* `saves_draws` makes a partial row put the generator's position in doubt. That holds for XTC's
 * generator in every version, but not for the draw's if every row takes a number. */
static bool draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                 const struct row *row, bool detail, struct choice *choice, struct error *error) {
    bool unknown_before = sampler->drawn.generator_unknown;
    bool ok = emulator_draw(sampler, workspace, row, detail, choice, error);
    if (row->list && llama_cpp_always_draws(&sampler->settings))
        sampler->drawn.generator_unknown = unknown_before;
    return ok;
}

/* The stages that llama.cpp leaves out although ours would run, some only once rounded to float. */
static bool is_idle(const struct settings *settings, enum stage stage) {
    switch (stage) {
    case STAGE_PENALTIES:
        return settings->value[PARAM_REPEAT_LAST_N] < 0 ||
               (setting_value(settings, PARAM_REPEAT_PENALTY) == 1 &&
                setting_value(settings, PARAM_FREQUENCY_PENALTY) == 0 &&
                setting_value(settings, PARAM_PRESENCE_PENALTY) == 0);
    case STAGE_DRY:
        return setting_value(settings, PARAM_DRY_MULTIPLIER) == 0;
    case STAGE_XTC:
        return setting_value(settings, PARAM_XTC_PROBABILITY) == 0 ||
               setting_value(settings, PARAM_XTC_THRESHOLD) > 0.5F;
    case STAGE_TOP_N_SIGMA:
    case STAGE_MIN_P:
        return setting_value(settings, stage_param(stage)) <= 0;
    case STAGE_TYPICAL:
    case STAGE_TOP_P:
        return setting_value(settings, stage_param(stage)) >= 1;
    default:
        return stage == STAGE_ADAPTIVE && !settings_lists(settings, stage);
    }
}

/* Mirostat has a chain of its own, whatever --samplers lists. */
static size_t choose_steps(const struct settings *settings, enum stage *steps, size_t count) {
    if (settings_stage_on(settings, STAGE_MIROSTAT)) {
        count = keep_steps(steps, count, STAGE_BIT(STAGE_BIAS));
        if (setting_value(settings, PARAM_TEMP) != 1)
            steps[count++] = STAGE_TEMPERATURE;
        steps[count++] = STAGE_MIROSTAT;
        return count;
    }
    uint64_t running = 0;
    for (size_t i = 0; i < count; i++)
        running |= is_idle(settings, steps[i]) ? 0 : STAGE_BIT(steps[i]);
    return keep_steps(steps, count, running);
}

static void start(struct sampler_state *state, const double *value) {
    float rest = 1 - (float)value[PARAM_ADAPTIVE_DECAY];
    state->mu = 2 * (float)value[PARAM_MIROSTAT_ENT];
    state->adaptive_sum = (float)value[PARAM_ADAPTIVE_TARGET] / rest;
    state->adaptive_weight = 1 / rest;
}

static bool seed_generator(void *generator, uint64_t seed, const struct sampler_state *state,
                           uint32_t vocab_size, struct error *error) {
    (void)vocab_size;
    struct llama_cpp_generators *generators = generator;
    if (seed > MAX_SEED)
        return fail(error,
                    "--seed: llama.cpp takes 0 to %u; in its logs, 4294967295 means a random seed, "
                    "the same as -1",
                    MAX_SEED);
    mt19937_seed(&generators->draw, (uint32_t)seed);
    generators->xtc = generators->draw;
    mt19937_skip(&generators->draw, 2 * state->draws);
    mt19937_skip(&generators->xtc, state->xtc_draws);
    toss_xtc_coin(generators);
    return true;
}

static bool always(const struct settings *settings) {
    (void)settings;
    return true;
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TEMP] = 0.8;
    settings->value[PARAM_TOP_K] = 40;
    settings->value[PARAM_TOP_P] = 0.95;
    settings->value[PARAM_MIN_P] = 0.05;
    if (llama_cpp_has(settings, LLAMA_CPP_LONE_DRAW))
        settings->value[PARAM_DRY_LAST_N] = 64;
}

static bool check(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    (void)vocab_size;
    static const enum param windows[] = {PARAM_REPEAT_LAST_N, PARAM_DRY_LAST_N};
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        if (llama_cpp_has(settings, LLAMA_CPP_LONE_DRAW) && settings->value[windows[i]] < 0)
            return fail(error, "--%s: %s does not take a negative value; give a number of tokens",
                        param_info(windows[i])->name, settings->engine->name);
    return !llama_cpp_has(settings, LLAMA_CPP_GREEDY_ENDING) || settings->breakers.count <= 64 ||
           fail(error,
                "--dry-sequence-breaker: %s uses only the first 64 distinct ones; give those",
                settings->engine->name);
}

static bool mirostat_ignores_a_flag(const struct settings *settings) {
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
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
    if (settings_stage_on(settings, STAGE_ADAPTIVE) && !settings_lists(settings, STAGE_ADAPTIVE))
        return "llama.cpp ignores --adaptive-target unless --samplers lists adaptive_p";
    if (settings->value[PARAM_XTC_PROBABILITY] > 0 && settings->value[PARAM_XTC_THRESHOLD] > 0.5)
        return "llama.cpp turns XTC off at an --xtc-threshold above 0.5";
    return NULL;
}

#define PARAMS                                                                                     \
    (PARAM_BIT(PARAM_LOGIT_BIAS) | PARAM_BIT(PARAM_REPEAT_PENALTY) |                               \
     PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY) |                      \
     PARAM_BIT(PARAM_REPEAT_LAST_N) | PARAM_BIT(PARAM_DRY_MULTIPLIER) |                            \
     PARAM_BIT(PARAM_DRY_BASE) | PARAM_BIT(PARAM_DRY_ALLOWED_LENGTH) |                             \
     PARAM_BIT(PARAM_DRY_LAST_N) | PARAM_BIT(PARAM_DRY_BREAKER) | PARAM_BIT(PARAM_TOP_N_SIGMA) |   \
     PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_TYPICAL) | PARAM_BIT(PARAM_TOP_P) |                  \
     PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_XTC_PROBABILITY) | PARAM_BIT(PARAM_XTC_THRESHOLD) |  \
     PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_DYNATEMP_RANGE) | PARAM_BIT(PARAM_DYNATEMP_EXP) |     \
     PARAM_BIT(PARAM_MIROSTAT) | PARAM_BIT(PARAM_MIROSTAT_ENT) | PARAM_BIT(PARAM_MIROSTAT_LR) |    \
     PARAM_BIT(PARAM_ADAPTIVE_TARGET) | PARAM_BIT(PARAM_ADAPTIVE_DECAY) |                          \
     PARAM_BIT(PARAM_MIN_KEEP) | PARAM_BIT(PARAM_SAMPLERS) | PARAM_BIT(PARAM_SEED))

/* What all versions share. */
#define AT_REVISION(its_revision)                                                                  \
    .revision = (its_revision), .saves_draws = true, .params = PARAMS, .max_seed = MAX_SEED,       \
    .preset = preset, .check = check, .draw = draw, .kept = emulator_kept,                         \
    .rules = {[STAGE_BIAS] = llama_cpp_bias,         [STAGE_PENALTIES] = llama_cpp_penalties,      \
              [STAGE_DRY] = llama_cpp_dry,           [STAGE_TOP_N_SIGMA] = llama_cpp_top_n_sigma,  \
              [STAGE_TOP_K] = llama_cpp_top_k,       [STAGE_TYPICAL] = llama_cpp_typical,          \
              [STAGE_TOP_P] = llama_cpp_top_p,       [STAGE_MIN_P] = llama_cpp_min_p,              \
              [STAGE_XTC] = llama_cpp_xtc,           [STAGE_TEMPERATURE] = llama_cpp_temperature,  \
              [STAGE_MIROSTAT] = llama_cpp_mirostat, [STAGE_ADAPTIVE] = llama_cpp_adapt},          \
    .choose = choose, .caveat = caveat, .choose_steps = choose_steps,                              \
    .generator_size = sizeof(struct llama_cpp_generators), .seed = seed_generator,                 \
    .uses_generator = always, .start = start

/* A month stands for the newest build that we ran from that month or before. */
static const struct engine versions[] = {
    {.name = "llama.cpp@2026-05", AT_REVISION(LLAMA_CPP_B9222)},
    {.name = "llama.cpp@2026-06", AT_REVISION(LLAMA_CPP_UNSORTED_SIGMA)},
    {.name = "llama.cpp@2026-07", AT_REVISION(LLAMA_CPP_UNSORTED_SIGMA)},
    {.name = "llama.cpp@2026-08", AT_REVISION(LLAMA_CPP_LONE_DRAW)},
    {.name = "llama.cpp@2026-09", AT_REVISION(LLAMA_CPP_LONE_DRAW)},
    {.name = "llama.cpp@2026-10", AT_REVISION(LLAMA_CPP_LONE_DRAW)},
    {.name = "llama.cpp@2026-11", AT_REVISION(LLAMA_CPP_GREEDY_ENDING)},
    {.name = "llama.cpp@2026-12", AT_REVISION(LLAMA_CPP_GREEDY_ENDING)},
    {0},
};

const struct engine llama_cpp_engine = {
    .name = "llama.cpp", .versions = versions, AT_REVISION(LLAMA_CPP_B9222)};
