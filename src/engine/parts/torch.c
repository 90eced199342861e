#include "engine/parts/torch.h"

#include "engine/parts/dense.h"
#include "engine/parts/vector_exp.h"

#include <math.h>

enum { LANES = 8 };

bool torch_bias(struct emulator *emulator, double limit, struct error *error) {
    struct pool *pool = &emulator->pool;
    const struct bias *biases = emulator->settings->biases.at;
    size_t count = emulator->settings->biases.count;
    pool_open(pool);
    emulator_mask(emulator);
    for (size_t i = 0; i < count; i++)
        pool->weights[biases[i].token] =
            pool->logits[biases[i].token] + (float)fmin(fmax(biases[i].amount, -limit), limit);
    for (size_t i = 0; i < count; i++)
        pool->logits[biases[i].token] = pool->weights[biases[i].token];
    return pool_close(pool, error);
}

bool torch_temperature(struct pool *pool, float temp, struct error *error) {
    if (temp > 0)
        return pool_divide(pool, temp, error);
    pool_keep_only(pool, ranking_top(pool->ranking).token);
    return true;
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

/* Masks the tokens that torch.sort, which is std::sort of the whole row, puts in these places of
 * a rising order. */
static void mask_places(struct pool *pool, struct interval places, float masked_below) {
    const float *logits = pool_row(pool);
    struct candidate *row = pool->spare;
    for (uint32_t i = 0; i < pool->size; i++)
        row[i] = (struct candidate){(int32_t)i, logits[i] < masked_below ? INFINITY : -logits[i]};
    cxx_sort(row, pool->size, places);
    pool_open(pool);
    for (uint32_t place = places.first; place < places.end; place++)
        *pool_find(pool, row[place].token) = -INFINITY;
}

void torch_top_p(struct pool *pool, float tail, float masked_below) {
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
    float edge = falling[kept - 1].logit;
    uint32_t tied = kept;
    while (tied < count && falling[tied].logit == edge)
        tied++;
    if (tied > kept)
        mask_places(pool, (struct interval){pool->size - tied, pool->size - kept}, masked_below);
    pool_keep_from(pool, edge);
}
