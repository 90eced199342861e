/* ollama's Go sampler, for its row in the table of ollama's versions. That table is in llama_cpp.c,
 * whose rules the later versions have. */
#ifndef LIB_ENGINES_OLLAMA_H
#define LIB_ENGINES_OLLAMA_H

#include "lib/engines/engines.h"

void ollama_sort(struct emulator *emulator);
double ollama_real_temperature(double asked);
void ollama_temperature(struct emulator *emulator);
void ollama_top_p(struct emulator *emulator);
void ollama_min_p(struct emulator *emulator);
void ollama_choose(struct emulator *emulator, struct choice *choice);
size_t ollama_choose_steps(const struct settings *settings, enum stage *steps, size_t count);
bool ollama_seed_generator(void *generator, uint64_t seed, const struct sampler_state *state,
                           uint32_t vocab_size, struct error *error);
const char *ollama_caveat(const struct settings *settings);

/* What every version has. */
#define OLLAMA_PARAMS                                                                              \
    (PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_TOP_P) |                     \
     PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_SEED))

#define OLLAMA_IN_GO                                                                               \
    .params = OLLAMA_PARAMS, .max_seed = INT32_MAX,                                                \
    .order = STAGE_ORDER(STAGE_TOP_K, STAGE_TEMPERATURE, STAGE_TOP_P, STAGE_MIN_P),                \
    .rules = {[STAGE_TOP_K] = ollama_sort,                                                         \
              [STAGE_TEMPERATURE] = ollama_temperature,                                            \
              [STAGE_TOP_P] = ollama_top_p,                                                        \
              [STAGE_MIN_P] = ollama_min_p},                                                       \
    .choose = ollama_choose, .caveat = ollama_caveat, .choose_steps = ollama_choose_steps,         \
    .temperature = ollama_real_temperature, .generator_size = 2 * sizeof(uint64_t),                \
    .seed = ollama_seed_generator, .uses_generator = is_not_greedy

#endif
