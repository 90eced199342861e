#include "analysis/sweep/alone.h"

#include <math.h>
#include <time.h>

static double thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* NaN if the row is bad, or lists too little to tell. */
static double count_kept(const struct sample_sampler *sampler, struct sample_workspace *workspace,
                         const struct row *row, size_t steps) {
    struct error unreported;
    struct ranking *kept = sampler_kept(sampler, workspace, row, steps, &unreported);
    return kept && workspace->certainty.level == KEPT_SET_KNOWN ? (double)ranking_count(kept) : NAN;
}

/* Runs the chain as far as top-p, with a mass that is never reached, so that only the floor cuts.
 */
static double eps_candidates(const struct sample_sampler *sampler,
                             struct sample_workspace *workspace, const struct row *row) {
    struct sample_sampler changed = *sampler;
    double *value = changed.settings.value, mass = value[PARAM_TOP_P], eps = value[PARAM_EPS];
    bool engine = sampler->settings.engine;
    /* Our own chain gives top-p its place even while it is off. */
    value[PARAM_TOP_P] = engine ? mass : 0.5;
    changed.step_count = settings_steps(&changed.settings, changed.steps);
    size_t step = 0;
    while (step < changed.step_count && changed.steps[step] != STAGE_TOP_P)
        step++;
    if (step == changed.step_count)
        return NAN;
    if (eps == 0 || (eps == EPS_AUTO && mass == 1))
        return count_kept(&changed, workspace, row, step);
    if (eps == EPS_AUTO && engine) {
        /* llama2.c is the only engine with a floor. It counts the whole row, and works in float. */
        eps = row->size_unknown ? NAN : (1 - (float)mass) / (float)(row->size - 1);
    } else if (eps == EPS_AUTO) {
        double count = count_kept(&changed, workspace, row, step);
        eps = count == 1 ? 0 : (1 - mass) / (count - 1);
    }
    value[PARAM_EPS] = eps;
    value[PARAM_TOP_P] = engine ? 2 : 1; /* a sum in float can pass 1 */
    return isnan(eps) ? NAN : count_kept(&changed, workspace, row, step + 1);
}

struct isolated_cost alone_measure(struct sample_sampler *sampler,
                                   struct sample_workspace *workspace, const struct row *row,
                                   unsigned extras) {
    struct isolated_cost result = {NAN, NAN};
    struct choice choice;
    struct error unreported; /* the setting's draw in the sweep reports it */
    if (extras & EXTRA_EPS_CANDIDATES)
        result.eps_candidates = eps_candidates(sampler, workspace, row);
    /* The time of a partial row says nothing about the full row's. */
    if (!(extras & EXTRA_CPU_TIME) || row->list) {
        if (sampler->chain->sequential)
            sampler_next(sampler, workspace, row, false, &choice, &unreported);
        return result;
    }
    /* A first draw allocates memory, so it is made twice. */
    if (sampler->position == 0)
        sampler_draw(sampler, workspace, row, false, &choice, &unreported);
    /* Reading the clock is a system call, so its own time is measured and taken off. */
    double before = thread_cpu_ns(), start = thread_cpu_ns();
    if (sampler_next(sampler, workspace, row, false, &choice, &unreported))
        result.cpu_ns = fmax(thread_cpu_ns() - start - (start - before), 0);
    return result;
}
