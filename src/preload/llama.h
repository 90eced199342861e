/* The part of llama.cpp's interface that we use, and its real functions. */
#ifndef PRELOAD_LLAMA_H
#define PRELOAD_LLAMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RANDOM_SEED UINT32_MAX

struct llama_sampler {
    const void *iface;
    void *ctx;
};

struct token_data {
    int32_t id;
    float logit, p;
};

struct token_array {
    struct token_data *data;
    size_t size;
    int64_t selected;
    bool sorted;
};

struct logit_bias {
    int32_t token;
    float bias;
};

struct batch {
    int32_t count, *tokens;
    float *embeddings;
    int32_t *positions, *sequence_counts, **sequences;
    int8_t *outputs;
    void *more[4]; /* passes on the fields of other versions */
};

/* llama_model_params changes with the version. It is passed in memory, so a larger struct passes
 * any version of it on. */
struct model_params {
    void *words[32];
};

/* The integer arguments of two constructors change with the version, too. Integers and floats
 * travel in separate registers, so six of the one and three of the other pass any of them on. */
#define ANY_ARGUMENTS                                                                              \
    (intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f, float x, float y,     \
     float z)

typedef struct llama_sampler *sampler_p;

/* LINE(type, name without "llama_", parameters) */
#define INTERCEPTED(LINE)                                                                          \
    LINE(void, sampler_apply, (sampler_p sampler, struct token_array * array))                     \
    LINE(void, sampler_accept, (sampler_p sampler, int32_t token))                                 \
    LINE(int32_t, sampler_sample, (sampler_p sampler, void *context, int32_t index))               \
    LINE(void, sampler_reset, (sampler_p sampler))                                                 \
    LINE(void, sampler_free, (sampler_p sampler))                                                  \
    LINE(sampler_p, sampler_clone, (sampler_p sampler))                                            \
    LINE(void, sampler_copy, (sampler_p from, sampler_p to))                                       \
    LINE(sampler_p, sampler_chain_init, (intptr_t params))                                         \
    LINE(void, sampler_chain_add, (sampler_p chain, sampler_p member))                             \
    LINE(sampler_p, sampler_chain_remove, (sampler_p chain, int32_t index))                        \
    LINE(sampler_p, sampler_init_greedy, (void))                                                   \
    LINE(sampler_p, sampler_init_dist, (uint32_t seed))                                            \
    LINE(sampler_p, sampler_init_top_k, (int32_t k))                                               \
    LINE(sampler_p, sampler_init_top_p, (float p, size_t keep))                                    \
    LINE(sampler_p, sampler_init_min_p, (float p, size_t keep))                                    \
    LINE(sampler_p, sampler_init_typical, (float p, size_t keep))                                  \
    LINE(sampler_p, sampler_init_top_n_sigma, (float n))                                           \
    LINE(sampler_p, sampler_init_temp, (float t))                                                  \
    LINE(sampler_p, sampler_init_temp_ext, (float t, float range, float exponent))                 \
    LINE(sampler_p, sampler_init_xtc, (float p, float threshold, size_t keep, uint32_t seed))      \
    LINE(sampler_p, sampler_init_mirostat,                                                         \
         (int32_t size, uint32_t seed, float tau, float eta, int32_t m))                           \
    LINE(sampler_p, sampler_init_mirostat_v2, (uint32_t seed, float tau, float eta))               \
    LINE(sampler_p, sampler_init_adaptive_p, (float target, float decay, uint32_t seed))           \
    LINE(sampler_p, sampler_init_logit_bias,                                                       \
         (int32_t size, int32_t count, const struct logit_bias *biases))                           \
    LINE(sampler_p, sampler_init_penalties, ANY_ARGUMENTS)                                         \
    LINE(sampler_p, sampler_init_dry, ANY_ARGUMENTS)                                               \
    LINE(sampler_p, sampler_init_grammar, (const void *vocab, const char *text, const char *root)) \
    LINE(sampler_p, sampler_init_grammar_lazy_patterns,                                            \
         (const void *vocab, const char *text, const char *root, const char **patterns,            \
          size_t pattern_count, const int32_t *tokens, size_t token_count))                        \
    LINE(const float *, get_sampled_logits_ith, (void *context, int32_t index))                    \
    LINE(uint32_t, get_sampled_logits_count_ith, (void *context, int32_t index))                   \
    LINE(int32_t, get_sampled_token_ith, (void *context, int32_t index))                           \
    LINE(int32_t, decode, (void *context, struct batch batch))                                     \
    LINE(void *, model_load_from_file, (const char *path, struct model_params params))             \
    LINE(const void *, model_get_vocab, (const void *model))                                       \
    LINE(void, model_free, (void *model))

#define ONLY_CALLED(LINE)                                                                          \
    LINE(const char *, sampler_name, (sampler_p sampler))                                          \
    LINE(uint32_t, sampler_get_seed, (sampler_p sampler))                                          \
    LINE(sampler_p, sampler_chain_get, (sampler_p chain, int32_t index))                           \
    LINE(void, sampler_init_grammar_lazy, (void)) /* only to tell the version */                   \
    LINE(const float *, get_logits_ith, (void *context, int32_t index))                            \
    LINE(const int32_t *, get_sampled_candidates_ith, (void *context, int32_t index))              \
    LINE(const void *, get_model, (const void *context))                                           \
    LINE(int32_t, vocab_n_tokens, (const void *vocab))                                             \
    LINE(bool, vocab_is_eog, (const void *vocab, int32_t token))                                   \
    LINE(                                                                                          \
        int32_t, token_to_piece,                                                                   \
        (const void *vocab, int32_t token, char *text, int32_t room, int32_t strip, bool special))

#define AS_PROTOTYPE(type, name, parameters)                                                       \
    __attribute__((visibility("default"))) type llama_##name parameters;
INTERCEPTED(AS_PROTOTYPE)

/* NULL for each that the library lacks. */
struct llama {
#define AS_FIELD(type, name, parameters) type(*name) parameters; /* NOLINT(bugprone-macro-*) */
    INTERCEPTED(AS_FIELD)
    ONLY_CALLED(AS_FIELD)
};

/* Call it only once the library is loaded, as it is in every intercepted function. */
const struct llama *real(void);

typedef void any_function(void);

/* The function of that name in any library but ours, or NULL. */
any_function *real_function(const char *name);

#endif
