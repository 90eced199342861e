/* What every engine's sampler is made of: an array of candidates, a rule for each step, a draw. */
#ifndef ENGINE_PARTS_EMULATOR_H
#define ENGINE_PARTS_EMULATOR_H

#include "engine/parts/candidates.h"
#include "sampler/pass.h"

#define MAX_GENERATOR_SIZE 5120

/* One pass of an engine over one row. Steps may change this, but nothing in the sampler. */
struct emulator {
    const struct sample_sampler *sampler;
    const struct row *row; /* as it was given */
    struct candidates array;
    enum stage stage;      /* the one that is running */
    enum stage next_stage; /* in this pass, or STAGE_COUNT */
    struct error *error;
    bool failed;

    /* For the draw: the generator and the state to move on, and whether `p` is wanted. */
    struct draw_state *progress;
    bool detail;

    /* On a partial row the engine cannot sum the mass. Top-p must then keep this many; else 0. */
    uint32_t top_p_keeps;
    bool cut_by_bounds; /* any cut by weight came while unlisted tokens were still candidates */

    /* What a step notes for later ones. */
    bool sorted;        /* llama.cpp's own flag, which may be wrong */
    bool xtc_coin_used; /* llama.cpp */
    bool weighed;       /* ollama: `array.weights` holds the softmax, which cuts do not renew */
    float top_k_edge;   /* transformers: the least logit that top-k kept, or -inf */

    /* For engines that run on a GPU; see gpu.h. */
    rank_t sure, possible; /* its cuts so far end between these two, in `array.ranking` */
    uint32_t head_count;   /* so many are in `array.ranked` */
    bool near_tie;         /* rounding may change the token, wherever the cuts end */
};

/* An engine's `draw` and `kept`. */
bool emulator_draw(struct sample_sampler *sampler, struct sample_workspace *workspace,
                   const struct row *row, bool detail, struct choice *choice, struct error *error);
struct ranking *emulator_kept(const struct sample_sampler *sampler,
                              struct sample_workspace *workspace, const struct row *row,
                              size_t steps, struct error *error);

/* The candidates that all the steps leave of a full row, in the engine's order. They last until the
 * workspace's next use. NULL for a bad row. */
const struct candidate *emulator_list(const struct sample_sampler *sampler,
                                      struct sample_workspace *workspace, const struct row *row,
                                      uint32_t *count, struct error *error);

/* A flag's value as engines hold it. */
static inline float setting_value(const struct settings *settings, enum param param) {
    return (float)settings->value[param];
}

static inline float flag_value(const struct emulator *emulator, enum param param) {
    return setting_value(&emulator->sampler->settings, param);
}

/* --top-k, held to the number of candidates; all of them if it is off. */
uint32_t emulator_top_k(const struct emulator *emulator);

bool emulator_runs(const struct emulator *emulator, enum stage stage);

/* A pass whose `edit` changes the array, which must be open. */
struct pass emulator_pass(struct emulator *emulator);

/* Closes the array, and fails if it has become a bad row. */
void emulator_close(struct emulator *emulator);

/* The rule of a stage that only bans tokens, and so is the same in every engine. */
void emulator_ban(struct emulator *emulator);

/* Applies --allow and --ban to an open array that is not listed. */
void emulator_mask(struct emulator *emulator);

/* For an engine that draws by weights which were normalised before its cuts: notes if the rounding
 * of another total could move the draw. The walk has passed `goal` at `index`, with this `sum`. */
void emulator_check_walk(struct emulator *emulator, uint32_t index, float sum, float goal,
                         float total);

/* For `choose_steps`: keeps the steps whose STAGE_BIT is in `stages`, and returns how many. */
size_t keep_steps(enum stage *steps, size_t count, uint64_t stages);

/* For `uses_generator`. */
bool is_not_greedy(const struct settings *settings);

/* For a preset: makes these the settings' stages. The list ends with STAGE_COUNT. */
void preset_order(struct settings *settings, const enum stage *stages);

#endif
