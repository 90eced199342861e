/* The sampler that every engine is: a pool, steps that change it, and a draw. */
#ifndef ENGINE_PARTS_EMULATOR_H
#define ENGINE_PARTS_EMULATOR_H

#include "engine/parts/pool.h"
#include "sampler/sampler.h"

struct emulator;

/* An engine's part. Only `step` and `draw` are required. */
struct rules {
    size_t size; /* of its struct, which starts with the emulator and is zeroed */

    /* Finds the steps chosen by the settings' order; may change them. */
    bool (*start)(struct emulator *emulator, struct error *error);
    void (*stop)(struct emulator *emulator); /* also after a start that failed */

    /* Clears what the steps of the row before have noted. */
    void (*begin_row)(struct emulator *emulator);

    /* Changes the pool, but no history and no generator. */
    bool (*step)(struct emulator *emulator, enum stage stage, struct error *error);

    /* Sets the token, and `p` at least if detail is asked for. `kept` comes filled in. */
    bool (*draw)(struct emulator *emulator, bool detail, struct choice *choice,
                 struct error *error);

    /* Adds a token of the prompt or of a row to the history. */
    void (*remember)(struct emulator *emulator, int32_t token);
};

struct emulator {
    struct sampler sampler;
    const struct rules *rules;
    const struct settings *settings;
    const struct context *context;
    struct pool pool;
};

struct sampler *emulator_new(const struct rules *rules, const struct settings *settings,
                             const struct context *context, struct error *error);

/* A flag's value as engines hold it. */
static inline float flag_value(const struct emulator *emulator, enum param param) {
    return (float)emulator->settings->value[param];
}

/* --top-k, held to the number of candidates; all of them if it is off. */
uint32_t emulator_top_k(const struct emulator *emulator);

bool emulator_runs(const struct emulator *emulator, enum stage stage);

/* Drops the steps whose bit (1 << stage) is not in `stages`. */
void emulator_keep_steps(struct emulator *emulator, unsigned stages);

/* Applies --allow and --ban to an open pool that is not listed. */
void emulator_mask(struct emulator *emulator);

/* For a preset: makes these the settings' stages. The list ends with STAGE_COUNT. */
void preset_order(struct settings *settings, const enum stage *stages);

#endif
