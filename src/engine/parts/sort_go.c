/* Pattern-defeating quicksort (pdqsort, Orson Peters), and selection with a binary heap. They match
 * the behaviour of Go's slices.SortFunc and container/heap, down to where ties end up. No logit
 * may be NaN.
 *
 * pdqsort is introsort with three additions. A part that looks sorted gets a few insertions, in
 * the hope that they finish it. A pivot that ties with an earlier one takes all its ties out of
 * the sort. After an unbalanced split, a few items are swapped at random. */
#include "engine/parts/dense.h"
#include "engine/parts/sort.h"

enum {
    INSERTION_SORT_MAX = 12,
    LONG_PART =
        50, /* from this size, the pivot comes from nine samples, and insertions are tried */
    INSERTIONS = 5,
    MAX_WAITING = 64,
};

/* Moves an item down a min-heap. On a tie, the left child counts as the smaller. */
static void sink(struct candidate *heap, uint32_t size, uint32_t at) {
    struct candidate item = heap[at];
    for (uint32_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1].logit < heap[child].logit;
        if (heap[child].logit >= item.logit)
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static void heapify(struct candidate *heap, uint32_t size) {
    for (uint32_t root = size / 2; root-- > 0;)
        sink(heap, size, root);
}

static void least_to_end(struct candidate *heap, uint32_t size) {
    swap_candidates(heap, &heap[size - 1]);
    sink(heap, size - 1, 0);
}

static void heap_to_sorted(struct candidate *heap, uint32_t size) {
    for (; size > 1; size--)
        least_to_end(heap, size);
}

void go_heap_select(const float *logits, uint32_t count, uint32_t k, struct candidate *best) {
    dense_list(logits, k, best);
    heapify(best, k);
    for (uint32_t i = k; (i = dense_next_above(logits, i, count, best[0].logit)) < count; i++) {
        least_to_end(best, k);
        uint32_t at = k - 1;
        for (; at > 0 && logits[i] < best[(at - 1) / 2].logit; at = (at - 1) / 2)
            best[at] = best[(at - 1) / 2];
        best[at] = (struct candidate){(int32_t)i, logits[i]};
    }
    heap_to_sorted(best, k);
}

/* What the samples of a part show. */
struct samples {
    uint32_t median;
    bool some_rise, all_rise; /* from one sample to the next; in a sorted part, none does */
};

/* Tukey's ninther: the median of three medians, each of three neighbours at a quartile. A short
 * part has only the quartiles themselves. */
static inline struct samples sample_part(const struct candidate *items, uint32_t count) {
    uint32_t at[] = {count / 4, count / 4 * 2, count / 4 * 3};
    int rises = 0;
    for (int i = 0; count >= LONG_PART && i < 3; i++) {
        const struct candidate *middle = &items[at[i]];
        rises += (middle[0].logit > middle[-1].logit) + (middle[1].logit > middle[0].logit);
        at[i] = median_of_three(items, at[i] + 1, at[i], at[i] - 1);
    }
    rises += (items[at[1]].logit > items[at[0]].logit) + (items[at[2]].logit > items[at[1]].logit);
    return (struct samples){median_of_three(items, at[2], at[1], at[0]), rises > 0, rises == 8};
}

/* The first place from `at` on whose logit is above the one before it, or `count`. */
static uint32_t next_rise(const struct candidate *items, uint32_t count, uint32_t at) {
    while (at < count && items[at].logit <= items[at - 1].logit)
        at++;
    return at;
}

/* Moves the higher item of a rise back to its place, and the lower one forward to its place. */
static void remove_rise(struct candidate *items, uint32_t count, uint32_t at) {
    struct candidate lower = items[at - 1], higher = items[at];
    uint32_t back = at - 1, forward = at;
    for (; back > 0 && items[back - 1].logit < higher.logit; back--)
        items[back] = items[back - 1];
    for (; forward + 1 < count && items[forward + 1].logit > lower.logit; forward++)
        items[forward] = items[forward + 1];
    items[back] = higher;
    items[forward] = lower;
}

/* Moves the items above the first one (and its ties, if `with_ties`) to just after it. Returns the
 * place after them. */
static inline uint32_t partition(struct candidate *items, uint32_t count, bool with_ties,
                                 bool *moved) {
    float pivot = items[0].logit;
    for (uint32_t up = 1, down = count - 1;; up++, down--) {
        while (up <= down && (with_ties ? items[up].logit >= pivot : items[up].logit > pivot))
            up++;
        while (up <= down && (with_ties ? items[down].logit < pivot : items[down].logit <= pivot))
            down--;
        if (up > down)
            return up;
        swap_candidates(&items[up], &items[down]);
        *moved = true;
    }
}

struct part {
    struct interval places;
    int bad_splits_left;    /* unbalanced ones, before heapsort takes over */
    bool unbalanced, moved; /* of the split that it came from */
};

/* Uses the patterns in a part before it is split. Returns true if that sorted it, and otherwise
 * leaves the pivot in its first place. */
static bool prepare(struct candidate *items, uint32_t count, const struct part *part) {
    /* Marsaglia's xorshift, seeded with the size, picks partners for the three middle items. */
    uint64_t random = count;
    for (uint32_t i = 0; part->unbalanced && i < 3; i++) {
        random ^= random << 13;
        random ^= random >> 7;
        random ^= random << 17;
        uint64_t partner = random % (UINT64_C(1) << bit_length(count)) % count;
        swap_candidates(&items[count / 4 * 2 - 1 + i], &items[partner]);
    }

    struct samples samples = sample_part(items, count);
    for (uint32_t i = 0; samples.all_rise && i < count / 2; i++)
        swap_candidates(&items[i], &items[count - 1 - i]);

    if (!part->unbalanced && !part->moved && (samples.all_rise || !samples.some_rise)) {
        uint32_t at = 1;
        for (int tries = 0; tries < INSERTIONS; tries++) {
            at = next_rise(items, count, at);
            if (at == count)
                return true;
            if (count >= LONG_PART)
                remove_rise(items, count, at);
        }
    }
    swap_candidates(items, &items[samples.all_rise ? count - 1 - samples.median : samples.median]);
    return false;
}

/* Splits a part around its first item. Writes what is left to sort, the longer side first, and
 * returns how many parts that is. */
static size_t split(struct candidate *all, struct part part, struct part *rest) {
    struct candidate *items = all + part.places.first;
    uint32_t count = part.places.end - part.places.first;
    int left = part.bad_splits_left -= part.unbalanced;
    bool moved = false;
    /* Nothing in the part is above the item before it, so a tie with that item is in place. */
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
    bool unbalanced = (right_longer ? before : count - before) < count / 8;
    rest[0] = (struct part){sides[right_longer], left, unbalanced, moved};
    rest[1] = (struct part){sides[!right_longer], left, false, false};
    return 2;
}

/* The parts wait on a stack, so that those outside `wanted` can be dropped unsorted. */
void go_sort(struct candidate *items, uint32_t count, struct interval wanted) {
    struct part stack[MAX_WAITING] = {{{0, count}, bit_length(count), false, false}};
    for (size_t waiting = 1; waiting > 0;) {
        struct part part = stack[--waiting];
        struct candidate *start = items + part.places.first;
        uint32_t size = part.places.end - part.places.first;
        if (!intervals_meet(part.places, wanted))
            continue;
        if (size <= INSERTION_SORT_MAX) {
            sort_by_insertion(start, size);
        } else if (part.bad_splits_left == 0) {
            heapify(start, size);
            heap_to_sorted(start, size);
        } else if (!prepare(start, size, &part)) {
            waiting += split(items, part, &stack[waiting]);
        }
    }
}
