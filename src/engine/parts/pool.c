#include "engine/parts/pool.h"

#include "engine/parts/dense.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

bool pool_init(struct pool *pool, const struct context *context, struct error *error) {
    uint32_t size = context->vocab_size;
    if (context->borrows) {
        *pool = (struct pool){.size = size};
        return true;
    }
    *pool = (struct pool){
        .size = size,
        .list = calloc(size, sizeof *pool->list),
        .ranked = calloc((size_t)size + 1, sizeof *pool->ranked),
        .spare = calloc(size, sizeof *pool->spare),
        .logits = calloc(size, sizeof *pool->logits),
        .weights = calloc(size, sizeof *pool->weights),
        .places = calloc(size, sizeof *pool->places),
    };
    if (!pool->list || !pool->ranked || !pool->spare || !pool->logits || !pool->weights ||
        !pool->places)
        return fail_memory(error);
    pool->ranking = ranking_new(size, context->kernel, error);
    return pool->ranking;
}

void pool_free(struct pool *pool) {
    ranking_free(pool->ranking);
    free(pool->list);
    free(pool->ranked);
    free(pool->spare);
    free(pool->logits);
    free(pool->weights);
    free(pool->places);
}

bool pool_load(struct pool *pool, const struct row *row, struct error *error) {
    pool->row = *row;
    pool->count = pool->size;
    pool->items = NULL;
    pool->put_off = NULL;
    return ranking_load(pool->ranking, row, error);
}

static void use_own_logits(struct pool *pool) {
    pool->row.logits = pool->logits;
    pool->row.dtype = DTYPE_F32;
}

static inline void widen(const uint16_t *restrict from, enum dtype dtype, uint32_t count,
                         float *restrict to) {
    enum { STEP = 16 }; /* a loop of fixed length, which compilers vectorize */
    size_t i = 0;
    for (; i + STEP <= count; i += STEP)
        for (size_t j = 0; j < STEP; j++)
            to[i + j] = dtype_load(from, dtype, i + j);
    for (; i < count; i++)
        to[i] = dtype_load(from, dtype, i);
}

const float *pool_row(struct pool *pool) {
    if (pool->row.dtype == DTYPE_F32)
        return pool->row.logits;
    if (pool->row.dtype == DTYPE_BF16)
        widen(pool->row.logits, DTYPE_BF16, pool->size, pool->logits);
    else
        widen(pool->row.logits, DTYPE_F16, pool->size, pool->logits);
    use_own_logits(pool);
    return pool->logits;
}

void pool_list(struct pool *pool) {
    if (pool->items)
        return;
    pool->items = pool->list;
    dense_list(pool_row(pool), pool->size, pool->items);
}

void pool_keep_from(struct pool *pool, float least) {
    least = fmaxf(least, -FLT_MAX);
    if (!pool->items) {
        pool->items = pool->list;
        pool->count = ranking_gather(pool->ranking, rank_through(least), pool->items);
        return;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        struct candidate item = pool->items[i];
        pool->items[kept] = item;
        kept += item.logit >= least;
    }
    pool->count = kept;
}

void pool_keep_only(struct pool *pool, int32_t token) {
    pool->items = pool->list;
    pool->items[0] = (struct candidate){token, row_logit(&pool->row, (uint32_t)token)};
    pool->count = 1;
}

/* One more than asked for is ranked, to show whether the last is tied. */
const struct candidate *pool_rank(struct pool *pool, uint32_t count) {
    rank_t last = count + 1 < pool->size ? ranking_nth(pool->ranking, count + 1) : RANK_LAST;
    uint32_t found = ranking_gather(pool->ranking, last, pool->ranked);
    sort_stable(pool->ranked, found, pool->spare);
    for (; found <= count; found++)
        pool->ranked[found] = (struct candidate){NO_TOKEN, -INFINITY};
    return pool->ranked;
}

void pool_list_ranked(struct pool *pool, uint32_t count, engine_sort *sort, uint32_t k) {
    pool->items = pool->list;
    pool->count = count;
    pool->put_off = sort;
    pool->put_off_k = k;
    for (uint32_t i = 0; i < count; i++)
        pool->items[i] = (struct candidate){(int32_t)i, pool->ranked[i].logit};
}

static bool is_tied(const struct pool *pool, uint32_t place) {
    const struct candidate *at = &pool->ranked[place];
    return at->token == NO_TOKEN || at->logit == at[1].logit ||
           (place > 0 && at->logit == at[-1].logit);
}

/* Replaces the places of `count` items by their tokens. */
static void name_items(struct pool *pool, struct candidate *items, uint32_t count) {
    if (!pool->put_off)
        return;
    struct interval wanted = {UINT32_MAX, 0};
    bool tied = false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = (uint32_t)items[i].token;
        tied = tied || is_tied(pool, place);
        wanted.first = place < wanted.first ? place : wanted.first;
        wanted.end = place < wanted.end ? wanted.end : place + 1;
    }
    if (tied)
        pool->put_off(pool, pool->put_off_k, wanted);
    for (uint32_t i = 0; i < count; i++)
        items[i].token = pool->ranked[items[i].token].token;
    pool->put_off = NULL;
}

int32_t pool_take(struct pool *pool, uint32_t index) {
    name_items(pool, &pool->items[index], 1);
    return pool->items[index].token;
}

void pool_settle(struct pool *pool) {
    name_items(pool, pool->items, pool->count);
}

void pool_open(struct pool *pool) {
    if (pool->items) {
        pool_settle(pool);
        for (uint32_t i = 0; i < pool->count; i++)
            pool->places[pool->items[i].token] = i;
    } else if (pool_row(pool) != pool->logits) {
        memcpy(pool->logits, pool->row.logits, pool->size * sizeof *pool->logits);
        use_own_logits(pool);
    }
}

float *pool_find(struct pool *pool, int32_t token) {
    if (!pool->items)
        return &pool->logits[token];
    uint32_t place = pool->places[token];
    return place < pool->count && pool->items[place].token == token ? &pool->items[place].logit
                                                                    : NULL;
}

bool pool_close(struct pool *pool, struct error *error) {
    return pool->items || ranking_load(pool->ranking, &pool->row, error) ||
           fail_in(error, "after the engine's masks and float32 arithmetic");
}

bool pool_divide(struct pool *pool, float divisor, struct error *error) {
    if (pool->items) {
        for (uint32_t i = 0; i < pool->count; i++)
            pool->items[i].logit /= divisor;
    } else {
        dense_divide(pool_row(pool), pool->size, divisor, pool->logits);
        use_own_logits(pool);
    }
    return pool_close(pool, error);
}

float pool_top(const struct pool *pool) {
    if (!pool->items)
        return ranking_top(pool->ranking).logit;
    float top = -INFINITY;
    for (uint32_t i = 0; i < pool->count; i++)
        top = pool->items[i].logit > top ? pool->items[i].logit : top;
    return top;
}

uint32_t pool_count_live(struct pool *pool) {
    if (!pool->items)
        return ranking_count(pool->ranking);
    uint32_t live = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        live += pool->items[i].logit > -INFINITY;
    return live;
}

struct ranking *pool_to_ranking(struct pool *pool, struct error *error) {
    if (!pool->items)
        return pool->ranking;
    pool_settle(pool);
    dense_fill(pool->logits, pool->size, -INFINITY);
    for (uint32_t i = 0; i < pool->count; i++)
        pool->logits[pool->items[i].token] = pool->items[i].logit;
    use_own_logits(pool);
    pool->items = NULL;
    return pool_close(pool, error) ? pool->ranking : NULL;
}
