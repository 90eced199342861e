/* --format logits: each row as the chain leaves it, in a native stream on stdout. */
#ifndef CLI_OUTPUT_LOGITS_H
#define CLI_OUTPUT_LOGITS_H

#include "cli/session.h"

/* Zeroed, it may be freed. */
struct logits_output {
    struct writer *writer;
    float *logits; /* the row to be written */
    uint32_t size;
};

bool logits_output_start(struct logits_output *output, const struct session *session,
                         uint64_t first_row, struct error *error);

/* Fills the row from a result of sampler_kept. NULL, for a bad row, gives a row of NaN. */
void logits_output_fill(struct logits_output *output, const struct ranking *kept);
bool logits_output_write(struct logits_output *output, struct error *error);
void logits_output_free(struct logits_output *output);

#endif
