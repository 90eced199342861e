/* The stages, their flags, and what the flags ask of a chain. */
#ifndef LIB_SETTINGS_H
#define LIB_SETTINGS_H

#include "lib/base.h"
#include "lib/stage_table.h"

#include <float.h>

/* A stage is one block in a file of stages/; docs/internals.md says how to add one. */

struct chain;
struct context;
struct pass;
struct ranking;
struct sample_sampler;
struct sampler_state;
struct settings;

enum keeping { KEPT_ABOVE, KEPT_FROM, KEPT_UP_TO };

/* A flag of the chain. It is a number unless it has `parse`. */
struct param_info {
    enum param param;
    const char *name; /* without dashes */
    const char *argument;
    const char *help;
    double initial, low, high;
    bool whole;
    const char *alias; /* llama.cpp's other spelling, or NULL */

    bool (*parse)(struct settings *settings, const char *text, struct error *error);
    bool adds_up; /* it may be given many times, and all count */

    /* For explain: the value at which a candidate of the stage's input passes between kept and
     * dropped, and on which side of that it is kept. NaN if no value keeps it. */
    double (*limit)(struct ranking *input, int32_t token);
    enum keeping keeping;
};

enum stage_place {
    PLACE_FIRST = 1,
    PLACE_LISTED, /* where --samplers puts it */
    PLACE_LAST,   /* it learns from each token, and a chain has one such stage at most */
};

enum stage_effect {
    EDITS_LOGITS = 1, /* of a few tokens, maybe to -inf */
    KEEPS_PREFIX,     /* of the ranking */
    KEEPS_MIDDLE,     /* the logits nearest to their mean */
    DROPS_PREFIX,
    SETS_TEMPERATURE,
    RESCORES, /* every candidate, by its probability */
};

typedef void stage_rule(const struct pass *pass);

struct stage_info {
    const char *name;       /* in --samplers and in reports */
    const char *aliases[3]; /* other names in --samplers */
    char letter;            /* in --sampler-seq, or 0 */
    enum stage_place place;
    enum stage_effect effect;
    bool reads_history;
    bool obeys_min_keep;   /* it keeps the first --min-keep candidates, whatever its flag says */
    bool splits_ties;      /* its boundary is a position, which may fall between equal logits */
    bool reads_whole_list; /* a row that falls back tries its fast rule first; KEEPS_PREFIX only */
    struct param_info params[6]; /* those of its line in the table, in that order */

    /* If NULL, its first flag turns it on: by a value below a default of 1, or else above 0. */
    bool (*is_on)(const struct settings *settings);

    /* The same rule three times: plainly, on a sorted list; quickly, on a ranking; and with bounds,
     * on a partial row. */
    stage_rule *reference, *fast, *partial;

    /* The rest may be NULL. */

    /* Checks the settings against the stream, and asks for the history that the stage needs. */
    bool (*prepare)(struct chain *chain, const struct context *context, struct error *error);

    /* Notes something of a token that has just joined the history. */
    bool (*accept)(struct sample_sampler *sampler, int32_t token, struct error *error);

    /* Runs the later steps and the draw, and only then asks whether the stage keeps the winner.
     * That is valid if every later step `ignores_truncation`. */
    int32_t (*deferred_draw)(const struct pass *pass, size_t step);
    bool (*ignores_truncation)(const struct pass *pass);

    /* For PLACE_LAST: the first state, what a token of this ln p teaches, and the next state. */
    void (*start)(struct sampler_state *state, const double *value);
    double (*feedback)(double log_p);
    void (*learn)(struct sampler_state *state, const double *value, double feedback);

    /* For RESCORES: the new logit, and the fast draw with it. */
    double (*rescore)(const struct pass *pass, double p);
    int32_t (*fast_draw)(const struct pass *pass);
};

/* For a stage that edits logits through `pass->edit`, which serves all three forms. */
#define SAME_RULES(rule) .reference = (rule), .fast = (rule), .partial = (rule)

const struct stage_info *stage_info(enum stage stage);
const char *stage_name(enum stage stage);

/* Whether it removes tokens by their ids. */
static inline bool stage_masks(enum stage stage) {
    return stage_info(stage)->effect == EDITS_LOGITS && stage_info(stage)->place == PLACE_FIRST;
}

/* The stage of a letter in llama.cpp's --sampler-seq, or STAGE_COUNT. */
enum stage stage_of_letter(char letter);

/* The first flag of the stage that has a `limit`, or PARAM_COUNT. */
enum param stage_param(enum stage stage);

const struct param_info *param_info(enum param param);

/* STAGE_COUNT if it belongs to none. */
enum stage param_stage(enum param param);

/* The flag of that name or alias, or PARAM_COUNT. */
enum param param_named(const char *name);

static inline bool param_is_number(enum param param) {
    return param < PARAM_COUNT && !param_info(param)->parse;
}

/* The command line lets such a flag name a file, as @FILE. */
static inline bool param_takes_ids(enum param param) {
    return param < PARAM_COUNT && strcmp(param_info(param)->argument, "IDS") == 0;
}

#define STAGE_DECLARATION(id, name, ...) extern const struct stage_info name##_stage;
STAGE_TABLE(STAGE_DECLARATION)
#undef STAGE_DECLARATION

/* What the flags ask of a chain. */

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
    const struct stage_info *info = stage_info(stage);
    double value = settings->value[info->params->param];
    return info->is_on ? info->is_on(settings) : info->params->initial == 1 ? value < 1 : value > 0;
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
