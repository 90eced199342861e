#include "engine/parts/pool.h"

#include "engine/parts/dense.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static void use_own_logits(struct pool *pool) {
    pool->row.logits = pool->logits;
    pool->row.dtype = DTYPE_F32;
    pool->row.list = NULL;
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
    const struct top_list *list = pool->row.list;
    if (list) {
        dense_fill(pool->logits, pool->size, -INFINITY);
        for (uint32_t i = 0; i < list->count; i++)
            pool->logits[list->ids[i]] = list->logits[i];
    } else if (pool->row.dtype == DTYPE_F32) {
        return pool->row.logits;
    } else if (pool->row.dtype == DTYPE_BF16) {
        widen(pool->row.logits, DTYPE_BF16, pool->size, pool->logits);
    } else {
        widen(pool->row.logits, DTYPE_F16, pool->size, pool->logits);
    }
    use_own_logits(pool);
    return pool->logits;
}

bool pool_load(struct pool *pool, struct sample_workspace *workspace, const struct row *row,
               struct error *error) {
    size_t room = (size_t)workspace->size + 1;
    if (!workspace->engine_scratch &&
        !(workspace->engine_scratch =
              calloc(room, 3 * sizeof(struct candidate) + 3 * sizeof(float))))
        return fail_memory(error);
    struct candidate *lists = workspace->engine_scratch;
    float *floats = (float *)(lists + 3 * room);
    *pool = (struct pool){.size = workspace->size,
                          .count = workspace->size,
                          .ranking = workspace->ranking,
                          .row = *row,
                          .list = lists,
                          .ranked = lists + room,
                          .spare = lists + 2 * room,
                          .logits = floats,
                          .weights = floats + room,
                          .places = (uint32_t *)(floats + 2 * room)};
    if (!ranking_load(pool->ranking, row, error))
        return false;
    /* Engines apply a grammar's mask by writing -inf into the row. */
    if (row->mask) {
        pool_open(pool);
        for (uint32_t token = 0; token < pool->size; token++)
            pool->logits[token] = row_allows(row, token) ? pool->logits[token] : -INFINITY;
        pool->row.mask = NULL;
    }
    return true;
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
    pool->tie_broken |= tied;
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

void pool_note_ties(struct pool *pool) {
    for (uint32_t i = 1; i < pool->count && pool->items[i].logit > -INFINITY; i++)
        pool->tie_broken |= pool->items[i].logit == pool->items[i - 1].logit;
}

bool pool_has_overflowed(const struct pool *pool) {
    bool numbers = true;
    for (uint32_t i = 0; pool->items && i < pool->count; i++)
        numbers &= pool->items[i].logit < INFINITY;
    return !numbers || pool_top(pool) == -INFINITY;
}

/* A set needs no order, so the sort that was put off is skipped unless an edge splits a tie. */
static void settle_as_a_set(struct pool *pool) {
    uint32_t live = 0, first = UINT32_MAX, end = 0;
    for (uint32_t i = 0; pool->put_off && i < pool->count; i++) {
        uint32_t place = (uint32_t)pool->items[i].token;
        if (pool->items[i].logit > -INFINITY) {
            live++;
            first = place < first ? place : first;
            end = place < end ? end : place + 1;
        }
    }
    const struct candidate *ranked = pool->ranked;
    if (live == 0 || live != end - first || ranked[end - 1].logit == ranked[end].logit ||
        (first > 0 && ranked[first - 1].logit == ranked[first].logit)) {
        pool_settle(pool);
        return;
    }
    for (uint32_t i = 0; i < pool->count; i++)
        pool->items[i].token = ranked[pool->items[i].token].token;
}

struct ranking *pool_to_ranking(struct pool *pool, struct error *error) {
    if (!pool->items)
        return pool->ranking;
    settle_as_a_set(pool);
    if (ranking_load_list(pool->ranking, pool->items, pool->count))
        return pool->ranking;
    error_set(error, "the logits overflow in the engine's float32 arithmetic");
    return NULL;
}
