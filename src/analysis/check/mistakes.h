/* The list of usual mistakes. */
#ifndef ANALYSIS_CHECK_MISTAKES_H
#define ANALYSIS_CHECK_MISTAKES_H

#include "analysis/check/suspects.h"

/* Appends the claim, and then each mistake that would change it. Their samplers are not made. */
bool mistakes_list(struct suspects *suspects, const struct settings *claim, bool from_tokens,
                   bool has_prompt, struct error *error);

#endif
