/* Measures that need a setting to run by itself: its CPU time, and the candidates that pass --eps.
 */
#ifndef ANALYSIS_SWEEP_ALONE_H
#define ANALYSIS_SWEEP_ALONE_H

#include "format/sweep_layout.h"
#include "sampler/sampler.h"

/* Measures the `extras` on a row, and moves the sampler past it. A bad row gives NaN. */
struct isolated_cost alone_measure(struct sample_sampler *sampler,
                                   struct sample_workspace *workspace, const struct row *row,
                                   unsigned extras);

#endif
