/* llama.cpp from b9222 on, as built for Linux x86-64 with libstdc++. */
#ifndef ENGINE_LLAMA_CPP_H
#define ENGINE_LLAMA_CPP_H

#include "engine/parts/emulator.h"
#include "engine/parts/mt19937.h"

/* Its revisions. Each has the changes of those before it, and is first in the release of
 * llama-cpp-python that is named. */
enum llama_cpp_revision {
    LLAMA_CPP_B9222,
    LLAMA_CPP_UNSORTED_SIGMA, /* 0.3.32: top-n-sigma does not sort */
    LLAMA_CPP_LONE_DRAW,      /* 0.3.35: a lone candidate takes a random number; no window of -1 */
    LLAMA_CPP_GREEDY_ENDING   /* 0.3.38: a chain that ends by keeping one token has no draw */
};

static inline bool llama_cpp_has(const struct settings *settings, enum llama_cpp_revision change) {
    return settings->engine->revision >= change;
}

/* Both start from the seed. */
struct llama_cpp_generators {
    struct mt19937 draw, xtc;
    float xtc_coin; /* tossed ahead, since a step may not move a generator */
};

/* What x86 makes of a float as an int, where C leaves that open. */
static inline int32_t x86_int(float value) {
    return value >= -0x1p31F && value < 0x1p31F ? (int32_t)value : INT32_MIN;
}

static inline uint32_t llama_cpp_min_keep(const struct emulator *emulator) {
    return (uint32_t)emulator->sampler->settings.value[PARAM_MIN_KEEP];
}

/* order.c: sorting, the softmax, and top-p, which is woven into both. */

/* Leaves the best `k`, in order. A list that counts as sorted is only cut. */
void llama_cpp_sort(struct emulator *emulator, uint32_t k);

/* The logit that its softmax subtracts. */
float llama_cpp_top(const struct emulator *emulator);

/* Both list the array and fill `array.weights`; the softmax then divides by their float sum. */
void llama_cpp_exponentiate(struct emulator *emulator);
void llama_cpp_softmax(struct emulator *emulator);

void llama_cpp_top_p(struct emulator *emulator);

/* stages.c: the rest of those that --samplers orders, and the bias. */

void llama_cpp_bias(struct emulator *emulator);
void llama_cpp_penalties(struct emulator *emulator);
void llama_cpp_dry(struct emulator *emulator);
void llama_cpp_top_n_sigma(struct emulator *emulator);
void llama_cpp_top_k(struct emulator *emulator);
void llama_cpp_typical(struct emulator *emulator);
void llama_cpp_min_p(struct emulator *emulator);
void llama_cpp_xtc(struct emulator *emulator);
void llama_cpp_temperature(struct emulator *emulator);

/* Lists the array, and returns the index of the first of its greatest logits. */
uint32_t llama_cpp_first_top(struct candidates *array);

/* endings.c: the plain draw, the greedy choice, mirostat and adaptive-p. */

/* Whether every row takes a random number, however few candidates it has. */
bool llama_cpp_always_draws(const struct settings *settings);

void llama_cpp_mirostat(struct emulator *emulator);
void llama_cpp_adapt(struct emulator *emulator);
void llama_cpp_draw(struct emulator *emulator, struct choice *choice);

#endif
