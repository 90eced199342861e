/* vLLM 0.35. The bare name has the PyTorch form of its top-k and top-p, and our own draw.
 * vllm@0.35 has the Triton kernels and the seeded draw of its V2 runner. */
#include "engine/engine.h"
#include "engine/parts/gpu.h"
#include "engine/parts/torch.h"
#include "engine/vllm_triton.h"

#include <math.h>

#define MAX_BIAS 100
#define MAX_LISTED 1024
#define MIN_TEMP 0.01F

static void penalties(struct emulator *emulator) {
    const struct history *history = &emulator->sampler->history;
    float repeat = flag_value(emulator, PARAM_REPEAT_PENALTY);
    candidates_open(&emulator->array);
    for (size_t i = 0; i < history->counts.count; i++) {
        float *logit = candidates_find(&emulator->array, history->counts.at[i].token);
        uint64_t count = token_table_get(&history->output_counts, history->counts.at[i].token);
        *logit *= *logit > 0 ? 1 / repeat : repeat;
        *logit -= flag_value(emulator, PARAM_FREQUENCY_PENALTY) * (float)count;
        *logit -= count ? flag_value(emulator, PARAM_PRESENCE_PENALTY) : 0;
    }
    emulator_close(emulator);
}

static float min_p_edge(const struct emulator *emulator) {
    return candidates_top(&emulator->array) + logf(flag_value(emulator, PARAM_MIN_P));
}

static void min_p(struct emulator *emulator) {
    candidates_keep_from(&emulator->array, min_p_edge(emulator));
}

static void min_p_on_gpu(struct emulator *emulator) {
    gpu_note_edge(emulator, min_p_edge(emulator), gpu_logit_error(emulator));
    min_p(emulator);
}

static void temperature_on_gpu(struct emulator *emulator) {
    (is_not_greedy(&emulator->sampler->settings) ? torch_temperature : gpu_keep_top)(emulator);
}

static void top_k(struct emulator *emulator) {
    torch_top_k(&emulator->array, emulator_top_k(emulator));
}

/* Top-k and top-p share one sort, made before either. */
static void top_p(struct emulator *emulator) {
    torch_top_p(emulator, 1 - flag_value(emulator, PARAM_TOP_P), min_p_edge(emulator));
}

static void choose(struct emulator *emulator, struct choice *choice) {
    struct ranking *ranking = candidates_to_ranking(&emulator->array, emulator->error);
    emulator->failed = !ranking;
    if (!ranking)
        return;
    choice->token = gumbel_argmax(ranking, draw_for(emulator->sampler->settings.seed,
                                                    emulator->array.row.number))
                        .token;
    if (emulator->detail)
        choice->p = exp(ranking_log_p(ranking, choice->token));
}

static double temperature(double asked) {
    return (float)asked == 0 ? 0 : fmaxf((float)asked, MIN_TEMP);
}

static bool check(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    const double *value = settings->value;
    (void)vocab_size;
    if (value[PARAM_TEMP] > 2)
        return fail(error, "--temp: vLLM takes 0 to 2");
    if (value[PARAM_TOP_K] < -1)
        return fail(error, "--top-k: vLLM does not take a value below -1");
    return torch_check_request(settings, "vLLM", error);
}

/* The V2 runner has room for so many ids in a request. */
static bool check_with_lists(const struct settings *settings, uint32_t vocab_size,
                             struct error *error) {
    uint32_t allowed = 0;
    for (uint32_t token = 0; settings->allow.count && token < vocab_size; token++)
        allowed += id_set_has(&settings->allow, (int32_t)token);
    if (allowed > MAX_LISTED || settings->biases.count > MAX_LISTED)
        return fail(error, "--%s: vLLM takes at most %d tokens",
                    allowed > MAX_LISTED ? "allow" : "logit-bias", MAX_LISTED);
    return check(settings, vocab_size, error);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_REPEAT_LAST_N] = -1;
    preset_order(settings, (const enum stage[]){STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_MIN_P,
                                                STAGE_TOP_K, STAGE_TOP_P, STAGE_COUNT});
}

static const char *caveat(const struct settings *settings) {
    float temp = (float)settings->value[PARAM_TEMP];
    if (temp > 0 && temp < MIN_TEMP)
        return "vLLM raises a --temp below 0.01 to 0.01";
    for (size_t i = 0; i < settings->biases.count; i++)
        if (fabs(settings->biases.at[i].amount) > MAX_BIAS)
            return "vLLM clamps --logit-bias to the range -100 to 100; use --ban to remove a token";
    return NULL;
}

#define SHARED_FIELDS                                                                              \
    .params =                                                                                      \
        TORCH_PARAMS | PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY),     \
    .preset = preset, .draw = emulator_draw, .caveat = caveat, .choose_steps = torch_steps,        \
    .temperature = temperature, .keeps_ties = true, .max_bias = MAX_BIAS, .ignores_prompt = true

static const struct engine versions[] = {
    {
        .name = "vllm@0.35",
        .revision = 1,
        SHARED_FIELDS,
        .max_seed = INT64_MAX,
        .kept = triton_kept,
        .rules = {[STAGE_BIAS] = torch_bias,
                  [STAGE_MIN_TOKENS] = emulator_ban,
                  [STAGE_BAN_SEQUENCE] = emulator_ban,
                  [STAGE_PENALTIES] = penalties,
                  [STAGE_TEMPERATURE] = temperature_on_gpu,
                  [STAGE_MIN_P] = min_p_on_gpu,
                  [STAGE_TOP_K] = triton_top_k,
                  [STAGE_TOP_P] = triton_top_p},
        .choose = triton_choose,
        .check = check_with_lists,
        .counts_prompt = true,
        .on_gpu = true,
    },
    {0},
};

const struct engine vllm_engine = {
    .name = "vllm",
    .versions = versions,
    SHARED_FIELDS,
    .max_seed = UINT64_MAX,
    .note = "--as vllm keeps the same tokens as vLLM, but a seed draws different ones; use --as "
            "vllm@0.35 to match vLLM's seeds too",
    .kept = emulator_kept,
    .rules = {TORCH_RULES, [STAGE_PENALTIES] = penalties, [STAGE_MIN_P] = min_p,
              [STAGE_TOP_K] = top_k, [STAGE_TOP_P] = top_p},
    .choose = choose,
    .check = check,
};
