/* The order and rules of vLLM 0.35, with our own draw: its random numbers come from the GPU. */
#include "engine/engine.h"
#include "engine/parts/torch.h"
#include "sampler/draw.h"
#include "sampler/history.h"

#include <math.h>

#define MAX_BIAS 100
#define MIN_TEMP 0.01F

struct vllm {
    struct emulator base;
    struct tally history, output; /* with the prompt, and without */
};

static bool penalize(struct vllm *self, struct error *error) {
    struct pool *pool = &self->base.pool;
    float repeat = flag_value(&self->base, PARAM_REPEAT_PENALTY);
    pool_open(pool);
    for (uint32_t i = 0; i < self->history.seen_count; i++) {
        float *logit = pool_find(pool, self->history.seen[i]);
        uint32_t count = tally_count(&self->output, self->history.seen[i]);
        *logit *= *logit > 0 ? 1 / repeat : repeat;
        *logit -= flag_value(&self->base, PARAM_FREQUENCY_PENALTY) * (float)count;
        *logit -= count ? flag_value(&self->base, PARAM_PRESENCE_PENALTY) : 0;
    }
    return pool_close(pool, error);
}

static float min_p_edge(const struct emulator *emulator) {
    return pool_top(&emulator->pool) + logf(flag_value(emulator, PARAM_MIN_P));
}

static bool step(struct emulator *emulator, enum stage stage, struct error *error) {
    struct pool *pool = &emulator->pool;
    float temp = flag_value(emulator, PARAM_TEMP);
    switch (stage) {
    case STAGE_BIAS:
        return torch_bias(emulator, MAX_BIAS, error);
    case STAGE_PENALTIES:
        return penalize((struct vllm *)emulator, error);
    case STAGE_TEMPERATURE:
        return torch_temperature(pool, temp == 0 ? 0 : fmaxf(temp, MIN_TEMP), error);
    case STAGE_MIN_P:
        pool_keep_from(pool, min_p_edge(emulator));
        break;
    case STAGE_TOP_K:
        torch_top_k(pool, emulator_top_k(emulator));
        break;
    default: /* top-k and top-p share one sort, made before either */
        torch_top_p(pool, 1 - flag_value(emulator, PARAM_TOP_P), min_p_edge(emulator));
    }
    return true;
}

static bool draw(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error) {
    struct ranking *ranking = pool_to_ranking(&emulator->pool, error);
    if (!ranking)
        return false;
    choice->token =
        gumbel_argmax(ranking, draw_for(emulator->settings->seed, emulator->pool.row.number)).token;
    if (detail)
        choice->p = exp(ranking_log_p(ranking, choice->token));
    return true;
}

static void remember(struct emulator *emulator, int32_t token) {
    struct vllm *self = (struct vllm *)emulator;
    if (self->history.pushed >= emulator->context->prompt->count)
        tally_push(&self->output, token);
    tally_push(&self->history, token);
}

static bool check_ranges(const double *value, struct error *error) {
    if (value[PARAM_TEMP] > 2)
        return fail(error, "--temp: vLLM takes 0 to 2");
    if (value[PARAM_TOP_K] < -1)
        return fail(error, "--top-k: vLLM takes no value below -1");
    if (value[PARAM_TOP_P] == 0)
        return fail(error, "--top-p: vLLM takes only values above 0");
    if (fabs(value[PARAM_FREQUENCY_PENALTY]) > 2)
        return fail(error, "--frequency-penalty: vLLM takes -2 to 2");
    if (fabs(value[PARAM_PRESENCE_PENALTY]) > 2)
        return fail(error, "--presence-penalty: vLLM takes -2 to 2");
    return true;
}

static bool start(struct emulator *emulator, struct error *error) {
    struct vllm *self = (struct vllm *)emulator;
    if (flag_value(emulator, PARAM_TEMP) == 0)
        emulator_keep_steps(emulator, TORCH_GREEDY_STAGES);
    emulator->sampler.sequential = emulator_runs(emulator, STAGE_PENALTIES);
    return check_ranges(emulator->settings->value, error) &&
           tally_init(&self->history, emulator->pool.size, -1, error) &&
           tally_init(&self->output, emulator->pool.size, -1, error);
}

static void stop(struct emulator *emulator) {
    tally_free(&((struct vllm *)emulator)->history);
    tally_free(&((struct vllm *)emulator)->output);
}

static struct sampler *create(const struct settings *settings, const struct context *context,
                              struct error *error) {
    static const struct rules rules = {.size = sizeof(struct vllm),
                                       .start = start,
                                       .stop = stop,
                                       .step = step,
                                       .draw = draw,
                                       .remember = remember};
    return emulator_new(&rules, settings, context, error);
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
            return "vLLM holds a --logit-bias within -100 and 100; --ban masks a token";
    return NULL;
}

const struct engine vllm_engine = {
    .name = "vllm",
    .params = TORCH_PARAMS | PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY),
    .max_seed = UINT64_MAX,
    .note =
        "--as vllm has vLLM's order and rules, but our draw: its kept sets match, not its seeds",
    .preset = preset,
    .create = create,
    .caveat = caveat,
};
