/* What the mock library has besides the functions that src/preload intercepts. */
#ifndef WRAP_MOCK_LLAMA_H
#define WRAP_MOCK_LLAMA_H

#include "preload/llama.h"

enum { MOCK_TOKENS = 1000 };

ONLY_CALLED(AS_PROTOTYPE)

/* A stage that we have never heard of. */
__attribute__((visibility("default"))) sampler_p llama_sampler_init_novel(void);

#endif
