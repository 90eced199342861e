#include "analysis/check/infer.h"

#include "analysis/check/list_faults.h"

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

void inference_init(struct inference *inference, const struct inspector *inspector) {
    const struct sample_sampler *sampler = inspector->sampler;
    const struct settings *settings = inspector->settings;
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

bool is_place_known(const struct inspector *inspector, struct ranking *input, int32_t token) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    return listed_membership(input, certainty, token) == IS_KEPT &&
           (inspector_knows_kept(inspector) ||
            ranking_logit(input, token) >= certainty->unlisted_logit);
}

/* Whether the recorded token may be among the unlisted ones that are kept. */
static bool may_be_hidden(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    return certainty->level == KEPT_SET_BOUNDED && certainty->unlisted_logit > -INFINITY &&
           is_recorded_unlisted(inspector->row);
}

static bool is_unknown(const struct inspector *inspector) {
    return inspector->workspace->certainty.level == KEPT_SET_UNKNOWN;
}

static void add_to_fit(struct fit *fit, const struct inspector *inspector, struct ranking *input) {
    int32_t token = inspector->row->recorded;
    if (is_unknown(inspector) || may_be_hidden(inspector)) {
        fit->unknown++;
        return;
    }
    if (ranking_logit(input, token) == -INFINITY)
        return;
    if (stage_spares(inspector->settings, fit->stage, input, token))
        token = ranking_top(input).token;
    struct limit limit = inspector_full_limit(inspector, input,
                                              ranking_limit(input, stage_param(fit->stage), token));
    if (isnan(limit.value) || !is_place_known(inspector, input, token)) {
        fit->unknown++;
        return;
    }
    bool looser = limit.keeping == KEPT_UP_TO ? limit.value < fit->limit.value
                                              : limit.value > fit->limit.value;
    if (looser || fit->limit.param == PARAM_COUNT) {
        fit->limit = limit;
        fit->row = inspector->row->number;
    }
}

/* Listed tokens that a penalty has moved down among the unlisted ones join the tail. */
static struct hidden_tail split_off_tail(const struct inspector *inspector, struct ranking *uncut) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    if (certainty->level == KEPT_SET_KNOWN || certainty->unlisted_logit == -INFINITY)
        return (struct hidden_tail){0};
    double all = ranking_weight_to(uncut, RANK_LAST);
    ranking_keep_to(uncut, rank_through(certainty->unlisted_logit));
    double moved = fmax(all - ranking_weight_to(uncut, RANK_LAST), 0);
    return (struct hidden_tail){inspector->row->size_unknown ? MAX_VOCAB_SIZE
                                                             : inspector->row->size,
                                certainty->unlisted_least + moved, certainty->unlisted_most + moved,
                                (double)ranking_top(uncut).logit - certainty->unlisted_logit};
}

bool inference_add(struct inference *inference, const struct inspector *inspector,
                   struct error *error) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    int32_t token = inspector->row->recorded;
    uint32_t kept = UINT32_MAX;
    struct ranking *ranking = NULL;
    if (inference->other_cuts) {
        if (!(ranking = inspector_kept(inspector, inspector->sampler->step_count, error)) &&
            !is_unknown(inspector))
            return false;
        rank_t sure = certainty->level == KEPT_SET_KNOWN ? RANK_LAST : certainty->sure;
        kept = is_unknown(inspector) ? 0 : ranking_count_to(ranking, sure);
    }
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        struct fit *fit = &inference->fits[i];
        if ((i == 0 || fit->steps_before != fit[-1].steps_before) &&
            !(ranking = inspector_kept(inspector, fit->steps_before, error)) &&
            !is_unknown(inspector))
            return false;
        add_to_fit(fit, inspector, ranking);
    }
    if (inference->no_fit_reason)
        return true;
    if (inference->fits[FITTED_STAGES - 1].steps_before != inference->adjusting_steps)
        ranking = inspector_kept(inspector, inference->adjusting_steps, error);
    if (is_unknown(inspector))
        inference->temperature.rows++;
    else if (!ranking)
        return false;
    else if (ranking_logit(ranking, token) > -INFINITY || may_be_hidden(inspector))
        temperature_fit_add(&inference->temperature, ranking, split_off_tail(inspector, ranking),
                            token, kept);
    return true;
}

void inference_skip(struct inference *inference) {
    inference->temperature.rows++;
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i].unknown++;
}
