/* gemma.cpp at commit 3ed403e, under --deterministic, on a CPU with AVX2. */
#include "engine/engine.h"
#include "engine/parts/aes_counter.h"
#include "engine/parts/dense.h"
#include "engine/parts/discrete.h"
#include "engine/parts/emulator.h"
#include "engine/parts/vector_exp.h"

enum { LANES = 8 };

struct gemma_cpp {
    struct emulator base;
    struct aes_counter generator;
};

/* Its argmax keeps the first top in each lane of two vectors. The lowest lane wins, and within a
 * lane the second vector. */
static int tie_place(int32_t token) {
    return token % LANES * 2 + (token / LANES % 2 == 0);
}

static void argmax(struct pool *pool) {
    pool_keep_from(pool, ranking_top(pool->ranking).logit);
    for (uint32_t i = 1; i < pool->count; i++)
        if (tie_place(pool->items[i].token) < tie_place(pool->items[0].token))
            pool->items[0] = pool->items[i];
    pool->count = 1;
}

/* The id is stored in the low half of the logit as a double, which leaves 21 significant bits. */
static struct candidate packed(struct candidate item) {
    double wide = item.logit;
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    bits &= ~(uint64_t)UINT32_MAX;
    memcpy(&wide, &bits, sizeof wide);
    return (struct candidate){item.token, (float)wide};
}

/* The id adds to the magnitude: ties go to the higher id if positive, to the lower if negative. */
static void top_k(struct pool *pool, uint32_t k) {
    float edge = rank_logit(ranking_nth(pool->ranking, k));
    pool_keep_from(pool, edge - fabsf(edge) * 0x1p-19F);
    uint32_t count = 0;
    for (uint32_t i = pool->count; i-- > 0;)
        if (!signbit(pool->items[i].logit))
            pool->ranked[count++] = packed(pool->items[i]);
    for (uint32_t i = 0; i < pool->count; i++)
        if (signbit(pool->items[i].logit))
            pool->ranked[count++] = packed(pool->items[i]);
    pool->items = pool->ranked;
    sort_stable(pool->items, count, pool->spare);
    pool->count = k < count ? k : count;
}

static float inverse_temperature(const struct emulator *emulator) {
    return 1 / flag_value(emulator, PARAM_TEMP);
}

static bool step(struct emulator *emulator, enum stage stage, struct error *error) {
    struct pool *pool = &emulator->pool;
    if (stage == STAGE_BIAS) {
        pool_open(pool);
        emulator_mask(emulator);
        return pool_close(pool, error);
    }
    uint32_t k = emulator_top_k(emulator);
    if (stage == STAGE_TEMPERATURE) /* only an infinite factor outlasts the normalizing */
        pool->count = isinf(inverse_temperature(emulator)) ? 1 : pool->count;
    else if (k == 1 && !emulator_runs(emulator, STAGE_BIAS))
        argmax(pool);
    else
        top_k(pool, k);
    return true;
}

/* 1/T scales the exponentials, not the logits, so it changes only how they round. */
static void softmax(struct pool *pool, float factor) {
    for (uint32_t i = 0; i < pool->count; i++)
        pool->weights[i] = pool->items[i].logit - pool->items[0].logit;
    highway_exp(pool->weights, pool->count);
    dense_multiply(pool->weights, pool->count, factor);
    dense_multiply(pool->weights, pool->count,
                   1 / (float)sum_in_double(pool->weights, pool->count));
}

/* Each position in the sequence has a stream of its own. An unknown prompt counts as one token. */
static bool draw(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error) {
    struct pool *pool = &emulator->pool;
    (void)detail, (void)error;
    size_t prompt = emulator->context->prompt->count;
    uint64_t bits = aes_counter_first(&((struct gemma_cpp *)emulator)->generator,
                                      (prompt ? prompt : 1) + pool->row.number);
    softmax(pool, inverse_temperature(emulator));
    uint32_t index = cxx_discrete(pool->weights, pool->count, cxx_uniform(bits));
    choice->token = pool->items[index].token;
    choice->p = pool->weights[index];
    return true;
}

static bool start(struct emulator *emulator, struct error *error) {
    aes_counter_init(&((struct gemma_cpp *)emulator)->generator);
    double k = emulator->settings->value[PARAM_TOP_K];
    return (k >= 1 && k <= emulator->pool.size) ||
           fail(error, "--top-k: gemma.cpp takes 1 to the size of the vocabulary, %u",
                emulator->pool.size);
}

static struct sampler *create(const struct settings *settings, const struct context *context,
                              struct error *error) {
    static const struct rules rules = {
        .size = sizeof(struct gemma_cpp), .start = start, .step = step, .draw = draw};
    return emulator_new(&rules, settings, context, error);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TOP_K] = 1;
    preset_order(settings, (const enum stage[]){STAGE_TOP_K, STAGE_TEMPERATURE, STAGE_COUNT});
}

static const char *caveat(const struct settings *settings) {
    double temp = settings->value[PARAM_TEMP];
    return temp != 0 && temp != 1
               ? "--temp has no effect: gemma.cpp divides by it after the exponential"
               : NULL;
}

const struct engine gemma_cpp_engine = {
    .name = "gemma.cpp",
    .params = PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_ALLOW) |
              PARAM_BIT(PARAM_BAN),
    .preset = preset,
    .create = create,
    .caveat = caveat,
};
