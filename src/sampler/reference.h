/* Runs a chain on a sorted list: by the reference rules, and on a partial row by the partial rules
 * until its kept set is known. */
#ifndef SAMPLER_REFERENCE_H
#define SAMPLER_REFERENCE_H

#include "sampler/partial.h"

/* Sets `pass->list` and the workspace's `certainty`. For an engine it stops as soon as the kept set
 * is known or lost, since the engine's own rules must go on from there. */
bool reference_run(struct pass *pass, struct sample_workspace *workspace, size_t steps,
                   struct error *error);

void reference_draw(const struct pass *pass, bool detail, struct outcome *outcome);

#endif
