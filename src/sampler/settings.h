/* What the flags ask of a chain. */
#ifndef SAMPLER_SETTINGS_H
#define SAMPLER_SETTINGS_H

#include "base/ids.h"
#include "sampler/stage.h"

#include <float.h>

#define EPS_AUTO (-1.0)

/* The most tokens that a stage looks back over. */
#define HISTORY_LIMIT (1 << 17)

/* Engines hold the flags' values in float32, so none may be larger. */
#define HUGE_VALUE FLT_MAX

struct bias {
    int32_t token;
    double amount; /* finite, or -inf */
};

/* For qsort: by token, then by amount. */
int compare_biases(const void *a, const void *b);

struct engine;

struct settings {
    const struct engine *engine; /* NULL for our own chain */
    double value[PARAM_COUNT];   /* of the flags that are numbers */
    uint64_t seed;
    uint64_t given;                /* the PARAM_BITs of the flags that were given */
    enum stage order[STAGE_COUNT]; /* the stages that --samplers lists, on or not */
    size_t order_count;
    struct id_set allow, ban, stop;
    struct ids sequences; /* --ban-sequence: each ends with NO_TOKEN */
    struct {
        struct bias *at; /* as given: a token may come twice */
        size_t count, capacity;
    } biases;
    struct {
        char **at; /* count only if given; `none` leaves the list empty */
        size_t count, capacity;
    } breakers;
};

static inline bool settings_given(const struct settings *settings, enum param param) {
    return settings->given & PARAM_BIT(param);
}

static inline bool settings_stage_on(const struct settings *settings, enum stage stage) {
    return stage_info(stage)->is_on(settings);
}

/* Every stage off, in the default order. */
void settings_init(struct settings *settings);
void settings_free(struct settings *settings);

/* Applies one flag and marks it as given. The error names the flag, and changes nothing. */
bool settings_set(struct settings *settings, enum param param, const char *text,
                  struct error *error);

/* Takes the engine's defaults for the flags not given. Fails if it lacks one that was. */
bool settings_set_engine(struct settings *settings, const struct engine *engine,
                         struct error *error);

/* Fails if the settings' engine does not have the flag. */
bool settings_allow(const struct settings *settings, enum param param, struct error *error);

/* If no seed was given, takes one from the system, within the engine's range. */
bool settings_choose_seed(struct settings *settings, struct error *error);

bool settings_lists(const struct settings *settings, enum stage stage);

/* The stages that run, in their order, as the settings' engine has it. Returns how many. */
size_t settings_steps(const struct settings *settings, enum stage steps[STAGE_COUNT]);

/* Whether the tokens before a row change how it is sampled, random generators apart. */
bool settings_use_history(const struct settings *settings);

/* Refuses flags that contradict each other, such as one that turns on an unlisted stage. */
bool settings_check(const struct settings *settings, struct error *error);

/* Refuses ids that a row of this size does not have. */
bool settings_fit(const struct settings *settings, uint32_t vocab_size, struct error *error);

/* Orders settings by their flags that are lists; 0 if those are the same. */
int settings_compare_lists(const struct settings *a, const struct settings *b);

#endif
