/* What transformers, vLLM and SGLang do alike, as PyTorch's AVX2 kernels compute it. They mask a
 * row in place, so a listed array holds the tokens above -inf, by rising id. */
#ifndef ENGINE_PARTS_TORCH_H
#define ENGINE_PARTS_TORCH_H

#include "engine/parts/emulator.h"

/* The flags and the rules that transformers and vLLM both have. */
#define TORCH_PARAMS                                                                               \
    (PARAM_BIT(PARAM_ALLOW) | PARAM_BIT(PARAM_BAN) | PARAM_BIT(PARAM_LOGIT_BIAS) |                 \
     PARAM_BIT(PARAM_MIN_TOKENS) | PARAM_BIT(PARAM_BAN_SEQUENCE) |                                 \
     PARAM_BIT(PARAM_REPEAT_PENALTY) | PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) |            \
     PARAM_BIT(PARAM_TOP_P) | PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_SEED))
#define TORCH_RULES                                                                                \
    [STAGE_BIAS] = torch_bias, [STAGE_MIN_TOKENS] = emulator_ban,                                  \
    [STAGE_BAN_SEQUENCE] = emulator_ban, [STAGE_TEMPERATURE] = torch_temperature

/* At --temp 0 they run no cut. */
size_t torch_steps(const struct settings *settings, enum stage *steps, size_t count);

/* The ranges that vLLM and SGLang both take from the OpenAI API. */
bool torch_check_request(const struct settings *settings, const char *engine, struct error *error);

/* Masks, then adds the last bias given for each token. */
void torch_bias(struct emulator *emulator);

/* 0 keeps the first of the greatest logits. */
void torch_temperature(struct emulator *emulator);

/* Both list the array, and write a value for each candidate to `array->weights`. */
void torch_softmax(struct candidates *array);
void torch_log_softmax(struct candidates *array);

/* The softmax of `count` logits that stand from `first` on in a row of `size`, the rest -inf. */
void torch_softmax_run(float *logits, uint32_t count, uint32_t first, uint32_t size, float top);

/* Tensor.sum of fewer than 512 floats, with its roundings. */
float torch_sum(const float *terms, uint32_t count);

/* Keeps every tie with the k-th, and returns the least logit that may stay. */
float torch_top_k(struct candidates *array, uint32_t k);

/* The first `k` of an array that is not listed, with ties as torch.topk leaves them. */
const struct candidate *torch_top_ranked(struct candidates *array, uint32_t k);

/* Drops tokens from the least up while their mass is at most `tail`. Which of a tie go depends on
 * the row that was sorted: in it, the logits below `masked_below` were -inf. */
void torch_top_p(struct emulator *emulator, float tail, float masked_below);

#endif
