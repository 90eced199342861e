/* Sorting, softmax and top-p that match the behaviour of llama.cpp: the order of its ties and the
 * rounding of its sums. It picks a few candidates with a heap, and many with a bucket sort. */
#include "engine/llama_cpp/llama_cpp.h"
#include "engine/parts/dense.h"

#include <math.h>

enum {
    HEAP_LIMIT = 128,  /* a greater k gets the bucket sort */
    BUCKETS = 128,     /* over the logits from -10 to 10 */
    SHORT_LIST = 1024, /* top-p sorts a longer list in two tries, */
    FIRST_TRY = 256,   /* the first for only this many */
};

static int32_t raw_bucket(float logit) {
    return x86_int(6.4F * logit + 64);
}

/* Bucket 0 has the highest logits. A logit past 3.3e8 overflows, and lands in the last bucket. */
static uint32_t bucket_of(float logit) {
    int32_t raw = raw_bucket(logit);
    return BUCKETS - 1 - (uint32_t)(raw < 0 ? 0 : raw < BUCKETS ? raw : BUCKETS - 1);
}

/* Fills only the buckets that hold the best `k`, keeping the items' order. The last of them is then
 * sorted as by std::partial_sort, and the others as by std::sort. */
static void bucket_sort(const struct candidate *items, uint32_t count, uint32_t k,
                        struct interval wanted, struct candidate *sorted) {
    uint32_t starts[BUCKETS + 1] = {0};
    uint32_t ends[BUCKETS];
    for (uint32_t i = 0; i < count; i++)
        starts[bucket_of(items[i].logit) + 1]++;
    uint32_t used = 0;
    for (; starts[used] < k; used++) {
        starts[used + 1] += starts[used];
        ends[used] = starts[used];
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bucket = bucket_of(items[i].logit);
        if (bucket < used)
            sorted[ends[bucket]++] = items[i];
    }
    for (uint32_t bucket = 0; bucket < used; bucket++) {
        uint32_t first = starts[bucket];
        uint32_t size = starts[bucket + 1] - first;
        if (!intervals_meet((struct interval){first, first + size}, wanted))
            continue;
        if (bucket + 1 < used)
            cxx_sort(sorted + first, size, (struct interval){0, size});
        else
            cxx_partial_sort(sorted + first, size, k - first);
    }
}

static void order_row(struct pool *pool, uint32_t k, struct interval wanted) {
    if (k <= HEAP_LIMIT) {
        cxx_partial_sort_row(pool_row(pool), pool->size, k, pool->ranked);
    } else {
        dense_list(pool_row(pool), pool->size, pool->spare);
        bucket_sort(pool->spare, pool->size, k, wanted, pool->ranked);
    }
}

/* Whether the pool is still the row, and llama.cpp would put its logits in their true order. */
static bool can_rank(const struct pool *pool) {
    float top = pool->items ? INFINITY : ranking_top(pool->ranking).logit;
    return top < 0 || raw_bucket(top) >= 0;
}

static void sort_into_spare(struct pool *pool, uint32_t k) {
    bucket_sort(pool->items, pool->count, k, (struct interval){0, k}, pool->spare);
}

static void take_spare(struct pool *pool, uint32_t count) {
    memcpy(pool->items, pool->spare, count * sizeof *pool->items);
}

void llama_cpp_sort(struct emulator *emulator, uint32_t k) {
    struct pool *pool = &emulator->pool;
    if (can_rank(pool)) {
        pool_rank(pool, k);
        pool_list_ranked(pool, k, order_row, k);
    } else if (!emulator->sorted) {
        pool_list(pool);
        if (k <= HEAP_LIMIT) {
            cxx_partial_sort(pool->items, pool->count, k);
        } else {
            sort_into_spare(pool, k);
            take_spare(pool, k);
        }
        pool->count = k;
        pool_note_ties(pool);
    }
    pool->count = k;
    emulator->sorted = true;
}

float llama_cpp_top(const struct emulator *emulator) {
    const struct pool *pool = &emulator->pool;
    if (!pool->items)
        return ranking_top(pool->ranking).logit;
    float top = pool->items[0].logit;
    for (uint32_t i = 1; !emulator->sorted && i < pool->count; i++)
        top = top < pool->items[i].logit ? pool->items[i].logit : top;
    return top;
}

/* expf is slow when it underflows to 0. */
static float weight_of(float logit, float top) {
    return logit - top < -104 ? 0 : expf(logit - top);
}

void llama_cpp_exponentiate(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    float top = llama_cpp_top(emulator);
    pool_list(pool);
    for (uint32_t i = 0; i < pool->count; i++)
        pool->weights[i] = weight_of(pool->items[i].logit, top);
}

static float listed_total(struct emulator *emulator) {
    const struct pool *pool = &emulator->pool;
    llama_cpp_exponentiate(emulator);
    float total = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        total += pool->weights[i];
    return total;
}

void llama_cpp_softmax(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    float total = listed_total(emulator);
    dense_divide(pool->weights, pool->count, total, pool->weights);
}

/* Top-p's running sum over the sorted candidates. `total` is summed in their unsorted order. */
struct nucleus {
    float top, total, goal, mass;
    uint32_t count, min_keep;
};

/* Adds candidates until the mass reaches the goal (true) or the count reaches `end` (false). */
static bool grow(struct nucleus *nucleus, const struct candidate *sorted, uint32_t end) {
    while (nucleus->count < end) {
        nucleus->mass += weight_of(sorted[nucleus->count++].logit, nucleus->top) / nucleus->total;
        if (nucleus->mass >= nucleus->goal && nucleus->count >= nucleus->min_keep)
            return true;
    }
    return false;
}

static void top_p_of_row(struct pool *pool, struct nucleus *nucleus) {
    nucleus->total =
        nucleus->goal == 0
            ? 1
            : dense_running_sum(pool_row(pool), pool->size, nucleus->top, 1, INFINITY).sum;
    for (uint32_t tried = FIRST_TRY;; tried *= 8) {
        uint32_t end = tried < pool->size ? tried : pool->size;
        if (grow(nucleus, pool_rank(pool, end), end) || end == pool->size)
            break;
    }
    bool one_try = pool->size > SHORT_LIST && nucleus->count <= FIRST_TRY;
    pool_list_ranked(pool, nucleus->count, order_row, one_try ? FIRST_TRY : pool->size);
}

static void top_p_of_list(struct emulator *emulator, struct nucleus *nucleus) {
    struct pool *pool = &emulator->pool;
    nucleus->total = listed_total(emulator);
    if (emulator->sorted || pool->count <= SHORT_LIST) {
        llama_cpp_sort(emulator, pool->count);
        grow(nucleus, pool->items, pool->count);
    } else {
        sort_into_spare(pool, FIRST_TRY);
        if (!grow(nucleus, pool->spare, FIRST_TRY)) {
            sort_into_spare(pool, pool->count);
            grow(nucleus, pool->spare, pool->count);
        }
        take_spare(pool, nucleus->count);
        pool->count = nucleus->count;
        pool_note_ties(pool);
    }
    pool->count = nucleus->count;
}

void llama_cpp_top_p(struct emulator *emulator) {
    struct nucleus nucleus = {.top = llama_cpp_top(emulator),
                              .goal = flag_value(emulator, PARAM_TOP_P),
                              .min_keep = llama_cpp_min_keep(emulator)};
    if (emulator->top_p_keeps) {
        nucleus.goal = 0;
        nucleus.min_keep = emulator->top_p_keeps;
    }
    if (can_rank(&emulator->pool))
        top_p_of_row(&emulator->pool, &nucleus);
    else
        top_p_of_list(emulator, &nucleus);
    emulator->sorted = true;
}
