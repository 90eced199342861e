/* The rules of vllm@0.35 that bare vllm does not share: those of its Triton kernels. */
#ifndef ENGINE_VLLM_TRITON_H
#define ENGINE_VLLM_TRITON_H

#include "engine/parts/emulator.h"

void triton_top_k(struct emulator *emulator);
void triton_top_p(struct emulator *emulator);
void triton_choose(struct emulator *emulator, struct choice *choice);

/* In place of emulator_kept. */
struct ranking *triton_kept(const struct sample_sampler *sampler,
                            struct sample_workspace *workspace, const struct row *row, size_t steps,
                            struct error *error);

#endif
