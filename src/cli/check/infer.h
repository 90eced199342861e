/* --infer: the flags that the recorded tokens point to. */
#ifndef CLI_CHECK_INFER_H
#define CLI_CHECK_INFER_H

#include "cli/analysis/probe.h"
#include "cli/check/temperature_fit.h"

enum { FITTED_STAGES = 3 };

/* The tightest value of a flag that keeps every recorded token to reach its stage. */
struct fit {
    enum stage stage;
    size_t steps_before;
    struct limit limit; /* of PARAM_COUNT until a token has come */
    uint64_t row;       /* that needs it */
};

struct inference {
    struct fit fits[FITTED_STAGES];
    struct temperature_fit temperature;
    size_t patching_steps; /* the first steps, which change logits and cut nothing */
    bool other_cuts;       /* the chain cuts by something that the thermometer does not follow */
    const char *no_fit_reason; /* what in the chain rules out an estimate of temperature, or NULL */
};

void inference_init(struct inference *inference, const struct sampler *sampler,
                    const struct settings *settings);
bool inference_add(struct inference *inference, const struct probe *probe, struct error *error);

void inference_print(const struct inference *inference, struct page *page);
void inference_print_json(const struct inference *inference, struct json_writer *json);

#endif
