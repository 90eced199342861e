/* Least-significant-digit radix sort, and insertion sort for short lists. Every stable sort gives
 * the same order, so these stand in for any engine's. */
#include "engine/parts/sort.h"

enum { DIGITS = 4, DIGIT_BITS = 8, RADIX = 1 << DIGIT_BITS, INSERTION_SORT_MAX = 48 };

void sort_by_insertion(struct candidate *items, uint32_t count) {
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
    if (count <= INSERTION_SORT_MAX) {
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
