/* llama.cpp b9222, as built for Linux x86-64 with libstdc++. */
#ifndef ENGINE_LLAMA_CPP_H
#define ENGINE_LLAMA_CPP_H

#include "engine/parts/emulator.h"
#include "engine/parts/mt19937.h"
#include "sampler/dry.h"
#include "sampler/history.h"

struct llama_cpp {
    struct emulator base;
    bool sorted; /* what llama.cpp believes of the list, rightly or not */

    struct tally recent;
    struct dry *dry;

    bool draws_discrete; /* with std::discrete_distribution, not the plain walk */
    struct mt19937 generator;
    struct mt19937 xtc_generator;
    float xtc_coin; /* drawn ahead, since a step may not move a generator */
    bool xtc_coin_used;

    float mu;                 /* mirostat's bound on surprise */
    float p_sum, p_weight;    /* adaptive-p's moving average, as a fraction */
    float *p_before_adapting; /* by index of the list */
};

/* What x86 makes of a float as an int, where C leaves that open. */
static inline int32_t x86_int(float value) {
    return value >= -0x1p31F && value < 0x1p31F ? (int32_t)value : INT32_MIN;
}

/* order.c: sorting, the softmax, and top-p, which is woven into both. */

/* Leaves the best `k`, in order. A list that counts as sorted is only cut. */
void llama_cpp_sort(struct llama_cpp *self, uint32_t k);

/* The logit that its softmax subtracts. */
float llama_cpp_top(const struct llama_cpp *self);

/* Both list the pool and fill `pool.weights`; the softmax then divides by their float sum. */
void llama_cpp_exponentiate(struct llama_cpp *self);
void llama_cpp_softmax(struct llama_cpp *self);

void llama_cpp_top_p(struct llama_cpp *self);

/* stages.c: the rest of those that --samplers orders, and the bias. */

bool llama_cpp_step(struct emulator *emulator, enum stage stage, struct error *error);

/* endings.c: the plain draw, mirostat and adaptive-p. */

void llama_cpp_mirostat(struct llama_cpp *self);
void llama_cpp_adapt(struct llama_cpp *self);
void llama_cpp_draw(struct llama_cpp *self, struct choice *choice);

#endif
