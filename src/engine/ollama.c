/* ollama's Go sampler, at commit f63eea3d2. */
#include "engine/engine.h"
#include "engine/parts/dense.h"
#include "engine/parts/emulator.h"

#include <math.h>

#define MIN_TEMP 1e-7F

__extension__ typedef unsigned __int128 uint128;

struct ollama {
    struct emulator base;
    uint128 generator;
    bool weighed; /* `pool.weights` holds the softmax, which later cuts do not renew */
};

/* Go's PCG with DXSM output, and the 24 bits of it that Float32 takes. */
static float next_uniform(uint128 *state) {
    *state = *state * ((uint128)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645) +
             ((uint128)0x5851F42D4C957F2D << 64 | 0x14057B7EF767814F);
    uint64_t bits = (uint64_t)(*state >> 64);
    bits = (bits ^ bits >> 32) * 0xDA942042E4DD58B5;
    bits = (bits ^ bits >> 48) * ((uint64_t)*state | 1);
    return (float)(bits >> 32 & 0xFFFFFF) * 0x1p-24F;
}

static void order_row(struct pool *pool, uint32_t k, struct interval wanted) {
    if (k < pool->size) {
        go_heap_select(pool_row(pool), pool->size, k, pool->ranked);
    } else {
        dense_list(pool_row(pool), pool->size, pool->ranked);
        go_sort(pool->ranked, pool->size, wanted);
    }
}

/* The row is sorted whether or not top-k is on. */
static void sort(struct ollama *self) {
    struct pool *pool = &self->base.pool;
    if (pool->items)
        return;
    uint32_t k = emulator_top_k(&self->base);
    pool_rank(pool, k);
    pool_list_ranked(pool, k, order_row, k);
}

static void weigh(struct ollama *self) {
    struct pool *pool = &self->base.pool;
    if (self->weighed)
        return;
    self->weighed = true;
    sort(self);
    float sum = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        sum += pool->weights[i] = (float)exp((double)(pool->items[i].logit - pool->items[0].logit));
    dense_divide(pool->weights, pool->count, sum, pool->weights);
}

static bool temperature(struct ollama *self, struct error *error) {
    struct pool *pool = &self->base.pool;
    float temp = flag_value(&self->base, PARAM_TEMP);
    if (temp == 0) {
        pool_keep_only(pool, ranking_top(pool->ranking).token);
        return true;
    }
    sort(self);
    return pool_divide(pool, fmaxf(temp, MIN_TEMP), error) &&
           (isfinite(pool->items[0].logit) ||
            fail(error, "the logits overflow float32 at this --temp, which ollama refuses too"));
}

static void top_p(struct pool *pool, float p) {
    float sum = 0;
    uint32_t kept = 0;
    while (kept < pool->count && (p == 1 || sum <= p))
        sum += pool->weights[kept++];
    pool->count = kept;
}

static void min_p(struct pool *pool, float p) {
    uint32_t kept = 1;
    while (kept < pool->count && pool->weights[kept] >= pool->weights[0] * p)
        kept++;
    pool->count = kept;
}

static bool step(struct emulator *emulator, enum stage stage, struct error *error) {
    struct ollama *self = (struct ollama *)emulator;
    if (stage == STAGE_TEMPERATURE)
        return temperature(self, error);
    if (stage == STAGE_TOP_K) {
        sort(self);
        return true;
    }
    weigh(self);
    if (stage == STAGE_TOP_P)
        top_p(&emulator->pool, flag_value(emulator, PARAM_TOP_P));
    else
        min_p(&emulator->pool, flag_value(emulator, PARAM_MIN_P));
    return true;
}

static bool draw(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error) {
    struct ollama *self = (struct ollama *)emulator;
    struct pool *pool = &emulator->pool;
    (void)detail, (void)error;
    weigh(self);
    float total = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        total += pool->weights[i];
    float goal = next_uniform(&self->generator) * total;
    uint32_t index = 0;
    float sum = pool->weights[0];
    while (sum < goal)
        sum += pool->weights[++index];
    choice->p = pool->weights[index] / total;
    choice->token = pool_take(pool, index);
    return true;
}

static void begin_row(struct emulator *emulator) {
    ((struct ollama *)emulator)->weighed = false;
}

static bool start(struct emulator *emulator, struct error *error) {
    uint64_t seed = emulator->settings->seed;
    ((struct ollama *)emulator)->generator = (uint128)seed << 64 | (seed ^ 0x9E3779B9);
    emulator->sampler.sequential = flag_value(emulator, PARAM_TEMP) != 0;
    if (!emulator->sampler.sequential)
        emulator_keep_steps(emulator, 1U << STAGE_TEMPERATURE);
    return seed <= INT64_MAX || fail(error, "--seed: ollama takes 0 to 2^63-1");
}

static struct sampler *create(const struct settings *settings, const struct context *context,
                              struct error *error) {
    static const struct rules rules = {.size = sizeof(struct ollama),
                                       .start = start,
                                       .begin_row = begin_row,
                                       .step = step,
                                       .draw = draw};
    return emulator_new(&rules, settings, context, error);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TEMP] = 0.8;
    settings->value[PARAM_TOP_K] = 40;
    settings->value[PARAM_TOP_P] = 0.9;
    preset_order(settings, (const enum stage[]){STAGE_TOP_K, STAGE_TEMPERATURE, STAGE_TOP_P,
                                                STAGE_MIN_P, STAGE_COUNT});
}

static const char *caveat(const struct settings *settings) {
    float temp = (float)settings->value[PARAM_TEMP];
    return temp > 0 && temp < MIN_TEMP ? "ollama raises a --temp below 1e-7 to 1e-7" : NULL;
}

const struct engine ollama_engine = {
    .name = "ollama",
    .params = PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_TOP_P) |
              PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_SEED),
    .max_seed = INT32_MAX,
    .preset = preset,
    .create = create,
    .caveat = caveat,
};
