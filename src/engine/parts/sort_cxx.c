/* Every comparison here is the one that libstdc++ makes, down to how it takes ties and NaN. */
#include "engine/parts/dense.h"
#include "engine/parts/sort.h"

enum { SMALL_PART = 16, MAX_DEPTH = 2 * 32 };

/* The heap has its least at the root. The hole sinks to a leaf, and `item` climbs from there. */
static void fill_hole(struct candidate *heap, uint32_t size, uint32_t root, struct candidate item) {
    uint32_t hole = root;
    for (uint32_t left = 2 * hole + 1; left < size; left = 2 * hole + 1) {
        uint32_t child = left + (left + 1 < size && !(heap[left + 1].logit > heap[left].logit));
        heap[hole] = heap[child];
        hole = child;
    }
    for (; hole > root && heap[(hole - 1) / 2].logit > item.logit; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = item;
}

static void build_heap(struct candidate *heap, uint32_t size) {
    for (uint32_t root = size / 2; root-- > 0;)
        fill_hole(heap, size, root, heap[root]);
}

static void trade_least(struct candidate *heap, uint32_t size, struct candidate *outside) {
    struct candidate item = *outside;
    *outside = heap[0];
    fill_hole(heap, size, 0, item);
}

static void drain_heap(struct candidate *heap, uint32_t size) {
    while (size-- > 1)
        trade_least(heap, size, &heap[size]);
}

void cxx_partial_sort(struct candidate *items, uint32_t count, uint32_t k) {
    build_heap(items, k);
    for (uint32_t i = k; i < count; i++)
        if (items[i].logit > items[0].logit)
            trade_least(items, k, &items[i]);
    drain_heap(items, k);
}

void cxx_partial_sort_row(const float *logits, uint32_t count, uint32_t k, struct candidate *best) {
    dense_list(logits, k, best);
    build_heap(best, k);
    for (uint32_t i = k; (i = dense_next_above(logits, i, count, best[0].logit)) < count; i++)
        fill_hole(best, k, 0, (struct candidate){(int32_t)i, logits[i]});
    drain_heap(best, k);
}

static struct candidate *median(struct candidate *a, struct candidate *b, struct candidate *c) {
    if (a->logit > b->logit)
        return b->logit > c->logit ? b : a->logit > c->logit ? c : a;
    return a->logit > c->logit ? a : b->logit > c->logit ? c : b;
}

/* Returns the size of the first part. Only a NaN could carry the upward scan to the bound. */
static uint32_t partition(struct candidate *items, uint32_t count) {
    swap_candidates(items, median(&items[1], &items[count / 2], &items[count - 1]));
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

void cxx_sort(struct candidate *items, uint32_t count, struct interval wanted) {
    struct part {
        struct interval places;
        int depth_left;
    } parts[MAX_DEPTH + 1] = {{{0, count}, 2 * (31 - __builtin_clz(count | 1))}};
    for (size_t waiting = 1; waiting > 0;) {
        struct part part = parts[--waiting];
        struct candidate *start = items + part.places.first;
        uint32_t size = part.places.end - part.places.first;
        if (!intervals_meet(part.places, wanted))
            continue;
        if (size <= SMALL_PART) {
            sort_by_insertion(start, size);
        } else if (part.depth_left == 0) {
            cxx_partial_sort(start, size, size);
        } else {
            uint32_t cut = part.places.first + partition(start, size);
            parts[waiting++] = (struct part){{part.places.first, cut}, part.depth_left - 1};
            parts[waiting++] = (struct part){{cut, part.places.end}, part.depth_left - 1};
        }
    }
}
