/* The fast path: stages on a ranking, which is never sorted. Each stage moves an end of the
 * candidates or patches a few logits. Its answers hold only if the ranking is left without
 * `needs_reference`. */
#ifndef SAMPLER_FAST_H
#define SAMPLER_FAST_H

#include "sampler/cuts.h"
#include "sampler/inspect.h"
#include "sampler/pass.h"
#include "sampler/rules.h"

struct pass fast_pass(const struct sample_sampler *sampler, const struct row *row,
                      struct ranking *ranking);

/* Loads the row for a run of `steps` steps. Unless that is 0, it applies --allow and --ban. */
bool fast_load(const struct pass *pass, size_t steps, bool approximate, struct error *error);

/* Runs the steps from `first` to before `end`. False if they leave no candidate. */
bool fast_steps(const struct pass *pass, size_t first, size_t end);

/* Runs the steps from `first` on, and draws. False if they leave no candidate. */
bool fast_draw(const struct pass *pass, size_t first, bool detail, struct outcome *outcome);

/* Keeps the candidates up to `end`, and at least --min-keep of them. */
void fast_keep_at_least(const struct pass *pass, rank_t end);

#endif
