/* --as: samplers that give another engine's tokens. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "sampler/sampler.h"

struct engine {
    const char *name;
    uint64_t params;   /* the PARAM_BITs of the flags that it has; cli refuses the others */
    uint64_t max_seed; /* a seed from the system is drawn from 1 to this; 0 if it takes none */
    const char *note;  /* said once on stderr, or NULL */

    /* Applied to fresh settings, before the user's flags. Leaves `given` alone. */
    void (*preset)(struct settings *settings);

    struct sampler *(*create)(const struct settings *settings, const struct context *context,
                              struct error *error);

    /* A warning about these very settings, or NULL. The pointer itself may be NULL. */
    const char *(*caveat)(const struct settings *settings);
};

extern const struct engine llama_cpp_engine, ollama_engine, llama2_c_engine, gemma_cpp_engine,
    transformers_engine, vllm_engine;

/* A sampler of the settings' engine, or of our own chain. Both arguments must outlive it. */
struct sampler *sampler_new(const struct settings *settings, const struct context *context,
                            struct error *error);

/* The engines, in the order of the manual; NULL past the last. */
const struct engine *engine_at(size_t index);

#endif
