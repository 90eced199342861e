/* What llama.cpp's DRY shares with ours. */
#ifndef SAMPLER_STAGES_DRY_H
#define SAMPLER_STAGES_DRY_H

#include "sampler/pass.h"

/* Applies the rule to each token that would extend a repeat, with the power of the base as its
 * argument. False if the history since the last breaker is too short to search. */
bool dry_penalize(const struct pass *pass, logit_rule *rule);

#endif
