/* Sorts by falling logit. They differ in where they leave ties, which decides tokens. */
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

/* Ties keep their order. `spare` has room for `count`. */
void sort_stable(struct candidate *items, uint32_t count, struct candidate *spare);
void sort_by_insertion(struct candidate *items, uint32_t count);

/* Ties fall as in libstdc++'s std::sort, and in its std::partial_sort of the first `k`. */
void cxx_sort(struct candidate *items, uint32_t count, struct interval wanted);
void cxx_partial_sort(struct candidate *items, uint32_t count, uint32_t k);

/* The same of a whole row, of which only the first `k` are written. */
void cxx_partial_sort_row(const float *logits, uint32_t count, uint32_t k, struct candidate *best);

/* Ties fall as in Go's slices.SortFunc, and as when container/heap keeps the best `k` of a row. */
void go_sort(struct candidate *items, uint32_t count, struct interval wanted);
void go_heap_select(const float *logits, uint32_t count, uint32_t k, struct candidate *best);

#endif
