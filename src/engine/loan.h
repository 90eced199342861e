/* Scratch for engines' samplers whose context `borrows`: one for each thread, lent for each call.
 */
#ifndef ENGINE_LOAN_H
#define ENGINE_LOAN_H

#include "engine/parts/emulator.h"

/* Call it before and again after using the sampler. `pool` is from pool_init. */
static inline void engine_swap_pool(struct sampler *sampler, struct pool *pool) {
    struct emulator *emulator = (struct emulator *)sampler;
    struct pool own = emulator->pool;
    emulator->pool = *pool;
    *pool = own;
}

#endif
