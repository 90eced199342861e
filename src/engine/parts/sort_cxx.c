/* Introsort and introselect (David Musser), and selection with a heap. They match the behaviour of
 * std::sort, std::nth_element and std::partial_sort in GNU libstdc++, down to where ties and NaN
 * end up.
 *
 * Introsort is quicksort with two exits: a short part gets insertion sort, and a part that is
 * 2 log2(n) splits deep gets heapsort. */
#include "engine/parts/dense.h"
#include "engine/parts/sort.h"

enum { INSERTION_SORT_MAX = 16, MAX_DEPTH = 2 * 32 };

/* Puts `item` in place of the root of a min-heap, as bottom-up heapsort does: follow the smaller
 * child (on a tie, the right one) down to a leaf, then go back up to where the item belongs. */
static void replace_root(struct candidate *heap, uint32_t size, uint32_t root,
                         struct candidate item) {
    uint32_t at = root;
    for (uint32_t left = 2 * at + 1; left < size; left = 2 * at + 1) {
        uint32_t child = left + (left + 1 < size && !(heap[left + 1].logit > heap[left].logit));
        heap[at] = heap[child];
        at = child;
    }
    for (; at > root && heap[(at - 1) / 2].logit > item.logit; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

static void heapify(struct candidate *heap, uint32_t size) {
    for (uint32_t root = size / 2; root-- > 0;)
        replace_root(heap, size, root, heap[root]);
}

static void heap_to_sorted(struct candidate *heap, uint32_t size) {
    while (size-- > 1) {
        struct candidate least = heap[0];
        replace_root(heap, size, 0, heap[size]);
        heap[size] = least;
    }
}

static void select_by_heap(struct candidate *items, uint32_t count, uint32_t k) {
    heapify(items, k);
    for (uint32_t i = k; i < count; i++) {
        struct candidate least = items[0];
        if (items[i].logit > least.logit) {
            replace_root(items, k, 0, items[i]);
            items[i] = least;
        }
    }
}

void cxx_partial_sort(struct candidate *items, uint32_t count, uint32_t k) {
    select_by_heap(items, count, k);
    heap_to_sorted(items, k);
}

void cxx_partial_sort_row(const float *logits, uint32_t count, uint32_t k, struct candidate *best) {
    dense_list(logits, k, best);
    heapify(best, k);
    for (uint32_t i = k; (i = dense_next_above(logits, i, count, best[0].logit)) < count; i++)
        replace_root(best, k, 0, (struct candidate){(int32_t)i, logits[i]});
    heap_to_sorted(best, k);
}

/* Hoare's partition around the first item: both scans stop at a tie with it. Returns the size of
 * the first part. Only a NaN can take the upward scan to the end. */
static uint32_t hoare_partition(struct candidate *items, uint32_t count) {
    float pivot = items[0].logit;
    for (uint32_t up = 1, down = count - 1;; up++, down--) {
        while (up < count && items[up].logit > pivot)
            up++;
        while (pivot > items[down].logit)
            down--;
        if (up >= down)
            return up;
        swap_candidates(&items[up], &items[down]);
    }
}

static uint32_t split(struct candidate *items, uint32_t count) {
    swap_candidates(items, &items[median_of_three(items, 1, count / 2, count - 1)]);
    return hoare_partition(items, count);
}

/* Introselect: the same splits, of which only the side with the place is split again. */
void cxx_nth_element(struct candidate *items, uint32_t count, uint32_t place) {
    for (int splits_left = 2 * (bit_length(count) - 1); count > 3 && splits_left > 0;
         splits_left--) {
        uint32_t border = split(items, count), skipped = place < border ? 0 : border;
        count = skipped ? count - skipped : border;
        items += skipped;
        place -= skipped;
    }
    if (count <= 3) {
        sort_by_insertion(items, count);
    } else {
        select_by_heap(items, count, place + 1);
        swap_candidates(items, &items[place]);
    }
}

/* The parts wait on a stack, so that those outside `wanted` can be dropped unsorted. */
void cxx_sort(struct candidate *items, uint32_t count, struct interval wanted) {
    struct part {
        struct interval places;
        int splits_left;
    } stack[MAX_DEPTH + 1] = {{{0, count}, 2 * (bit_length(count) - 1)}};
    for (size_t waiting = 1; waiting > 0;) {
        struct part part = stack[--waiting];
        struct candidate *start = items + part.places.first;
        uint32_t size = part.places.end - part.places.first;
        if (!intervals_meet(part.places, wanted))
            continue;
        if (size <= INSERTION_SORT_MAX) {
            sort_by_insertion(start, size);
        } else if (part.splits_left == 0) {
            heapify(start, size);
            heap_to_sorted(start, size);
        } else {
            uint32_t border = part.places.first + split(start, size);
            stack[waiting++] = (struct part){{part.places.first, border}, part.splits_left - 1};
            stack[waiting++] = (struct part){{border, part.places.end}, part.splits_left - 1};
        }
    }
}
