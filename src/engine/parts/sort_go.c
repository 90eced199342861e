/* Go's heap and its pattern-defeating quicksort: the same moves, so ties end in the same places. */
#include "engine/parts/dense.h"
#include "engine/parts/sort.h"

enum { SMALL_PART = 12, LONG_PART = 50, REPAIRS = 5, ALL_REVERSED = 12, MAX_WAITING = 64 };

/* The heap has its least at the root. */
static void sink(struct candidate *heap, uint32_t size, uint32_t at) {
    for (uint32_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1].logit < heap[child].logit;
        if (heap[child].logit >= heap[at].logit)
            return;
        swap_candidates(&heap[at], &heap[child]);
    }
}

static void build_heap(struct candidate *heap, uint32_t size) {
    for (uint32_t root = size / 2; root-- > 0;)
        sink(heap, size, root);
}

static void least_to_end(struct candidate *heap, uint32_t size) {
    swap_candidates(heap, &heap[size - 1]);
    sink(heap, size - 1, 0);
}

static void drain_heap(struct candidate *heap, uint32_t size) {
    for (; size > 1; size--)
        least_to_end(heap, size);
}

void go_heap_select(const float *logits, uint32_t count, uint32_t k, struct candidate *best) {
    dense_list(logits, k, best);
    build_heap(best, k);
    for (uint32_t i = k; (i = dense_next_above(logits, i, count, best[0].logit)) < count; i++) {
        least_to_end(best, k);
        uint32_t hole = k - 1;
        for (; hole > 0 && logits[i] < best[(hole - 1) / 2].logit; hole = (hole - 1) / 2)
            best[hole] = best[(hole - 1) / 2];
        best[hole] = (struct candidate){(int32_t)i, logits[i]};
    }
    drain_heap(best, k);
}

/* Three steps of a bubble sort on the places, not the items, counting those out of order. */
static uint32_t median(const struct candidate *items, uint32_t a, uint32_t b, uint32_t c,
                       int *reversed) {
    uint32_t places[] = {a, b, c};
    for (int step = 0; step < 3; step++) {
        uint32_t *pair = &places[step % 2];
        if (items[pair[1]].logit > items[pair[0]].logit) {
            uint32_t held = pair[0];
            pair[0] = pair[1];
            pair[1] = held;
            ++*reversed;
        }
    }
    return places[1];
}

/* Turns a part round if its samples all run backwards. */
static uint32_t choose_pivot(struct candidate *items, uint32_t count, bool *looks_sorted) {
    int reversed = 0;
    uint32_t samples[3];
    for (uint32_t i = 0; i < 3; i++) {
        uint32_t at = count / 4 * (i + 1);
        samples[i] = count < LONG_PART ? at : median(items, at - 1, at, at + 1, &reversed);
    }
    uint32_t pivot = median(items, samples[0], samples[1], samples[2], &reversed);
    *looks_sorted = reversed == 0 || reversed == ALL_REVERSED;
    if (reversed != ALL_REVERSED)
        return pivot;
    for (uint32_t i = 0; i < count / 2; i++)
        swap_candidates(&items[i], &items[count - 1 - i]);
    return count - 1 - pivot;
}

static int bit_length(uint32_t value) {
    return 32 - __builtin_clz(value | 1);
}

static void shuffle_middle(struct candidate *items, uint32_t count) {
    uint64_t noise = count;
    for (uint32_t i = 0; i < 3; i++) {
        noise ^= noise << 13;
        noise ^= noise >> 7;
        noise ^= noise << 17;
        uint64_t other = noise & ((UINT64_C(1) << bit_length(count)) - 1);
        swap_candidates(&items[count / 4 * 2 - 1 + i], &items[other % count]);
    }
}

static bool misplaced(const struct candidate *items, uint32_t at) {
    return items[at].logit > items[at - 1].logit;
}

/* Mends a few neighbours that are out of order, and says whether that sorted the part. */
static bool repair(struct candidate *items, uint32_t count) {
    uint32_t at = 1;
    for (int round = 0; round < REPAIRS; round++) {
        while (at < count && !misplaced(items, at))
            at++;
        if (at == count || count < LONG_PART)
            return at == count;
        for (uint32_t i = at; i > 0 && misplaced(items, i); i--)
            swap_candidates(&items[i], &items[i - 1]);
        for (uint32_t i = at + 1; i < count && misplaced(items, i); i++)
            swap_candidates(&items[i], &items[i - 1]);
    }
    return false;
}

/* Moves the items above the first (or level with it, if `level`) to just behind it. Returns the
 * place after them. */
static inline uint32_t partition(struct candidate *items, uint32_t count, bool level, bool *moved) {
    float pivot = items[0].logit;
    for (uint32_t up = 1, down = count - 1;; up++, down--) {
        while (up <= down && (level ? items[up].logit >= pivot : items[up].logit > pivot))
            up++;
        while (up <= down && (level ? items[down].logit < pivot : items[down].logit <= pivot))
            down--;
        if (up > down)
            return up;
        swap_candidates(&items[up], &items[down]);
        *moved = true;
    }
}

struct part {
    struct interval places;
    int patience;         /* lopsided splits left before heapsort takes over */
    bool lopsided, moved; /* of the split that it came from */
};

/* Writes what is left to sort of a long part, the longer side first, and returns how many. */
static size_t split(struct candidate *all, struct part part, struct part *rest) {
    struct candidate *items = all + part.places.first;
    uint32_t count = part.places.end - part.places.first;
    if (part.lopsided) {
        shuffle_middle(items, count);
        part.patience--;
    }
    bool looks_sorted;
    uint32_t pivot = choose_pivot(items, count, &looks_sorted);
    if (!part.lopsided && !part.moved && looks_sorted && repair(items, count))
        return 0;
    swap_candidates(items, &items[pivot]);
    bool moved = false;
    if (part.places.first > 0 && items[-1].logit <= items[0].logit) {
        part.places.first += partition(items, count, true, &moved);
        rest[0] = part;
        return 1;
    }
    uint32_t before = partition(items, count, false, &moved) - 1;
    swap_candidates(items, &items[before]);
    struct interval sides[] = {{part.places.first, part.places.first + before},
                               {part.places.first + before + 1, part.places.end}};
    bool right_longer = before < count - before;
    bool lopsided = (right_longer ? before : count - before) < count / 8;
    rest[0] = (struct part){sides[right_longer], part.patience, lopsided, moved};
    rest[1] = (struct part){sides[!right_longer], part.patience, false, false};
    return 2;
}

void go_sort(struct candidate *items, uint32_t count, struct interval wanted) {
    struct part parts[MAX_WAITING] = {{{0, count}, bit_length(count), false, false}};
    for (size_t waiting = 1; waiting > 0;) {
        struct part part = parts[--waiting];
        uint32_t size = part.places.end - part.places.first;
        if (!intervals_meet(part.places, wanted))
            continue;
        if (size <= SMALL_PART) {
            sort_by_insertion(items + part.places.first, size);
        } else if (part.patience == 0) {
            build_heap(items + part.places.first, size);
            drain_heap(items + part.places.first, size);
        } else {
            waiting += split(items, part, &parts[waiting]);
        }
    }
}
