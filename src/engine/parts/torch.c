#include "engine/parts/torch.h"

#include "engine/parts/dense.h"
#include "engine/parts/vector_exp.h"

#include <math.h>

enum { LANES = 8 };

size_t torch_steps(const struct settings *settings, enum stage *steps, size_t count) {
    uint64_t greedy = STAGE_BIT(STAGE_TEMPERATURE);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        greedy |= stage_info(stage)->effect == EDITS_LOGITS ? STAGE_BIT(stage) : 0;
    return is_not_greedy(settings) ? count : keep_steps(steps, count, greedy);
}

void torch_bias(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    struct pool *pool = &emulator->pool;
    const struct bias *biases = settings->biases.at;
    double limit = settings->engine->max_bias ? settings->engine->max_bias : INFINITY;
    pool_open(pool);
    emulator_mask(emulator);
    for (size_t i = 0; i < settings->biases.count; i++)
        pool->weights[biases[i].token] =
            pool->logits[biases[i].token] + (float)fmin(fmax(biases[i].amount, -limit), limit);
    for (size_t i = 0; i < settings->biases.count; i++)
        pool->logits[biases[i].token] = pool->weights[biases[i].token];
    emulator_close(emulator);
}

void torch_temperature(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    struct pool *pool = &emulator->pool;
    float temp = (float)engine_temperature(settings->engine, settings->value[PARAM_TEMP]);
    if (temp > 0)
        emulator->failed = !pool_divide(pool, temp, emulator->error);
    else
        pool_keep_only(pool, ranking_top(pool->ranking).token);
}

/* A row is summed in the lanes of a vector, unless it is shorter than one. */
static uint32_t lane_mask(uint32_t size) {
    return size < LANES ? 0 : LANES - 1;
}

static float fold_lanes(float lanes[LANES]) {
    for (int width = LANES / 2; width > 0; width /= 2)
        for (int i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    return lanes[0];
}

static float exponentiate(struct pool *pool, float top) {
    if (!pool->items)
        pool_keep_from(pool, -INFINITY);
    for (uint32_t i = 0; i < pool->count; i++)
        pool->weights[i] = pool->items[i].logit - top;
    sleef_exp(pool->weights, pool->count);
    float lanes[LANES] = {0};
    uint32_t mask = lane_mask(pool->size);
    for (uint32_t i = 0; i < pool->count; i++)
        lanes[(uint32_t)pool->items[i].token & mask] += pool->weights[i];
    return fold_lanes(lanes);
}

void torch_softmax(struct pool *pool) {
    float total = exponentiate(pool, pool_top(pool));
    dense_multiply(pool->weights, pool->count, 1 / total);
}

void torch_log_softmax(struct pool *pool) {
    float top = pool_top(pool);
    float log_total = logf(exponentiate(pool, top));
    for (uint32_t i = 0; i < pool->count; i++)
        pool->weights[i] = pool->items[i].logit - top - log_total;
}

void torch_softmax_run(float *logits, uint32_t count, uint32_t first, uint32_t size, float top) {
    for (uint32_t i = 0; i < count; i++)
        logits[i] -= top;
    sleef_exp(logits, count);
    float lanes[LANES] = {0};
    for (uint32_t i = 0; i < count; i++)
        lanes[(first + i) & lane_mask(size)] += logits[i];
    dense_multiply(logits, count, 1 / fold_lanes(lanes));
}

static const struct candidate *sorted_copy(struct pool *pool) {
    memcpy(pool->ranked, pool->items, pool->count * sizeof *pool->items);
    sort_stable(pool->ranked, pool->count, pool->spare);
    return pool->ranked;
}

float torch_top_k(struct pool *pool, uint32_t k) {
    if (k >= pool->count)
        return -INFINITY;
    float least =
        pool->items ? sorted_copy(pool)[k - 1].logit : rank_logit(ranking_nth(pool->ranking, k));
    pool_keep_from(pool, least);
    return least;
}

/* It selects with a heap where the row is at least 64 times as long as k. */
const struct candidate *torch_top_ranked(struct pool *pool, uint32_t k) {
    if ((uint64_t)k * 64 <= pool->size) {
        cxx_partial_sort_row(pool_row(pool), pool->size, k, pool->spare);
    } else {
        dense_list(pool_row(pool), pool->size, pool->spare);
        cxx_nth_element(pool->spare, pool->size, k - 1);
        cxx_sort(pool->spare, k - 1, (struct interval){0, k});
    }
    pool->tie_broken = true;
    return pool->spare;
}

/* Masks the tokens that torch.sort, which is std::sort of the whole row, puts in these places of
 * a rising order. */
static void mask_places(struct pool *pool, struct interval places, float masked_below) {
    const float *logits = pool_row(pool);
    struct candidate *row = pool->spare;
    for (uint32_t i = 0; i < pool->size; i++)
        row[i] = (struct candidate){(int32_t)i, logits[i] < masked_below ? INFINITY : -logits[i]};
    cxx_sort(row, pool->size, places);
    pool->tie_broken = true;
    pool_open(pool);
    for (uint32_t place = places.first; place < places.end; place++)
        *pool_find(pool, row[place].token) = -INFINITY;
}

void torch_top_p(struct emulator *emulator, float tail, float masked_below) {
    struct pool *pool = &emulator->pool;
    pool_keep_from(pool, -INFINITY);
    uint32_t count = pool->count;
    const struct candidate *falling = sorted_copy(pool);
    for (uint32_t i = 0; i < count; i++)
        pool->weights[i] = falling[count - 1 - i].logit;
    torch_softmax_run(pool->weights, count, pool->size - count, pool->size, falling[0].logit);

    uint32_t kept = count;
    double mass = pool->weights[0];
    while (kept > 1 && (float)mass <= tail)
        mass += pool->weights[count - --kept];
    if (emulator->top_p_keeps)
        kept = emulator->top_p_keeps < count ? emulator->top_p_keeps : count;
    float edge = falling[kept - 1].logit;
    uint32_t tied = kept;
    while (tied < count && falling[tied].logit == edge)
        tied++;
    if (tied > kept)
        mask_places(pool, (struct interval){pool->size - tied, pool->size - kept}, masked_below);
    pool_keep_from(pool, edge);
}
