/* For engines that run on a GPU. It sums in another order than a CPU, and its division, exponential
 * and logarithm may be off in the last bits. So each cut also notes the least and the most that it
 * might keep, and the draw says whether any of that could change the token.
 *
 * These cuts keep a prefix of `array.ranking`, which stays as it was before the first of them. */
#ifndef ENGINE_PARTS_GPU_H
#define ENGINE_PARTS_GPU_H

#include "engine/parts/emulator.h"

/* How far a GPU's float32 sum of probabilities may be off, as a share of the total. */
#define GPU_SUM_ERROR 0x1p-18

/* How far the difference of two leading logits or scores may be off. */
float gpu_logit_error(const struct emulator *emulator);

/* The first `count` of the ranking at least, and one more; filled up with -inf. */
const struct candidate *gpu_head(struct emulator *emulator, uint32_t count);

/* The length of a head that weighs more than `weight`, or that holds all candidates. */
uint32_t gpu_count_past(struct emulator *emulator, double weight);

/* The length of the shortest prefix of the head that weighs `weight`; from 1 to `count`. */
uint32_t gpu_count_reaching(struct emulator *emulator, uint32_t count, double weight);

/* Lists the candidates up to a rank, by rising id. */
void gpu_keep_to(struct emulator *emulator, rank_t rank);

/* Each notes a cut: between two ranks; at a logit; and after a candidate, by counting. */
void gpu_note_cut(struct emulator *emulator, rank_t sure, rank_t possible);
void gpu_note_edge(struct emulator *emulator, float edge, float error);
void gpu_note_count(struct emulator *emulator, rank_t last, float error);

/* Whether another logit of the ranking lies within `error` of this one, and differs from it. */
bool gpu_has_neighbour(const struct emulator *emulator, float logit, float error);

/* Whether any candidate is between `sure` and `possible`. */
bool gpu_cut_is_in_doubt(const struct emulator *emulator);

/* The rule for a greedy draw. Only the penalties can have rounded its logits. */
void gpu_keep_top(struct emulator *emulator);

/* Gumbel noise from MurmurHash3 of the seed, the position in the sequence, and a key. */
struct hashed_noise {
    double (*score)(float logit, uint32_t hash);
    uint32_t best_hash; /* the one with the most noise: 0 or UINT32_MAX */
};

/* The Gumbel-max draw from the listed candidates, or else from the row. Each one's `token` is its
 * key. `widest` is what the cuts might keep at most; NULL if that is the same. */
struct candidate gpu_hashed_draw(struct emulator *emulator, const struct hashed_noise *noise,
                                 const struct candidate *widest, uint32_t widest_count);

/* Fills in the choice, where the winner had this logit. */
void gpu_choose(struct emulator *emulator, struct candidate winner, struct choice *choice);

#endif
