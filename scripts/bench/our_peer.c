/* Our own sampler, through the calls of sample.h. */
#include "peers.h"

#include "sample.h"

#include <stdlib.h>

enum { TOP_LOGPROBS = 20 };

struct our_peer {
    struct peer peer;
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
    bool logprobs;
    sample_row row;
    uint32_t mask[];
};

static int32_t sample(struct peer *peer, const void *logits) {
    struct our_peer *self = (struct our_peer *)peer;
    int32_t tokens[1 + TOP_LOGPROBS];
    double logprobs[1 + TOP_LOGPROBS];
    self->row.logits = logits;
    if (sample_draw(self->sampler, self->workspace, &self->row, tokens, NULL, NULL) ||
        sample_accept(self->sampler, tokens[0], NULL) ||
        (self->logprobs &&
         sample_logprobs(self->workspace, &self->row, 1, TOP_LOGPROBS, tokens, logprobs, NULL)))
        abort();
    return tokens[0];
}

static void destroy(struct peer *peer) {
    sampler_free(((struct our_peer *)peer)->sampler);
    free(peer);
}

struct peer *our_peer(const struct settings *settings, const struct context *context,
                      struct sample_workspace *workspace, struct call call) {
    size_t words = call.mask_share > 0 ? (context->vocab_size + 31) / 32 : 0;
    struct error error;
    struct our_peer *self = calloc(1, sizeof *self + words * sizeof *self->mask);
    if (!self || !(self->sampler = sampler_new(settings, context, &error)))
        abort();
    self->peer = (struct peer){sample, destroy};
    self->workspace = workspace;
    self->logprobs = call.logprobs;
    self->row = (sample_row){.struct_size = sizeof self->row,
                             .count = context->vocab_size,
                             .dtype = (int)call.dtype,
                             .mask = words ? self->mask : NULL,
                             .mask_words = words,
                             .stride = call.stride};
    for (uint32_t token = 0; token < words * 32; token++)
        self->mask[token / 32] |=
            (uint32_t)((double)draw_split(1, token) < call.mask_share * 0x1p64) << token % 32;
    return &self->peer;
}
