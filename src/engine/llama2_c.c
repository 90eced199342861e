/* llama2.c's run.c at commit 350e04fe3, as its default `make` builds it, on glibc. */
#include "engine/engine.h"
#include "engine/parts/dense.h"
#include "engine/parts/emulator.h"

#include <math.h>

/* Once the pool is listed, `pool.weights` holds the candidates' probabilities in the whole row. */
struct llama2_c {
    struct emulator base;
    uint64_t generator;
};

/* xorshift*, of which the first 24 bits are used. */
static float next_uniform(uint64_t *state) {
    *state ^= *state >> 12;
    *state ^= *state << 25;
    *state ^= *state >> 27;
    return (float)(*state * 0x2545F4914F6CDD1D >> 40) * 0x1p-24F;
}

static float softmax_total(struct pool *pool, float top) {
    return dense_running_sum(pool_row(pool), pool->size, top, 1, INFINITY).sum;
}

/* Lists the tokens with p >= floor, holding p in place of the logit. Where none is left, llama2.c
 * reads outside its array; the top stays here. */
static void list_probable(struct pool *pool, float floor) {
    struct candidate top = ranking_top(pool->ranking);
    float total = softmax_total(pool, top.logit);
    /* The slack is far more than rounding could need; below 2^-120, p loses its precision. */
    float gap = floor < 0x1p-120F ? -INFINITY : fminf(logf(floor * total) - 0.01F, 0);
    pool_keep_from(pool, nextafterf(top.logit + gap, -INFINITY));
    for (uint32_t i = 0; i < pool->count; i++)
        pool->items[i].logit = expf(pool->items[i].logit - top.logit) / total;
    pool_keep_from(pool, floor);
    if (pool->count == 0)
        pool->items[pool->count++] = (struct candidate){top.token, 1 / total};
}

/* glibc's qsort is a merge sort, so equal probabilities stay in id order. */
static void top_p(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    float p = flag_value(emulator, PARAM_TOP_P);
    float floor = flag_value(emulator, PARAM_EPS);
    list_probable(pool, floor < 0 ? (1 - p) / (float)(pool->size - 1) : floor);
    sort_stable(pool->items, pool->count, pool->spare);
    const float *logits = pool_row(pool);
    uint32_t kept = 0;
    float sum = 0;
    for (; kept < pool->count && sum <= p; kept++) {
        sum += pool->weights[kept] = pool->items[kept].logit;
        pool->items[kept].logit = logits[pool->items[kept].token];
    }
    pool->count = kept;
}

static bool step(struct emulator *emulator, enum stage stage, struct error *error) {
    struct pool *pool = &emulator->pool;
    float temp = flag_value(emulator, PARAM_TEMP);
    if (stage == STAGE_TOP_P) {
        top_p(emulator);
    } else if (temp == 0) {
        pool_keep_only(pool, ranking_top(pool->ranking).token);
        pool->weights[0] = 1;
    } else {
        return pool_divide(pool, temp, error);
    }
    return true;
}

/* If rounding leaves the row's sum below the coin, llama2.c gives the last token, masked or not. */
static void draw_from_row(struct pool *pool, float coin, struct choice *choice) {
    const float *logits = pool_row(pool);
    float top = ranking_top(pool->ranking).logit;
    float total = softmax_total(pool, top);
    uint32_t token = dense_running_sum(logits, pool->size, top, total, coin).token;
    choice->token = (int32_t)(token < pool->size ? token : pool->size - 1);
    choice->p = expf(logits[choice->token] - top) / total;
}

static void draw_from_list(struct pool *pool, float coin, struct choice *choice) {
    float total = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        total += pool->weights[i];
    uint32_t index = 0;
    float sum = pool->weights[0];
    while (sum <= coin * total && index + 1 < pool->count)
        sum += pool->weights[++index];
    choice->token = pool->items[index].token;
    choice->p = pool->weights[index] / total;
}

static bool draw(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error) {
    (void)detail, (void)error;
    float coin = next_uniform(&((struct llama2_c *)emulator)->generator);
    (emulator->pool.items ? draw_from_list : draw_from_row)(&emulator->pool, coin, choice);
    return true;
}

static bool has_nucleus(const struct settings *settings) {
    float p = (float)settings->value[PARAM_TOP_P];
    return (float)settings->value[PARAM_TEMP] != 0 && p > 0 && p < 1;
}

static bool start(struct emulator *emulator, struct error *error) {
    uint64_t seed = emulator->settings->seed;
    ((struct llama2_c *)emulator)->generator = seed;
    emulator->sampler.sequential = flag_value(emulator, PARAM_TEMP) != 0;
    if (!has_nucleus(emulator->settings))
        emulator_keep_steps(emulator, 1U << STAGE_TEMPERATURE);
    return (seed >= 1 && seed <= INT32_MAX) ||
           fail(error, "--seed: llama2.c takes 1 to 2147483647 (for 0 it reads the clock)");
}

static struct sampler *create(const struct settings *settings, const struct context *context,
                              struct error *error) {
    static const struct rules rules = {
        .size = sizeof(struct llama2_c), .start = start, .step = step, .draw = draw};
    return emulator_new(&rules, settings, context, error);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TOP_P] = 0.9;
    settings->value[PARAM_EPS] = EPS_AUTO;
    preset_order(settings, (const enum stage[]){STAGE_TEMPERATURE, STAGE_TOP_P, STAGE_COUNT});
}

static const char *caveat(const struct settings *settings) {
    return settings_given(settings, PARAM_EPS) && !has_nucleus(settings)
               ? "--eps has no effect: llama2.c has a floor only while top-p is on"
               : NULL;
}

const struct engine llama2_c_engine = {
    .name = "llama2.c",
    .params = PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_P) | PARAM_BIT(PARAM_EPS) |
              PARAM_BIT(PARAM_SEED),
    .max_seed = INT32_MAX,
    .preset = preset,
    .create = create,
    .caveat = caveat,
};
