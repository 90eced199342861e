/* What the mock library has besides the functions that src/preload intercepts. */
#ifndef WRAP_MOCK_LLAMA_H
#define WRAP_MOCK_LLAMA_H

#include "preload/llama.h"

enum { MOCK_TOKENS = 1000 };

ONLY_CALLED(AS_PROTOTYPE)

/* A stage that we have never heard of. It adds `bias` to token 0, and `growth` more on each row.
 * With neither, it bans the odd tokens. */
__attribute__((visibility("default"))) sampler_p llama_sampler_init_novel(float bias, float growth);

#endif
