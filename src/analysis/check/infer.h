/* check --infer: estimates the flags from the recorded tokens. */
#ifndef ANALYSIS_CHECK_INFER_H
#define ANALYSIS_CHECK_INFER_H

#include "analysis/check/temperature_fit.h"
#include "analysis/probe.h"

enum { FITTED_STAGES = 3 };

/* The tightest value of a flag that keeps every recorded token that reaches its stage. */
struct fit {
    enum stage stage;
    size_t steps_before;
    struct limit limit; /* its param is PARAM_COUNT until a token reaches the stage */
    uint64_t row;       /* that needs it */
    uint64_t unknown;   /* rows whose lists do not show what their tokens need */
};

struct inference {
    struct fit fits[FITTED_STAGES];
    struct temperature_fit temperature;
    size_t adjusting_steps;    /* the first steps, which change logits and cut nothing */
    bool other_cuts;           /* the chain has a cut that the temperature fit does not model */
    const char *no_fit_reason; /* what in the chain rules out an estimate of temperature, or NULL */
};

void inference_init(struct inference *inference, const struct inspector *inspector);
bool inference_add(struct inference *inference, const struct inspector *inspector,
                   struct error *error);

/* For a row of which nothing can be used. */
void inference_skip(struct inference *inference);

/* Whether a candidate of the probe's last ranking surely has the same place in the full row's. */
bool is_place_known(const struct inspector *inspector, struct ranking *input, int32_t token);

#endif
