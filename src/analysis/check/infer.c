#include "analysis/check/infer.h"

#include <math.h>

static size_t place_in_order(const struct settings *settings, enum stage stage) {
    size_t place = 0;
    while (place < settings->order_count && settings->order[place] != stage)
        place++;
    return place;
}

/* How many steps would run before a stage, whether it is on or off. A stage that --samplers does
 * not list comes last. */
static size_t steps_before(const struct sample_sampler *sampler, const struct settings *settings,
                           enum stage stage) {
    size_t place = place_in_order(settings, stage), steps = 0;
    while (steps < sampler->step_count && (stage_is(sampler->steps[steps], TRAIT_MASKS) ||
                                           place_in_order(settings, sampler->steps[steps]) < place))
        steps++;
    return steps;
}

void inference_init(struct inference *inference, const struct probe *probe) {
    const struct sample_sampler *sampler = probe->sampler;
    const struct settings *settings = probe->settings;
    static const enum stage fitted[FITTED_STAGES] = {STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P};
    *inference = (struct inference){.other_cuts = settings->value[PARAM_EPS] > 0 ||
                                                  settings->value[PARAM_MIN_KEEP] > 1};
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i] =
            (struct fit){.stage = fitted[i],
                         .steps_before = steps_before(sampler, settings, fitted[i]),
                         .limit.param = PARAM_COUNT};
    for (size_t step = 0; step < sampler->step_count; step++) {
        enum stage stage = sampler->steps[step];
        if (stage_is(stage, TRAIT_ADJUSTS) && step == inference->adjusting_steps)
            inference->adjusting_steps++;
        else if (stage_is(stage, TRAIT_ADJUSTS))
            inference->no_fit_reason = "penalties after other stages";
        else if (stage_is(stage, TRAIT_CUTS_TAIL))
            inference->other_cuts = true;
        else if (!stage_is(stage, TRAIT_INFERRED))
            inference->no_fit_reason = stage_name(stage);
        else if (stage_is_dynamic(settings, stage))
            inference->no_fit_reason = "a dynamic temperature";
    }
}

/* Returns the input of the last of the stages. */
static struct ranking *add_to_fits(struct inference *inference, const struct probe *probe,
                                   struct error *error) {
    int32_t token = probe->row->recorded;
    struct ranking *input = NULL;
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        struct fit *fit = &inference->fits[i];
        if ((i == 0 || fit->steps_before != fit[-1].steps_before) &&
            !(input = probe_kept(probe, fit->steps_before, error)))
            return NULL;
        if (ranking_logit(input, token) == -INFINITY)
            continue;
        bool spared = stage_spares(probe->settings, fit->stage, input, token);
        struct limit limit = ranking_limit(input, stage_param(fit->stage),
                                           spared ? ranking_top(input).token : token);
        bool looser = limit.keeping == KEPT_UP_TO ? limit.value < fit->limit.value
                                                  : limit.value > fit->limit.value;
        if (looser || fit->limit.param == PARAM_COUNT) {
            fit->limit = limit;
            fit->row = probe->row->number;
        }
    }
    return input;
}

bool inference_add(struct inference *inference, const struct probe *probe, struct error *error) {
    uint32_t kept = UINT32_MAX;
    if (inference->other_cuts) {
        struct ranking *final = probe_kept(probe, probe->sampler->step_count, error);
        if (!final)
            return false;
        kept = ranking_count(final);
    }
    struct ranking *uncut = add_to_fits(inference, probe, error);
    if (!uncut || inference->no_fit_reason)
        return uncut;
    if (inference->fits[FITTED_STAGES - 1].steps_before != inference->adjusting_steps)
        uncut = probe_kept(probe, inference->adjusting_steps, error);
    if (uncut && ranking_logit(uncut, probe->row->recorded) > -INFINITY)
        temperature_fit_add(&inference->temperature, uncut, probe->row->recorded, kept);
    return uncut;
}
