/* What explain, check and diff need to know about each stage. */
#ifndef ANALYSIS_STAGE_FACTS_H
#define ANALYSIS_STAGE_FACTS_H

#include "sampler/inspect.h"

enum stage_trait {
    TRAIT_ADJUSTS = 1,     /* changes the logits of single tokens, and has no cut */
    TRAIT_MASKS = 2,       /* removes tokens by id */
    TRAIT_KEEPS_ALL = 4,   /* never removes a token */
    TRAIT_BY_POSITION = 8, /* its cut is a position in the ranking, so it can split a tie */
    TRAIT_DROPS_TOP = 16,  /* removes the likeliest tokens, not the least likely */
    TRAIT_CUTS_TAIL = 32,  /* keeps the leading tokens, by a rule that --infer does not model */
    TRAIT_INFERRED = 64,   /* --infer estimates its flag */
    TRAIT_READS_PROMPT = 128,
};

bool stage_is(enum stage stage, enum stage_trait trait);
bool stage_can_drop(const struct settings *settings, enum stage stage);
bool stage_is_dynamic(const struct settings *settings, enum stage stage);

/* The flag whose number is shown beside the stage and decides what it keeps, or PARAM_COUNT. */
enum param stage_param(enum stage stage);

/* A value of such a flag with which the stage removes nothing. */
double param_keeping_all(const struct settings *settings, enum param param);

/* The stage keeps the tokens for which this is smallest. */
double stage_distance(enum stage stage, float logit, double mean_logit);

/* The limit, for one candidate of the stage's input, of the flag that is closest to removing it. */
struct limit stage_limit(const struct settings *settings, enum stage stage, struct ranking *input,
                         int32_t token);

/* Whether the stage also cuts by --eps. */
bool stage_has_eps(const struct settings *settings, enum stage stage);

/* The stage's name for people. The bias stage is named after the flags that turned it on. */
const char *stage_display_name(const struct settings *settings, enum stage stage);

/* The flag with which a masking stage removes the token. */
const char *masking_flag(const struct settings *settings, int32_t token);

#endif
