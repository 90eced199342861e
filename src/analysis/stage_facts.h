/* What explain, check and diff work out from the stage table. */
#ifndef ANALYSIS_STAGE_FACTS_H
#define ANALYSIS_STAGE_FACTS_H

#include "sampler/inspect.h"
#include "sampler/settings.h"

enum stage_trait {
    TRAIT_ADJUSTS,     /* changes the logits of single tokens, and has no cut */
    TRAIT_MASKS,       /* removes tokens by id */
    TRAIT_KEEPS_ALL,   /* never removes a token */
    TRAIT_BY_POSITION, /* its cut is a position in the ranking, so it can split a tie */
    TRAIT_DROPS_TOP,   /* removes the likeliest tokens, not the least likely */
    TRAIT_CUTS_TAIL,   /* keeps the leading tokens, by a rule that --infer does not model */
    TRAIT_INFERRED,    /* --infer estimates its flag */
};

bool stage_is(enum stage stage, enum stage_trait trait);
bool stage_can_drop(const struct settings *settings, enum stage stage);
bool stage_is_dynamic(const struct settings *settings, enum stage stage);

/* A value of such a flag with which the stage removes nothing. */
double param_keeping_all(const struct settings *settings, enum param param);

/* The stage keeps the tokens for which this is smallest. */
double stage_distance(enum stage stage, float logit, double mean_logit);

/* The limit, for one candidate of the stage's input, of the flag that is closest to removing it. */
struct limit stage_limit(const struct settings *settings, enum stage stage, struct ranking *input,
                         int32_t token);

/* Whether --min-keep makes top-p or min-p keep this candidate of its input, at any value. */
bool stage_spares(const struct settings *settings, enum stage stage, struct ranking *input,
                  int32_t token);

/* Whether the stage also cuts by --eps. */
bool stage_has_eps(const struct settings *settings, enum stage stage);

/* The stage's name for people. The bias stage is named after the flags that turned it on. */
const char *stage_display_name(const struct settings *settings, enum stage stage);

/* The flag, without dashes, with which a masking stage removes the token. */
const char *masking_flag(const struct settings *settings, enum stage stage, int32_t token);

#endif
