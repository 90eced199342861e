/* --format logits: each row as the chain leaves it, in a native stream on stdout. */
#ifndef CLI_OUTPUT_LOGITS_H
#define CLI_OUTPUT_LOGITS_H

#include "cli/session.h"

struct logits_output {
    float *logits; /* the row to be written; the caller frees it */
    uint32_t size;
};

/* Writes the header line. */
bool logits_output_start(struct logits_output *output, const struct session *session,
                         uint64_t first_row, struct error *error);

/* Fills the row from a result of sampler_kept. NULL, for a bad row, gives a row of NaN. */
void logits_output_fill(struct logits_output *output, const struct ranking *kept);

#endif
