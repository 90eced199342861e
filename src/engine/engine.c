#include "engine/engine.h"

const struct engine *engine_at(size_t index) {
    static const struct engine *const engines[] = {
        &llama_cpp_engine,
        &ollama_engine,
        &llama2_c_engine,
        &gemma_cpp_engine,
        &transformers_engine,
        &vllm_engine,
        NULL,
    };
    const struct engine *const *engine = engines;
    while (*engine && index-- > 0)
        engine++;
    return *engine;
}

struct sampler *sampler_new(const struct settings *settings, const struct context *context,
                            struct error *error) {
    return (settings->engine ? settings->engine->create : chain_new)(settings, context, error);
}
