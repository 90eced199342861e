/* What the timer can time. Each aborts if it fails. */
#ifndef BENCH_PEERS_H
#define BENCH_PEERS_H

#include "lib/sampler.h"

/* Only our own sampler takes logits that are not floats. */
struct peer {
    int32_t (*sample)(struct peer *peer, const void *logits);
    void (*free)(struct peer *peer);
};

/* How sample.h is called. Zeroed is a plain draw from a row of floats. */
struct call {
    enum dtype dtype;
    size_t stride;
    double mask_share; /* above 0: a random mask allows this share of the tokens */
    bool logprobs;     /* the drawn token's and the top 20 are asked for too */
};

struct peer *our_peer(const struct settings *settings, const struct context *context,
                      struct sample_workspace *workspace, struct call call);

/* The sampler of the engine that this timer is linked with: libllama or exllamav2. */
struct peer *engine_peer(const struct settings *settings, const struct context *context);

/* Highway's vectorised select of --top-k among packed (logit, id) pairs; honours --allow. */
struct peer *highway_peer(const struct settings *settings, const struct context *context);

/* The floor: one pass for the maximum, with AVX2 or with AVX-512. No row can be sampled without
 * being read. */
struct peer *floor_peer(uint32_t size, bool avx512);

#endif
