/* Token ids as users list them: `1,5,10-20,151665-`. */
#ifndef BASE_IDS_H
#define BASE_IDS_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A sequence: order and repeats matter. Zeroed is empty. */
struct ids {
    int32_t *at;
    size_t count, capacity;
};

#define ID_RANGE_OPEN INT32_MAX

struct id_range {
    int32_t first, last; /* inclusive; `last` is ID_RANGE_OPEN for `N-` */
};

/* Ranges as they were written; they may overlap. Zeroed is empty. */
struct id_set {
    struct id_range *at;
    size_t count, capacity;
};

bool ids_push(struct ids *ids, int32_t id, struct error *error);
bool id_set_push(struct id_set *set, struct id_range range, struct error *error);

/* Appends every id of the ranges, in their order. An open range is an error. */
bool ids_push_ranges(struct ids *ids, const struct id_set *set, struct error *error);

/* Appends. Commas, semicolons, white space and brackets separate; `#` starts a comment. */
bool id_set_parse(struct id_set *set, const char *text, struct error *error);

bool id_set_has(const struct id_set *set, int32_t id);

void ids_free(struct ids *ids);
void id_set_free(struct id_set *set);

#endif
