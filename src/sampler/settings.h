/* What the flags ask of a chain. */
#ifndef SAMPLER_SETTINGS_H
#define SAMPLER_SETTINGS_H

#include "base/ids.h"
#include "base/pieces.h"

/* In the default order. --samplers orders those from STAGE_PENALTIES to STAGE_TEMPERATURE. */
enum stage {
    STAGE_BIAS, /* --allow, --ban and --logit-bias: always first */
    STAGE_PENALTIES,
    STAGE_DRY,
    STAGE_TOP_N_SIGMA,
    STAGE_TOP_K,
    STAGE_TYPICAL,
    STAGE_TOP_P,
    STAGE_MIN_P,
    STAGE_EPSILON,
    STAGE_ETA,
    STAGE_XTC,
    STAGE_TEMPERATURE,
    STAGE_MIROSTAT, /* this and the next: always last, and never both */
    STAGE_ADAPTIVE,
    STAGE_COUNT
};

/* One for each flag of a chain. Those before PARAM_NUMBERS are numbers, held in `value`. */
enum param {
    PARAM_REPEAT_PENALTY,
    PARAM_FREQUENCY_PENALTY,
    PARAM_PRESENCE_PENALTY,
    PARAM_REPEAT_LAST_N, /* -1: the whole history */
    PARAM_DRY_MULTIPLIER,
    PARAM_DRY_BASE,
    PARAM_DRY_ALLOWED_LENGTH,
    PARAM_DRY_LAST_N, /* -1: HISTORY_LIMIT */
    PARAM_TOP_N_SIGMA,
    PARAM_TOP_K,
    PARAM_TYPICAL,
    PARAM_TOP_P,
    PARAM_EPS, /* EPS_AUTO for `auto` */
    PARAM_MIN_P,
    PARAM_EPSILON,
    PARAM_ETA,
    PARAM_XTC_PROBABILITY,
    PARAM_XTC_THRESHOLD,
    PARAM_TEMP,
    PARAM_DYNATEMP_RANGE,
    PARAM_DYNATEMP_EXP,
    PARAM_MIROSTAT,
    PARAM_MIROSTAT_ENT,
    PARAM_MIROSTAT_LR,
    PARAM_ADAPTIVE_TARGET, /* negative: off */
    PARAM_ADAPTIVE_DECAY,
    PARAM_NUMBERS,
    PARAM_ALLOW = PARAM_NUMBERS,
    PARAM_BAN,
    PARAM_LOGIT_BIAS,
    PARAM_DRY_BREAKER,
    PARAM_SAMPLERS,
    PARAM_SEED,
    PARAM_COUNT
};

#define PARAM_BIT(param) (UINT64_C(1) << (param))
#define EPS_AUTO (-1.0)

/* The most tokens that a penalty's window, or DRY, looks back over. */
#define HISTORY_LIMIT (1 << 17)

struct bias {
    int32_t token;
    double amount; /* finite, or -inf */
};

struct engine;

struct settings {
    const struct engine *engine; /* NULL for our own chain */
    double value[PARAM_NUMBERS];
    uint64_t seed;
    uint64_t given;                /* the PARAM_BITs of the flags that were given */
    enum stage order[STAGE_COUNT]; /* the stages listed, on or not; never bias or mirostat */
    size_t order_count;
    struct id_set allow, ban; /* `allow` counts only if given */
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

/* Every stage off, in the default order. */
void settings_init(struct settings *settings);
void settings_free(struct settings *settings);

/* Applies one flag and marks it as given. The error names the flag. */
bool settings_set(struct settings *settings, enum param param, const char *text,
                  struct error *error);

/* Whether the values ask a stage to do anything. */
bool settings_stage_on(const struct settings *settings, enum stage stage);

/* The stages that are on and listed, in the order in which they run. Returns how many. */
size_t settings_steps(const struct settings *settings, enum stage steps[STAGE_COUNT]);

/* Whether the tokens before a row change how it is sampled, generators apart. */
bool settings_use_history(const struct settings *settings);

/* Refuses flags that contradict each other, such as one that turns on an unlisted stage. */
bool settings_check(const struct settings *settings, struct error *error);

/* Refuses ids that a row of this size does not have. */
bool settings_fit(const struct settings *settings, uint32_t vocab_size, struct error *error);

/* Its name in --samplers and in reports. */
const char *stage_name(enum stage stage);

/* The stage of a letter in llama.cpp's --sampler-seq, or STAGE_COUNT. */
enum stage stage_of_letter(char letter);

/* A flag of the chain. */
struct param_info {
    const char *name; /* without dashes */
    const char *argument;
    const char *help;
    enum stage stage; /* STAGE_COUNT if it belongs to none */
    bool whole;
    double initial, low, high;
};

const struct param_info *param_info(enum param param);

/* What a sampler knows of the stream before its first row. */
struct context {
    uint32_t vocab_size;
    const struct ids *prompt;    /* never NULL; every id is below vocab_size */
    const struct pieces *pieces; /* or NULL */
    const char *kernel;          /* --kernel, or NULL for the fastest */
    bool borrows; /* the sampler gets no row-sized scratch: its caller lends that for each call */
};

#endif
