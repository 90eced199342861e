/* What a stage is. Each file in stages/ defines one; sample-internals(7) says how to add one. */
#ifndef SAMPLER_STAGE_H
#define SAMPLER_STAGE_H

#include "base/error.h"
#include "sampler/stage_table.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct chain;
struct choice;
struct context;
struct pass;
struct ranking;
struct sample_sampler;
struct sampler_state;
struct settings;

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
    enum keeping { KEPT_ABOVE, KEPT_FROM, KEPT_UP_TO } keeping;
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
    bool splits_ties;      /* it cuts at a position, which may fall between equal logits */
    bool reads_whole_list; /* so a row that falls back tries its fast rule first; KEEPS_PREFIX only
                            */
    const struct param_info *params; /* those of its line in the table, in that order */
    bool (*is_on)(const struct settings *settings);

    /* The same rule three times: plainly, on a sorted list; quickly, on a ranking; and with bounds,
     * on a partial row. A stage that edits logits gives one function for all three. */
    stage_rule *reference, *fast, *partial;

    /* The rest may be NULL. */

    /* Checks the settings against the stream, and asks for the history that the stage needs. */
    bool (*prepare)(struct chain *chain, const struct context *context, struct error *error);

    /* Notes something of a token that has just joined the history. */
    bool (*accept)(struct sample_sampler *sampler, int32_t token, struct error *error);

    /* Runs the later steps and the draw, and only then asks whether the stage keeps the winner.
     * That is valid if every later step `ignores_earlier_cuts`. */
    int32_t (*deferred_draw)(const struct pass *pass, size_t step);
    bool (*ignores_earlier_cuts)(const struct pass *pass);

    /* For PLACE_LAST: the first state, what a token of this ln p teaches, and the next state. */
    void (*start)(struct sampler_state *state, const double *value);
    double (*feedback)(double log_p);
    void (*learn)(struct sampler_state *state, const double *value, double feedback);

    /* For RESCORES: the new logit, and the fast draw with it. */
    double (*rescore)(const struct pass *pass, double p);
    int32_t (*fast_draw)(const struct pass *pass);
};

const struct stage_info *stage_info(enum stage stage);
const char *stage_name(enum stage stage);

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

#define STAGE_DECLARATION(id, file, ...) extern const struct stage_info file##_stage;
STAGE_TABLE(STAGE_DECLARATION)
#undef STAGE_DECLARATION

/* Those that belong to no stage. */
extern const struct param_info general_params[];

#endif
