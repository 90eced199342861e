/* Makes rows of two widths comparable. Both get the greater width, so that every id of a prompt or
 * a recorded token stays valid, and the ids that only one has are -inf in both. */
#ifndef ANALYSIS_DIFF_SHARED_IDS_H
#define ANALYSIS_DIFF_SHARED_IDS_H

#include "base/error.h"
#include "base/row.h"

/* Zeroed, it is not in use and may be freed. */
struct shared_ids {
    uint32_t shared, width;
    float *logits; /* a row for each side */
};

bool shared_ids_init(struct shared_ids *ids, uint32_t first_width, uint32_t second_width,
                     struct error *error);
void shared_ids_free(struct shared_ids *ids);

/* Changes one side's row, which then lasts until that side's next. */
bool shared_ids_apply(const struct shared_ids *ids, size_t side, struct row *row,
                      struct error *error);

#endif
