#include "sampler/mask.h"

#include "base/array.h"
#include "kernel/kernel.h"

#include <stdlib.h>

static void set_bits(uint64_t *blocks, uint32_t count, const struct id_set *set, bool allowed) {
    for (size_t i = 0; i < set->count; i++) {
        uint32_t first = (uint32_t)set->at[i].first, last = (uint32_t)set->at[i].last;
        for (uint32_t block = first / BLOCK; block <= last / BLOCK && block < count; block++) {
            uint64_t bits = UINT64_MAX;
            if (block == first / BLOCK)
                bits &= UINT64_MAX << first % BLOCK;
            if (block == last / BLOCK)
                bits &= UINT64_MAX >> (BLOCK - 1 - last % BLOCK);
            blocks[block] = allowed ? blocks[block] | bits : blocks[block] & ~bits;
        }
    }
}

static bool add_block(struct mask *mask, uint32_t block, uint64_t allowed, struct error *error) {
    struct mask_run *last = mask->count ? &mask->at[mask->count - 1] : NULL;
    if (last && last->end == block && last->allowed == allowed)
        last->end++;
    else if (array_grow(mask, 1, error))
        mask->at[mask->count++] = (struct mask_run){block, block + 1, allowed};
    else
        return false;
    return true;
}

bool mask_build(struct mask *mask, const struct id_set *allow, const struct id_set *ban,
                uint32_t vocab_size, struct error *error) {
    if (allow->count == 0 && ban->count == 0)
        return true;
    uint32_t count = (vocab_size + BLOCK - 1) / BLOCK;
    uint64_t *blocks = malloc(count * sizeof *blocks);
    if (!blocks)
        return fail_memory(error);
    memset(blocks, allow->count ? 0 : 0xFF, count * sizeof *blocks);
    set_bits(blocks, count, allow, true);
    set_bits(blocks, count, ban, false);
    bool ok = true;
    for (uint32_t block = 0; ok && block < count; block++) {
        uint32_t past_row = block + 1 < count ? 0 : count * BLOCK - vocab_size;
        mask->banned += (uint32_t)__builtin_popcountll(~blocks[block] << past_row);
        ok = blocks[block] == UINT64_MAX || add_block(mask, block, blocks[block], error);
    }
    free(blocks);
    return ok;
}

static int by_block(const void *block, const void *element) {
    const struct mask_run *run = element;
    return (*(const uint32_t *)block >= run->end) - (*(const uint32_t *)block < run->first);
}

bool mask_allows(const struct mask *mask, int32_t token) {
    uint32_t block = (uint32_t)token / BLOCK;
    const struct mask_run *run =
        mask->count ? bsearch(&block, mask->at, mask->count, sizeof *mask->at, by_block) : NULL;
    return !run || run->allowed >> token % BLOCK & 1;
}
