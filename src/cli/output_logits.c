#include "cli/output_logits.h"

#include "sampler/ranking.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool logits_output_start(struct logits_output *output, const struct session *session,
                         uint64_t first_row, struct error *error) {
    if (session->header->size_unknown)
        return fail(error, "--format logits writes whole rows, and the input does not say how long "
                           "they are; give --vocab-size");
    output->size = session->header->vocab_size;
    if (!(output->logits = calloc(output->size, sizeof *output->logits)))
        return fail_memory(error);
    int length = printf("LOGITS/1 {\"vocab_size\":%u,\"dtype\":\"f32\",\"first_row\":%" PRIu64 "}",
                        output->size, first_row);
    printf("%*s\n", 63 - length % 64, ""); /* so that the rows can be mapped */
    return true;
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
