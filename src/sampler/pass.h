/* What a stage's rule is given: one pass of one sampler over one row. */
#ifndef SAMPLER_PASS_H
#define SAMPLER_PASS_H

#include "sampler/draw.h"
#include "sampler/sampler.h"

/* A token's new logit, on the row's own scale: an amount that is meant to be subtracted after the
 * logits were divided by `temperature` is multiplied by it. It never falls as `logit` rises. */
typedef float logit_rule(const struct pass *pass, float logit, double argument, double temperature);

struct pass {
    const struct sample_sampler *sampler;
    const double *value; /* the sampler's flags */
    const struct row *row;
    struct draw draw;

    /* The candidates, in one of three forms. */
    struct ranking *ranking;   /* for a fast rule */
    struct sorted *list;       /* for a reference or partial rule */
    struct emulator *emulator; /* for an engine */

    /* Applies a rule to one token of any form, if it is a candidate. */
    void (*edit)(const struct pass *pass, int32_t token, logit_rule *rule, double argument);
};

/* What a draw gives. */
struct outcome {
    struct choice choice;
    double feedback; /* if the chain has a learner */
};

static inline struct pass pass_for(const struct sample_sampler *sampler, const struct row *row) {
    return (struct pass){.sampler = sampler,
                         .value = sampler->settings.value,
                         .row = row,
                         .draw = draw_for(sampler->settings.seed, row->number)};
}

static inline uint32_t pass_min_keep(const struct pass *pass) {
    return (uint32_t)pass->value[PARAM_MIN_KEEP];
}

/* For `ignores_earlier_cuts`. */
static inline bool pass_always(const struct pass *pass) {
    (void)pass;
    return true;
}

static inline float banned_logit(const struct pass *pass, float logit, double argument,
                                 double temperature) {
    (void)pass, (void)logit, (void)argument, (void)temperature;
    return -INFINITY;
}

static inline void pass_ban(const struct pass *pass, int32_t token) {
    pass->edit(pass, token, banned_logit, 0);
}

#endif
