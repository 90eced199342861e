/* Our own sampler as a peer, with a random mask given in each call, as a grammar would give one. */
#include "peers.h"

#include "lib/base.h"
#include "lib/sampler.h"
#include "sample.h"

#include <stdlib.h>

struct mask_peer {
    struct peer peer;
    struct sample_sampler *sampler;
    struct sample_workspace *workspace;
    sample_row row;
    uint32_t mask[];
};

static int32_t sample(struct peer *peer, const float *logits) {
    struct mask_peer *self = (struct mask_peer *)peer;
    int32_t token;
    self->row.logits = logits;
    if (sample_draw(self->sampler, self->workspace, &self->row, &token, NULL, NULL) != SAMPLE_OK ||
        sample_accept(self->sampler, token, NULL) != SAMPLE_OK)
        abort();
    return token;
}

static void destroy(struct peer *peer) {
    struct mask_peer *self = (struct mask_peer *)peer;
    sampler_free(self->sampler);
    workspace_free(self->workspace);
    free(self);
}

struct peer *mask_peer(const struct settings *settings, const struct context *context,
                       double share) {
    size_t words = (context->vocab_size + 31) / 32;
    struct error error;
    struct mask_peer *self = calloc(1, sizeof *self + words * sizeof *self->mask);
    if (!self || !(self->sampler = sampler_new(settings, context, &error)) ||
        !(self->workspace = workspace_new(context->vocab_size, context->kernel, &error)))
        abort();
    self->peer = (struct peer){sample, destroy};
    self->row = (sample_row)SAMPLE_ROW_INIT;
    self->row.count = context->vocab_size;
    self->row.mask = self->mask;
    self->row.mask_words = words;
    for (uint32_t token = 0; token < context->vocab_size; token++)
        self->mask[token / 32] |= (uint32_t)((double)draw_split(1, token) < share * 0x1p64)
                                  << token % 32;
    return &self->peer;
}
