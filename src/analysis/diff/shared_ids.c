#include "analysis/diff/shared_ids.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool shared_ids_init(struct shared_ids *ids, uint32_t first_width, uint32_t second_width,
                     struct error *error) {
    ids->shared = first_width < second_width ? first_width : second_width;
    ids->width = first_width < second_width ? second_width : first_width;
    if (!(ids->logits = malloc(2 * sizeof *ids->logits * ids->width)))
        return fail_memory(error);
    for (size_t i = 0; i < 2 * (size_t)ids->width; i++)
        ids->logits[i] = -INFINITY;
    return true;
}

void shared_ids_free(struct shared_ids *ids) {
    free(ids->logits);
}

bool shared_ids_apply(const struct shared_ids *ids, size_t side, struct row *row,
                      struct error *error) {
    if (row->list)
        return fail(error,
                    "--shared-ids needs full rows, but row %" PRIu64
                    " of %c lists only its top tokens",
                    row->number, "AB"[side]);
    float *logits = ids->logits + side * ids->width;
    for (uint32_t token = 0; token < ids->shared; token++)
        logits[token] = row_allows(row, token) ? row_logit(row, token) : -INFINITY;
    *row = (struct row){.logits = logits,
                        .dtype = DTYPE_F32,
                        .size = ids->width,
                        .number = row->number,
                        .recorded = row->recorded};
    return true;
}
