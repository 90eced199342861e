/* The engines of --as, and settings by the names of their flags. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "sampler/sampler.h"

extern const struct engine llama_cpp_engine, ollama_engine, llama2_c_engine, gemma_cpp_engine,
    transformers_engine, vllm_engine, sglang_engine, mlx_lm_engine;

/* The engines in the order of the manual, each followed by its versions; NULL past the last. */
const struct engine *engine_at(size_t index);

/* The engine that a version belongs to, or `engine` itself if its name is bare. */
const struct engine *engine_bare(const struct engine *engine);

/* The versions that behave otherwise than `engine`, newest first; NULL past the last. Of those with
 * one revision, only the bare name or else the newest is listed. */
const struct engine *engine_other_version(const struct engine *engine, size_t index);

/* Whether settings_apply knows a flag: --as, --sampler-seq, or one of a chain. */
bool settings_take(const char *name);

/* Applies such a flag. --as may come at any time: it changes only what no flag has set. */
bool settings_apply(struct settings *settings, const char *name, const char *value,
                    struct error *error);

#endif
