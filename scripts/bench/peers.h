/* What our sampler is timed beside. Each aborts if it runs out of memory. */
#ifndef BENCH_PEERS_H
#define BENCH_PEERS_H

#include "lib/sampler.h"

struct peer {
    int32_t (*sample)(struct peer *peer, const float *logits);
    void (*free)(struct peer *peer);
};

/* libllama's samplers for the stages that are on, and its draw. */
struct peer *llama_peer(const struct settings *settings, const struct context *context);

/* Highway's vectorised select of --top-k among packed (logit, id) pairs; honours --allow. */
struct peer *highway_peer(const struct settings *settings, const struct context *context);

/* Our own sampler, with a mask that allows this share of the tokens. */
struct peer *mask_peer(const struct settings *settings, const struct context *context,
                       double share);

/* The floor: one AVX2 pass for the maximum. No row can be sampled without being read. */
float floor_pass(const void *logits, size_t count);

#endif
