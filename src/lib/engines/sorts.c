/* Sorts that leave ties where other projects' sorts do. */
#include "lib/engines/engines.h"

/* Least-significant-digit radix sort, and insertion sort for short lists. Every stable sort gives
 * the same order, so these stand in for any engine's. */

enum { DIGITS = 4, DIGIT_BITS = 8, RADIX = 1 << DIGIT_BITS, STABLE_INSERTION_MAX = 48 };

static void sort_by_insertion(struct candidate *items, uint32_t count) {
    for (uint32_t next = 1; next < count; next++) {
        struct candidate item = items[next];
        uint32_t hole = next;
        for (; hole > 0 && item.logit > items[hole - 1].logit; hole--)
            items[hole] = items[hole - 1];
        items[hole] = item;
    }
}

static uint32_t digit_of(struct candidate item, int digit) {
    return logit_order(item.logit) >> digit * DIGIT_BITS & (RADIX - 1);
}

static void distribute(const struct candidate *from, uint32_t count, int digit,
                       uint32_t buckets[RADIX], struct candidate *to) {
    uint32_t start = 0;
    for (int bucket = 0; bucket < RADIX; bucket++) {
        uint32_t size = buckets[bucket];
        buckets[bucket] = start;
        start += size;
    }
    for (uint32_t i = 0; i < count; i++)
        to[buckets[digit_of(from[i], digit)]++] = from[i];
}

void sort_stable(struct candidate *items, uint32_t count, struct candidate *spare) {
    if (count <= STABLE_INSERTION_MAX) {
        sort_by_insertion(items, count);
        return;
    }
    uint32_t buckets[DIGITS][RADIX] = {{0}};
    for (uint32_t i = 0; i < count; i++) {
        struct candidate item = items[i];
        buckets[0][digit_of(item, 0)]++;
        buckets[1][digit_of(item, 1)]++;
        buckets[2][digit_of(item, 2)]++;
        buckets[3][digit_of(item, 3)]++;
    }
    struct candidate *from = items;
    for (int digit = 0; digit < DIGITS; digit++) {
        if (buckets[digit][digit_of(from[0], digit)] == count)
            continue;
        struct candidate *to = from == items ? spare : items;
        distribute(from, count, digit, buckets[digit], to);
        from = to;
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
}

/* Introsort and introselect (David Musser), and selection with a heap. They match the behaviour of
 * std::sort, std::nth_element and std::partial_sort in GNU libstdc++, down to where ties and NaN
 * end up.
 *
 * Introsort is quicksort with two exits: a short part gets insertion sort, and a part that is
 * 2 log2(n) splits deep gets heapsort. */

enum { CXX_INSERTION_MAX = 16, MAX_DEPTH = 2 * 32 };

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

static void cxx_heapify(struct candidate *heap, uint32_t size) {
    for (uint32_t root = size / 2; root-- > 0;)
        replace_root(heap, size, root, heap[root]);
}

static void cxx_heap_to_sorted(struct candidate *heap, uint32_t size) {
    while (size-- > 1) {
        struct candidate least = heap[0];
        replace_root(heap, size, 0, heap[size]);
        heap[size] = least;
    }
}

static void select_by_heap(struct candidate *items, uint32_t count, uint32_t k) {
    cxx_heapify(items, k);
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
    cxx_heap_to_sorted(items, k);
}

void cxx_partial_sort_row(const float *logits, uint32_t count, uint32_t k, struct candidate *best) {
    dense_list(logits, k, best);
    cxx_heapify(best, k);
    for (uint32_t i = k; (i = dense_next_above(logits, i, count, best[0].logit)) < count; i++)
        replace_root(best, k, 0, (struct candidate){(int32_t)i, logits[i]});
    cxx_heap_to_sorted(best, k);
}

static void swap_candidates(struct candidate *a, struct candidate *b) {
    struct candidate held = *a;
    *a = *b;
    *b = held;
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

/* Of three places, the one that a stable sort from the lowest logit up would put in the middle. An
 * item is there if exactly one of the others would come before it. */
static uint32_t median_of_three(const struct candidate *items, uint32_t first, uint32_t second,
                                uint32_t third) {
    bool above_second = items[first].logit > items[second].logit;
    if (above_second != (items[first].logit > items[third].logit))
        return first;
    return above_second == (items[second].logit > items[third].logit) ? second : third;
}

static uint32_t cxx_split(struct candidate *items, uint32_t count) {
    swap_candidates(items, &items[median_of_three(items, 1, count / 2, count - 1)]);
    return hoare_partition(items, count);
}

/* 1 for 0. */
static int bit_length(uint32_t value) {
    return 32 - __builtin_clz(value | 1);
}

/* Introselect: the same splits, of which only the side with the place is split again. */
void cxx_nth_element(struct candidate *items, uint32_t count, uint32_t place) {
    for (int splits_left = 2 * (bit_length(count) - 1); count > 3 && splits_left > 0;
         splits_left--) {
        uint32_t border = cxx_split(items, count), skipped = place < border ? 0 : border;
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
    struct cxx_part {
        struct interval places;
        int splits_left;
    } stack[MAX_DEPTH + 1] = {{{0, count}, 2 * (bit_length(count) - 1)}};
    for (size_t waiting = 1; waiting > 0;) {
        struct cxx_part part = stack[--waiting];
        struct candidate *start = items + part.places.first;
        uint32_t size = part.places.end - part.places.first;
        if (!intervals_meet(part.places, wanted))
            continue;
        if (size <= CXX_INSERTION_MAX) {
            sort_by_insertion(start, size);
        } else if (part.splits_left == 0) {
            cxx_heapify(start, size);
            cxx_heap_to_sorted(start, size);
        } else {
            uint32_t border = part.places.first + cxx_split(start, size);
            stack[waiting++] = (struct cxx_part){{part.places.first, border}, part.splits_left - 1};
            stack[waiting++] = (struct cxx_part){{border, part.places.end}, part.splits_left - 1};
        }
    }
}

/* Pattern-defeating quicksort (pdqsort, Orson Peters), and selection with a binary heap. They match
 * the behaviour of Go's slices.SortFunc and container/heap, down to where ties end up. No logit
 * may be NaN.
 *
 * pdqsort is introsort with three additions. A part that looks sorted gets a few insertions, in
 * the hope that they finish it. A pivot that ties with an earlier one takes all its ties out of
 * the sort. After an unbalanced split, a few items are swapped at random. */

enum {
    GO_INSERTION_MAX = 12,
    LONG_PART = 50, /* from this size, nine samples give the pivot, and insertions are tried */
    INSERTIONS = 5,
    MAX_WAITING = 64,
};

/* Moves an item down a min-heap. On a tie, the left child counts as the smaller. */
static void go_sink(struct candidate *heap, uint32_t size, uint32_t at) {
    struct candidate item = heap[at];
    for (uint32_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1].logit < heap[child].logit;
        if (heap[child].logit >= item.logit)
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static void go_heapify(struct candidate *heap, uint32_t size) {
    for (uint32_t root = size / 2; root-- > 0;)
        go_sink(heap, size, root);
}

static void least_to_end(struct candidate *heap, uint32_t size) {
    swap_candidates(heap, &heap[size - 1]);
    go_sink(heap, size - 1, 0);
}

static void go_heap_to_sorted(struct candidate *heap, uint32_t size) {
    for (; size > 1; size--)
        least_to_end(heap, size);
}

void go_heap_select(const float *logits, uint32_t count, uint32_t k, struct candidate *best) {
    dense_list(logits, k, best);
    go_heapify(best, k);
    for (uint32_t i = k; (i = dense_next_above(logits, i, count, best[0].logit)) < count; i++) {
        least_to_end(best, k);
        uint32_t at = k - 1;
        for (; at > 0 && logits[i] < best[(at - 1) / 2].logit; at = (at - 1) / 2)
            best[at] = best[(at - 1) / 2];
        best[at] = (struct candidate){(int32_t)i, logits[i]};
    }
    go_heap_to_sorted(best, k);
}

/* What the samples of a part show. */
struct go_samples {
    uint32_t median;
    bool some_rise, all_rise; /* from one sample to the next; in a sorted part, none does */
};

/* Tukey's ninther: the median of three medians, each of three neighbours at a quartile. A short
 * part has only the quartiles themselves. */
static inline struct go_samples sample_part(const struct candidate *items, uint32_t count) {
    uint32_t at[] = {count / 4, count / 4 * 2, count / 4 * 3};
    int rises = 0;
    for (int i = 0; count >= LONG_PART && i < 3; i++) {
        const struct candidate *middle = &items[at[i]];
        rises += (middle[0].logit > middle[-1].logit) + (middle[1].logit > middle[0].logit);
        at[i] = median_of_three(items, at[i] + 1, at[i], at[i] - 1);
    }
    rises += (items[at[1]].logit > items[at[0]].logit) + (items[at[2]].logit > items[at[1]].logit);
    return (struct go_samples){median_of_three(items, at[2], at[1], at[0]), rises > 0, rises == 8};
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
static inline uint32_t go_partition(struct candidate *items, uint32_t count, bool with_ties,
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

struct go_part {
    struct interval places;
    int bad_splits_left;    /* unbalanced ones, before heapsort takes over */
    bool unbalanced, moved; /* of the split that it came from */
};

/* Uses the patterns in a part before it is split. Returns true if that sorted it, and otherwise
 * leaves the pivot in its first place. */
static bool go_use_patterns(struct candidate *items, uint32_t count, const struct go_part *part) {
    /* Marsaglia's xorshift, seeded with the size, picks partners for the three middle items. */
    uint64_t random = count;
    for (uint32_t i = 0; part->unbalanced && i < 3; i++) {
        random ^= random << 13;
        random ^= random >> 7;
        random ^= random << 17;
        uint64_t partner = random % (UINT64_C(1) << bit_length(count)) % count;
        swap_candidates(&items[count / 4 * 2 - 1 + i], &items[partner]);
    }

    struct go_samples samples = sample_part(items, count);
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
static size_t go_split(struct candidate *all, struct go_part part, struct go_part *rest) {
    struct candidate *items = all + part.places.first;
    uint32_t count = part.places.end - part.places.first;
    int left = part.bad_splits_left -= part.unbalanced;
    bool moved = false;
    /* Nothing in the part is above the item before it, so a tie with that item is in place. */
    if (part.places.first > 0 && items[-1].logit <= items[0].logit) {
        part.places.first += go_partition(items, count, true, &moved);
        rest[0] = part;
        return 1;
    }
    uint32_t before = go_partition(items, count, false, &moved) - 1;
    swap_candidates(items, &items[before]);
    struct interval sides[] = {{part.places.first, part.places.first + before},
                               {part.places.first + before + 1, part.places.end}};
    bool right_longer = before < count - before;
    bool unbalanced = (right_longer ? before : count - before) < count / 8;
    rest[0] = (struct go_part){sides[right_longer], left, unbalanced, moved};
    rest[1] = (struct go_part){sides[!right_longer], left, false, false};
    return 2;
}

/* The parts wait on a stack, so that those outside `wanted` can be dropped unsorted. */
void go_sort(struct candidate *items, uint32_t count, struct interval wanted) {
    struct go_part stack[MAX_WAITING] = {{{0, count}, bit_length(count), false, false}};
    for (size_t waiting = 1; waiting > 0;) {
        struct go_part part = stack[--waiting];
        struct candidate *start = items + part.places.first;
        uint32_t size = part.places.end - part.places.first;
        if (!intervals_meet(part.places, wanted))
            continue;
        if (size <= GO_INSERTION_MAX) {
            sort_by_insertion(start, size);
        } else if (part.bad_splits_left == 0) {
            go_heapify(start, size);
            go_heap_to_sorted(start, size);
        } else if (!go_use_patterns(start, size, &part)) {
            waiting += go_split(items, part, &stack[waiting]);
        }
    }
}
