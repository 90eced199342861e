/* generate(do_sample=True) of transformers 5.27 on the CPU, after torch.manual_seed. */
#include "engine/engine.h"
#include "engine/parts/mt19937.h"
#include "engine/parts/torch.h"
#include "sampler/history.h"

#include <math.h>

struct transformers {
    struct emulator base;
    struct mt19937 generator;
    struct tally history;
    float top_k_edge; /* of the row in hand, or -inf if top-k is off */
};

static bool penalize(struct transformers *self, struct error *error) {
    struct pool *pool = &self->base.pool;
    float penalty = flag_value(&self->base, PARAM_REPEAT_PENALTY);
    pool_open(pool);
    for (uint32_t i = 0; i < self->history.seen_count; i++) {
        float *logit = pool_find(pool, self->history.seen[i]);
        *logit = *logit < 0 ? *logit * penalty : *logit / penalty;
    }
    return pool_close(pool, error);
}

/* Keeps the candidates whose weight is at least `least`, and all that have the top logit. */
static void keep_probable(struct pool *pool, float least) {
    float top = pool_top(pool);
    for (uint32_t i = 0; i < pool->count; i++)
        if (pool->weights[i] < least && pool->items[i].logit < top)
            pool->items[i].logit = -INFINITY;
    pool_keep_from(pool, -INFINITY);
}

static void min_p(struct pool *pool, float p) {
    torch_softmax(pool);
    float most = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        most = pool->weights[i] > most ? pool->weights[i] : most;
    keep_probable(pool, p * most);
}

/* Leaves ln p in the weights. PyTorch takes these exponentials from MKL, whose last bit is its
 * own, so its entropy too may differ in the last bit. */
static float entropy_of(struct pool *pool) {
    torch_log_softmax(pool);
    double sum = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        sum -= pool->weights[i] > -INFINITY ? pool->weights[i] * expf(pool->weights[i]) : 0;
    return (float)sum;
}

static void eta(struct pool *pool, float cutoff) {
    float least = fminf(cutoff, sqrtf(cutoff) * expf(-entropy_of(pool)));
    torch_softmax(pool);
    keep_probable(pool, least);
}

/* `order` holds indexes of the list, by rising distance from the entropy. */
static void typical(struct pool *pool, float p) {
    float entropy = entropy_of(pool);
    struct candidate *order = pool->ranked;
    for (uint32_t i = 0; i < pool->count; i++)
        order[i] = (struct candidate){(int32_t)i, -fabsf(-pool->weights[i] - entropy)};
    sort_stable(order, pool->count, pool->spare);
    for (uint32_t i = 0; i < pool->count; i++)
        pool->weights[i] = pool->items[order[i].token].logit;
    torch_softmax_run(pool->weights, pool->count, 0, pool->size, pool_top(pool));

    uint32_t last = 0;
    double mass = pool->weights[0];
    while ((float)mass < p && last + 1 < pool->count)
        mass += pool->weights[++last];
    for (uint32_t i = last + 1; i < pool->count; i++)
        if (order[i].logit < order[last].logit)
            pool->items[order[i].token].logit = -INFINITY;
    pool_keep_from(pool, -INFINITY);
}

static bool step(struct emulator *emulator, enum stage stage, struct error *error) {
    struct transformers *self = (struct transformers *)emulator;
    struct pool *pool = &emulator->pool;
    switch (stage) {
    case STAGE_BIAS:
        return torch_bias(emulator, INFINITY, error);
    case STAGE_PENALTIES:
        return penalize(self, error);
    case STAGE_TEMPERATURE:
        return torch_temperature(pool, flag_value(emulator, PARAM_TEMP), error);
    case STAGE_TOP_K:
        self->top_k_edge = torch_top_k(pool, emulator_top_k(emulator));
        break;
    case STAGE_TOP_P:
        torch_top_p(pool, (float)(1 - emulator->settings->value[PARAM_TOP_P]), self->top_k_edge);
        break;
    case STAGE_MIN_P:
        min_p(pool, flag_value(emulator, PARAM_MIN_P));
        break;
    case STAGE_TYPICAL:
        typical(pool, flag_value(emulator, PARAM_TYPICAL));
        break;
    case STAGE_EPSILON:
        torch_softmax(pool);
        keep_probable(pool, flag_value(emulator, PARAM_EPSILON));
        break;
    default:
        eta(pool, flag_value(emulator, PARAM_ETA));
    }
    return true;
}

static double next_uniform(struct mt19937 *generator) {
    uint64_t high = mt19937_next(generator) & 0x1FFFFF;
    return (double)(high << 32 | mt19937_next(generator)) * 0x1p-53;
}

/* torch.multinomial gives every token of the vocabulary an exponential q, and takes the greatest
 * p / q. As q is at least the uniform number that it comes from, most need no logarithm. */
static uint32_t multinomial(const struct pool *pool, struct mt19937 *generator) {
    uint32_t winner = 0;
    uint32_t served = 0;
    float best = -1;
    for (uint32_t i = 0; i < pool->count; i++) {
        uint32_t token = (uint32_t)pool->items[i].token;
        mt19937_skip(generator, 2 * (token - served));
        served = token + 1;
        double uniform = next_uniform(generator);
        if (pool->weights[i] < best * uniform * 0.999)
            continue;
        float score = pool->weights[i] / (float)-log1p(-uniform);
        if (score > best) {
            best = score;
            winner = i;
        }
    }
    mt19937_skip(generator, 2 * (pool->size - served));
    return winner;
}

static bool is_greedy(const struct emulator *emulator) {
    return flag_value(emulator, PARAM_TEMP) == 0;
}

static bool draw(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error) {
    struct pool *pool = &emulator->pool;
    (void)detail, (void)error;
    torch_softmax(pool);
    uint32_t index =
        is_greedy(emulator) ? 0 : multinomial(pool, &((struct transformers *)emulator)->generator);
    choice->token = pool->items[index].token;
    choice->p = pool->weights[index];
    return true;
}

static void remember(struct emulator *emulator, int32_t token) {
    tally_push(&((struct transformers *)emulator)->history, token);
}

static bool start(struct emulator *emulator, struct error *error) {
    struct transformers *self = (struct transformers *)emulator;
    const double *value = emulator->settings->value;
    if (value[PARAM_TOP_K] < 0)
        return fail(error, "--top-k: transformers takes no negative value; 0 turns it off");
    if (value[PARAM_TYPICAL] == 0)
        return fail(error, "--typical: transformers takes only values above 0");
    /* It passes over a cutoff of 1. */
    emulator_keep_steps(emulator, ~((unsigned)(value[PARAM_EPSILON] >= 1) << STAGE_EPSILON |
                                    (unsigned)(value[PARAM_ETA] >= 1) << STAGE_ETA));
    if (is_greedy(emulator))
        emulator_keep_steps(emulator, TORCH_GREEDY_STAGES);
    emulator->sampler.sequential = !is_greedy(emulator) || emulator_runs(emulator, STAGE_PENALTIES);
    self->top_k_edge = -INFINITY;
    mt19937_seed(&self->generator, (uint32_t)emulator->settings->seed);
    return tally_init(&self->history, emulator->pool.size, -1, error);
}

static void stop(struct emulator *emulator) {
    tally_free(&((struct transformers *)emulator)->history);
}

static struct sampler *create(const struct settings *settings, const struct context *context,
                              struct error *error) {
    static const struct rules rules = {.size = sizeof(struct transformers),
                                       .start = start,
                                       .stop = stop,
                                       .step = step,
                                       .draw = draw,
                                       .remember = remember};
    return emulator_new(&rules, settings, context, error);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TOP_K] = 50;
    settings->value[PARAM_REPEAT_LAST_N] = -1;
    preset_order(settings, (const enum stage[]){STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_TOP_K,
                                                STAGE_TOP_P, STAGE_MIN_P, STAGE_TYPICAL,
                                                STAGE_EPSILON, STAGE_ETA, STAGE_COUNT});
}

const struct engine transformers_engine = {
    .name = "transformers",
    .params =
        TORCH_PARAMS | PARAM_BIT(PARAM_TYPICAL) | PARAM_BIT(PARAM_EPSILON) | PARAM_BIT(PARAM_ETA),
    .max_seed = UINT32_MAX,
    .preset = preset,
    .create = create,
};
