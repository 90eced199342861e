/* What transformers and vLLM do alike, as PyTorch's AVX2 kernels compute it. They mask a row in
 * place, so a listed pool holds the tokens above -inf, by rising id. */
#ifndef ENGINE_PARTS_TORCH_H
#define ENGINE_PARTS_TORCH_H

#include "engine/parts/emulator.h"

/* The flags that both have, and the steps that are left at --temp 0. */
#define TORCH_PARAMS                                                                               \
    (PARAM_BIT(PARAM_ALLOW) | PARAM_BIT(PARAM_BAN) | PARAM_BIT(PARAM_LOGIT_BIAS) |                 \
     PARAM_BIT(PARAM_REPEAT_PENALTY) | PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) |            \
     PARAM_BIT(PARAM_TOP_P) | PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_SEED))
#define TORCH_GREEDY_STAGES (1U << STAGE_BIAS | 1U << STAGE_PENALTIES | 1U << STAGE_TEMPERATURE)

/* Masks, then adds the last bias given for each token, held within `limit` of 0. */
bool torch_bias(struct emulator *emulator, double limit, struct error *error);

/* 0 keeps the first of the greatest logits. */
bool torch_temperature(struct pool *pool, float temp, struct error *error);

/* Both list the pool, and write a value for each candidate to `pool->weights`. */
void torch_softmax(struct pool *pool);
void torch_log_softmax(struct pool *pool);

/* The softmax of `count` logits that stand from `first` on in a row of `size`, the rest -inf. */
void torch_softmax_run(float *logits, uint32_t count, uint32_t first, uint32_t size, float top);

/* Keeps every tie with the k-th, and returns the least logit that may stay. */
float torch_top_k(struct pool *pool, uint32_t k);

/* Drops tokens from the least up while their mass is at most `tail`. Which of a tie go depends on
 * the row that was sorted: in it, the logits below `masked_below` were -inf. */
void torch_top_p(struct pool *pool, float tail, float masked_below);

#endif
