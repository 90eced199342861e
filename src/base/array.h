/* Growing arrays. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include "base/error.h"

#include <stddef.h>
#include <string.h>

/* Makes room for `needed` items, doubling. `items` is the address of the array's pointer. */
bool array_reserve(void *items, size_t *capacity, size_t needed, size_t item_size,
                   struct error *error);

/* For a struct with `at`, `count` and `capacity`: room for `more` items past `count`. */
#define array_grow(array, more, error)                                                             \
    array_reserve(&(array)->at, &(array)->capacity, (array)->count + (more), sizeof *(array)->at,  \
                  error)

/* For two such structs, of which `to` is empty. */
#define array_copy(to, from, error)                                                                \
    ((from)->count == 0 ||                                                                         \
     (array_grow(to, (from)->count, error) &&                                                      \
      memcpy((to)->at, (from)->at, ((to)->count = (from)->count) * sizeof *(to)->at)))

#endif
