/* Sorts by logit, highest first. They differ in where they leave ties, and that can change a token.
 * Each source file names its algorithm, and the project whose behaviour it matches. */
#ifndef ENGINE_PARTS_SORT_H
#define ENGINE_PARTS_SORT_H

#include "kernel/rank.h"

/* The places from `first` to before `end`. A sort that is told which places are wanted may leave
 * the others in any order. */
struct interval {
    uint32_t first, end;
};

static inline bool intervals_meet(struct interval a, struct interval b) {
    return a.first < b.end && b.first < a.end;
}

static inline void swap_candidates(struct candidate *a, struct candidate *b) {
    struct candidate held = *a;
    *a = *b;
    *b = held;
}

/* 1 for 0. */
static inline int bit_length(uint32_t value) {
    return 32 - __builtin_clz(value | 1);
}

/* Of three places, the one that a stable sort from the lowest logit up would put in the middle. An
 * item is there if exactly one of the others would come before it. */
static inline uint32_t median_of_three(const struct candidate *items, uint32_t first,
                                       uint32_t second, uint32_t third) {
    bool above_second = items[first].logit > items[second].logit;
    if (above_second != (items[first].logit > items[third].logit))
        return first;
    return above_second == (items[second].logit > items[third].logit) ? second : third;
}

/* Ties keep their order. `spare` has room for `count`. */
void sort_stable(struct candidate *items, uint32_t count, struct candidate *spare);
void sort_by_insertion(struct candidate *items, uint32_t count);

/* Ties end up as in libstdc++'s std::sort, and in its std::partial_sort of the first `k`. */
void cxx_sort(struct candidate *items, uint32_t count, struct interval wanted);
void cxx_partial_sort(struct candidate *items, uint32_t count, uint32_t k);

/* And as in its std::nth_element. */
void cxx_nth_element(struct candidate *items, uint32_t count, uint32_t place);

/* The same partial sort of a whole row. Only the best `k` are written. */
void cxx_partial_sort_row(const float *logits, uint32_t count, uint32_t k, struct candidate *best);

/* Ties end up as in Go's slices.SortFunc, and as when container/heap keeps the best `k` of a row.
 */
void go_sort(struct candidate *items, uint32_t count, struct interval wanted);
void go_heap_select(const float *logits, uint32_t count, uint32_t k, struct candidate *best);

#endif
