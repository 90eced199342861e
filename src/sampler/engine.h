/* What another engine's sampler gives to stand in for our chain. Those of --as are in engine/. */
#ifndef SAMPLER_ENGINE_H
#define SAMPLER_ENGINE_H

#include "sampler/settings.h"

struct emulator;
struct row;
struct sample_workspace;

struct engine {
    const char *name; /* as --as takes it: "llama.cpp", or "llama.cpp@2026-12" for a version */

    /* Only with a bare name: its versions, oldest first, ended by one without a name. Each is an
     * engine that shares the fields which did not change. */
    const struct engine *versions;

    /* Which of the engine's changes this version has; 0 for the bare name. Rules may test it.
     * Versions with one revision differ only in name. */
    unsigned revision;

    uint64_t params;   /* the PARAM_BITs of the flags that it has; the others are refused */
    uint64_t max_seed; /* a seed from the system is drawn from 1 to this; 0 if it takes none */
    const char *note;  /* said once on stderr, or NULL */

    /* Sets its defaults in fresh settings. */
    void (*preset)(struct settings *settings);

    /* As sampler_draw and sampler_kept. */
    bool (*draw)(struct sample_sampler *sampler, struct sample_workspace *workspace,
                 const struct row *row, bool detail, struct choice *choice, struct error *error);
    struct ranking *(*kept)(const struct sample_sampler *sampler,
                            struct sample_workspace *workspace, const struct row *row, size_t steps,
                            struct error *error);

    /* What those two run: its rule for each stage that it has, and its last step. */
    void (*rules[STAGE_COUNT])(struct emulator *emulator);
    void (*choose)(struct emulator *emulator, struct choice *choice);

    /* The rest may be NULL or 0. */

    /* Refuses values that the engine refuses. */
    bool (*check)(const struct settings *settings, uint32_t vocab_size, struct error *error);

    /* A warning about these very settings, or NULL. */
    const char *(*caveat)(const struct settings *settings);

    /* Changes the steps that our chain would run into its own, and returns how many. */
    size_t (*choose_steps)(const struct settings *settings, enum stage *steps, size_t count);

    /* The temperature that it really uses for a --temp, if not that as a float. */
    double (*temperature)(double asked);

    /* Its random generator: plain bytes, which `seed` sets to where a state says. */
    size_t generator_size;
    bool (*seed)(void *generator, uint64_t seed, const struct sampler_state *state,
                 uint32_t vocab_size, struct error *error);
    bool (*uses_generator)(const struct settings *settings); /* so rows must come in order */

    /* False if our bounds on this partial row do not hold for its rules. */
    bool (*has_bounds)(const struct settings *settings, const struct row *row);

    /* Changes the first state of mirostat and adaptive-p. */
    void (*start)(struct sampler_state *state, const double *value);

    bool keeps_ties;      /* top-k keeps every tie with the k-th */
    bool saves_draws;     /* it takes no random number for a lone candidate */
    double max_bias;      /* a --logit-bias is held within this of 0 */
    bool ignores_prompt;  /* for frequency and presence penalties, and for banned sequences */
    bool spares_stop_ids; /* a banned sequence that is one stop id is passed over */
    bool counts_prompt;   /* its draw depends on the length of the prompt */
    bool on_gpu;          /* its draws say whether they are near a tie */
};

static inline double engine_temperature(const struct engine *engine, double asked) {
    return engine->temperature ? engine->temperature(asked) : (float)asked;
}

#endif
