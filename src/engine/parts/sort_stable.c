#include "engine/parts/sort.h"

enum { DIGITS = 4, DIGIT_BITS = 8, RADIX = 1 << DIGIT_BITS, FEW = 48 };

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

static void deal(const struct candidate *from, uint32_t count, int digit, uint32_t piles[RADIX],
                 struct candidate *to) {
    uint32_t start = 0;
    for (int pile = 0; pile < RADIX; pile++) {
        uint32_t size = piles[pile];
        piles[pile] = start;
        start += size;
    }
    for (uint32_t i = 0; i < count; i++)
        to[piles[digit_of(from[i], digit)]++] = from[i];
}

void sort_stable(struct candidate *items, uint32_t count, struct candidate *spare) {
    if (count <= FEW) {
        sort_by_insertion(items, count);
        return;
    }
    uint32_t piles[DIGITS][RADIX] = {{0}};
    for (uint32_t i = 0; i < count; i++) {
        struct candidate item = items[i];
        piles[0][digit_of(item, 0)]++;
        piles[1][digit_of(item, 1)]++;
        piles[2][digit_of(item, 2)]++;
        piles[3][digit_of(item, 3)]++;
    }
    struct candidate *from = items;
    for (int digit = 0; digit < DIGITS; digit++) {
        if (piles[digit][digit_of(from[0], digit)] == count)
            continue;
        struct candidate *to = from == items ? spare : items;
        deal(from, count, digit, piles[digit], to);
        from = to;
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
}
