#include "format/series.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Runs of digits compare by value, or count as equal if not `numbers`. */
static int compare_names(const char *a, const char *b, bool numbers) {
    while (*a && *b) {
        if (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)) {
            a += strspn(a, "0");
            b += strspn(b, "0");
            size_t length_a = strspn(a, DIGITS), length_b = strspn(b, DIGITS);
            int order = length_a == length_b  ? memcmp(a, b, length_a)
                        : length_a < length_b ? -1
                                              : 1;
            if (numbers && order)
                return order;
            a += length_a;
            b += length_b;
        } else if (*a == *b) {
            a++;
            b++;
        } else {
            break;
        }
    }
    return (unsigned char)*a - (unsigned char)*b;
}

bool series_same(const char *a, const char *b) {
    return compare_names(a, b, false) == 0;
}

int series_compare(const char *a, const char *b) {
    int order = compare_names(a, b, false);
    order = order ? order : compare_names(a, b, true);
    return order ? order : strcmp(a, b);
}

bool series_follows(const char *a, const char *b) {
    unsigned changed = 0, raised = 0;
    while (*(a += strcspn(a, DIGITS)) && *(b += strcspn(b, DIGITS))) {
        unsigned long long before = strtoull(a, NULL, 10), after = strtoull(b, NULL, 10);
        changed += after != before;
        raised += after == before + 1;
        a += strspn(a, DIGITS);
        b += strspn(b, DIGITS);
    }
    return changed == 1 && raised == 1;
}
