/* llama.cpp b9222, as built for Linux x86-64 with libstdc++. */
#ifndef ENGINE_LLAMA_CPP_H
#define ENGINE_LLAMA_CPP_H

#include "engine/parts/emulator.h"
#include "engine/parts/mt19937.h"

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

/* endings.c: the plain draw, mirostat and adaptive-p. */

void llama_cpp_mirostat(struct emulator *emulator);
void llama_cpp_adapt(struct emulator *emulator);
void llama_cpp_draw(struct emulator *emulator, struct choice *choice);

#endif
