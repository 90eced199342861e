/* --allow and --ban as runs of blocks. Its memory follows the lists, not the vocabulary. */
#ifndef SAMPLER_MASK_H
#define SAMPLER_MASK_H

#include "base/ids.h"

/* In each block from `first` to before `end`, only the tokens with these bits are allowed. */
struct mask_run {
    uint32_t first, end;
    uint64_t allowed;
};

/* Zeroed, it allows every token. */
struct mask {
    struct mask_run *at; /* rising, and only the blocks that lose tokens */
    size_t count, capacity;
    uint32_t banned; /* how many tokens of the row it removes */
};

/* An empty `allow` allows all. The caller frees `mask->at`. */
bool mask_build(struct mask *mask, const struct id_set *allow, const struct id_set *ban,
                uint32_t vocab_size, struct error *error);

bool mask_allows(const struct mask *mask, int32_t token);

#endif
