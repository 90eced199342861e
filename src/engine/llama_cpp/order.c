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

static void order_row(struct candidates *array, uint32_t k, struct interval wanted) {
    if (k <= HEAP_LIMIT) {
        cxx_partial_sort_row(candidates_row(array), array->size, k, array->ranked);
    } else {
        dense_list(candidates_row(array), array->size, array->spare);
        bucket_sort(array->spare, array->size, k, wanted, array->ranked);
    }
}

/* Whether the array is still the row, and llama.cpp would put its logits in their true order. */
static bool can_rank(const struct candidates *array) {
    float top = array->items ? INFINITY : ranking_top(array->ranking).logit;
    return top < 0 || raw_bucket(top) >= 0;
}

static void sort_into_spare(struct candidates *array, uint32_t k) {
    bucket_sort(array->items, array->count, k, (struct interval){0, k}, array->spare);
}

static void take_spare(struct candidates *array, uint32_t count) {
    memcpy(array->items, array->spare, count * sizeof *array->items);
}

void llama_cpp_sort(struct emulator *emulator, uint32_t k) {
    struct candidates *array = &emulator->array;
    if (can_rank(array)) {
        candidates_rank(array, k);
        candidates_list_ranked(array, k, order_row, k);
    } else if (!emulator->sorted) {
        candidates_list(array);
        if (k <= HEAP_LIMIT) {
            cxx_partial_sort(array->items, array->count, k);
        } else {
            sort_into_spare(array, k);
            take_spare(array, k);
        }
        array->count = k;
        candidates_note_ties(array);
    }
    array->count = k;
    emulator->sorted = true;
}

float llama_cpp_top(const struct emulator *emulator) {
    const struct candidates *array = &emulator->array;
    if (!array->items)
        return ranking_top(array->ranking).logit;
    float top = array->items[0].logit;
    for (uint32_t i = 1; !emulator->sorted && i < array->count; i++)
        top = top < array->items[i].logit ? array->items[i].logit : top;
    return top;
}

/* expf is slow when it underflows to 0. */
static float weight_of(float logit, float top) {
    return logit - top < -104 ? 0 : expf(logit - top);
}

void llama_cpp_exponentiate(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float top = llama_cpp_top(emulator);
    candidates_list(array);
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = weight_of(array->items[i].logit, top);
}

static float listed_total(struct emulator *emulator) {
    const struct candidates *array = &emulator->array;
    llama_cpp_exponentiate(emulator);
    float total = 0;
    for (uint32_t i = 0; i < array->count; i++)
        total += array->weights[i];
    return total;
}

void llama_cpp_softmax(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float total = listed_total(emulator);
    dense_divide(array->weights, array->count, total, array->weights);
}

/* Top-p's running sum over the sorted candidates. `total` is summed in their unsorted order. */
struct top_p_sum {
    float top, total, goal, mass;
    uint32_t count, min_keep;
};

/* Adds candidates until the mass reaches the goal (true) or the count reaches `end` (false). */
static bool grow(struct top_p_sum *nucleus, const struct candidate *sorted, uint32_t end) {
    while (nucleus->count < end) {
        nucleus->mass += weight_of(sorted[nucleus->count++].logit, nucleus->top) / nucleus->total;
        if (nucleus->mass >= nucleus->goal && nucleus->count >= nucleus->min_keep)
            return true;
    }
    return false;
}

/* Among the first `count` and the one after them. */
static bool has_tie(const struct candidate *ranked, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (ranked[i].logit == ranked[i + 1].logit)
            return true;
    return false;
}

/* How far top-p must follow the row. If min-p comes next, that is as far as min-p keeps. With a tie
 * there it is past the first try, since the order of ties depends on the number of tries. */
static uint32_t count_that_matters(struct emulator *emulator, float top) {
    struct candidates *array = &emulator->array;
    if (emulator->next_stage != STAGE_MIN_P || emulator->row->list)
        return array->size;
    float least = top + logf(flag_value(emulator, PARAM_MIN_P));
    uint32_t count = ranking_count_to(array->ranking, rank_through(least));
    count = count > llama_cpp_min_keep(emulator) ? count : llama_cpp_min_keep(emulator);
    count = count > 0 ? count : 1;
    if (count <= FIRST_TRY && count < array->size && has_tie(candidates_rank(array, count), count))
        count = FIRST_TRY + 1;
    return count < array->size ? count : array->size;
}

/* Whether top-p surely keeps `count` candidates, judged by the first `head` of the row. A float sum
 * cannot fall when a term is added anywhere, so the head's sum in any order is a lower bound on the
 * total: each addition loses at most 2^-24 of it. A greater total can only make top-p keep more. */
static bool surely_keeps(struct candidates *array, struct top_p_sum nucleus, uint32_t count,
                         uint32_t head) {
    const struct candidate *ranked = candidates_rank(array, head);
    double weight = 0;
    for (uint32_t i = 0; i < head; i++)
        weight += weight_of(ranked[i].logit, nucleus.top);
    nucleus.total = (float)(weight * (1 - 0x1p-24 * (head + 2)));
    return !grow(&nucleus, ranked, count - 1);
}

static void grow_in_row(struct candidates *array, struct top_p_sum *nucleus, uint32_t limit) {
    for (uint32_t head = limit, tries = 0; tries < 3 && head <= array->size / 16; tries++) {
        if (surely_keeps(array, *nucleus, limit, head)) {
            nucleus->count = limit;
            return;
        }
        head = 4 * head + 8;
    }
    nucleus->total =
        nucleus->goal == 0
            ? 1
            : dense_running_sum(candidates_row(array), array->size, nucleus->top, 1, INFINITY).sum;
    for (uint32_t tried = FIRST_TRY;; tried *= 8) {
        uint32_t end = tried < limit ? tried : limit;
        if (grow(nucleus, candidates_rank(array, end), end) || end == limit)
            break;
    }
}

static void top_p_of_row(struct emulator *emulator, struct top_p_sum *nucleus) {
    struct candidates *array = &emulator->array;
    grow_in_row(array, nucleus, count_that_matters(emulator, nucleus->top));
    bool one_try = array->size > SHORT_LIST && nucleus->count <= FIRST_TRY;
    candidates_list_ranked(array, nucleus->count, order_row, one_try ? FIRST_TRY : array->size);
}

static void top_p_of_list(struct emulator *emulator, struct top_p_sum *nucleus) {
    struct candidates *array = &emulator->array;
    nucleus->total = listed_total(emulator);
    if (emulator->sorted || array->count <= SHORT_LIST) {
        llama_cpp_sort(emulator, array->count);
        grow(nucleus, array->items, array->count);
    } else {
        sort_into_spare(array, FIRST_TRY);
        if (!grow(nucleus, array->spare, FIRST_TRY)) {
            sort_into_spare(array, array->count);
            grow(nucleus, array->spare, array->count);
        }
        take_spare(array, nucleus->count);
        array->count = nucleus->count;
        candidates_note_ties(array);
    }
    array->count = nucleus->count;
}

void llama_cpp_top_p(struct emulator *emulator) {
    struct top_p_sum nucleus = {.top = llama_cpp_top(emulator),
                                .goal = flag_value(emulator, PARAM_TOP_P),
                                .min_keep = llama_cpp_min_keep(emulator)};
    if (emulator->top_p_keeps) {
        nucleus.goal = 0;
        nucleus.min_keep = emulator->top_p_keeps;
    }
    if (can_rank(&emulator->array))
        top_p_of_row(emulator, &nucleus);
    else
        top_p_of_list(emulator, &nucleus);
    emulator->sorted = true;
}
