#include "base/array.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

bool array_reserve(void *items, size_t *capacity, size_t needed, size_t item_size,
                   struct error *error) {
    if (needed <= *capacity)
        return true;
    size_t wanted = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *old;
    memcpy(&old, items, sizeof old);
    uint64_t bytes;
    void *grown = checked_mul(wanted, item_size, &bytes) ? realloc(old, bytes) : NULL;
    if (!grown)
        return fail_memory(error);
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}
