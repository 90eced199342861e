#include "cli/output_logits.h"

#include "format/writer.h"
#include "sampler/ranking.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

bool logits_output_start(struct logits_output *output, const struct session *session,
                         uint64_t first_row, struct error *error) {
    struct header header = {
        .vocab_size = session->header->vocab_size, .dtype = DTYPE_F32, .first_row = first_row};
    if (session->header->size_unknown)
        return fail(error, "--format logits writes whole rows, and the input does not say how long "
                           "they are; give --vocab-size");
    output->size = header.vocab_size;
    return ((output->logits = calloc(output->size, sizeof *output->logits)) ||
            fail_memory(error)) &&
           (output->writer = writer_open("-", &header, WRITER_LIVE, error));
}

/* If the top would overflow, the row is shifted, which keeps its distribution. A token that is kept
 * stays finite. */
void logits_output_fill(struct logits_output *output, const struct ranking *kept) {
    double temperature = kept ? ranking_temperature(kept) : 1;
    double top = kept ? ranking_top(kept).logit : 0;
    double shift = fabs(top / temperature) > FLT_MAX ? top : 0;
    for (uint32_t token = 0; token < output->size; token++) {
        float logit = kept ? ranking_logit(kept, (int32_t)token) : NAN;
        output->logits[token] =
            isfinite(logit) ? (float)fmax((logit - shift) / temperature, -FLT_MAX) : logit;
    }
}

bool logits_output_write(struct logits_output *output, struct error *error) {
    struct row_buffer buffer = {
        .row = {.logits = output->logits, .dtype = DTYPE_F32, .size = output->size}};
    return writer_row(output->writer, &buffer, NO_TOKEN, error);
}

void logits_output_free(struct logits_output *output) {
    writer_abandon(output->writer);
    free(output->logits);
}
