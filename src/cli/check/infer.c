#include "cli/check/infer.h"

#include <inttypes.h>
#include <math.h>

static size_t place_in_order(const struct settings *settings, enum stage stage) {
    size_t place = 0;
    while (place < settings->order_count && settings->order[place] != stage)
        place++;
    return place;
}

/* The steps that would run before a stage, be it on or off. One that is not listed comes last. */
static size_t steps_before(const struct sampler *sampler, const struct settings *settings,
                           enum stage stage) {
    size_t place = place_in_order(settings, stage), steps = 0;
    while (steps < sampler->step_count && (sampler->steps[steps] == STAGE_BIAS ||
                                           place_in_order(settings, sampler->steps[steps]) < place))
        steps++;
    return steps;
}

void inference_init(struct inference *inference, const struct sampler *sampler,
                    const struct settings *settings) {
    static const enum stage fitted[FITTED_STAGES] = {STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P};
    *inference = (struct inference){.other_cuts = settings->value[PARAM_EPS] > 0};
    for (size_t i = 0; i < FITTED_STAGES; i++)
        inference->fits[i] =
            (struct fit){.stage = fitted[i],
                         .steps_before = steps_before(sampler, settings, fitted[i]),
                         .limit.param = PARAM_COUNT};
    for (size_t step = 0; step < sampler->step_count; step++) {
        enum stage stage = sampler->steps[step];
        if (stage <= STAGE_DRY && step == inference->patching_steps)
            inference->patching_steps++;
        else if (stage <= STAGE_DRY)
            inference->no_fit_reason = "penalties after other stages";
        else if (stage == STAGE_TYPICAL || stage == STAGE_XTC || stage == STAGE_ADAPTIVE)
            inference->no_fit_reason = stage_name(stage);
        else if (stage == STAGE_TEMPERATURE && settings->value[PARAM_DYNATEMP_RANGE] > 0)
            inference->no_fit_reason = "a dynamic temperature";
        inference->other_cuts |= stage == STAGE_TOP_N_SIGMA || stage == STAGE_EPSILON ||
                                 stage == STAGE_ETA || stage == STAGE_MIROSTAT;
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
        struct limit limit = ranking_limit(input, stage_param(fit->stage), token);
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
    if (inference->fits[FITTED_STAGES - 1].steps_before != inference->patching_steps)
        uncut = probe_kept(probe, inference->patching_steps, error);
    if (uncut && ranking_logit(uncut, probe->row->recorded) > -INFINITY)
        temperature_fit_add(&inference->temperature, uncut, probe->row->recorded, kept);
    return uncut;
}

static bool always_the_top(const struct temperature_fit *fit) {
    return fit->rows > 0 && fit->top_rows == fit->rows;
}

static struct phrase interval_phrase(struct temperature_estimate estimate) {
    if (isinf(estimate.high))
        return estimate.low > 0 ? phrase_of("above %.3g, with 95%% confidence", estimate.low)
                                : phrase_of("but too few rows bear on it");
    if (estimate.low == 0)
        return phrase_of("below %.3g, with 95%% confidence", estimate.high);
    return phrase_of("%.3g to %.3g, with 95%% confidence", estimate.low, estimate.high);
}

static void add_temperature(const struct inference *inference, struct aligned_table *table) {
    struct temperature_estimate estimate = temperature_fit_read(&inference->temperature);
    if (always_the_top(&inference->temperature)) {
        aligned_add(table, "--temp 0");
        aligned_add(table, "every token is the top of its row");
    } else if (isnan(estimate.value)) {
        aligned_add(table, "--temp ?");
        aligned_add(table, inference->no_fit_reason ? "no estimate with %s" : "%s",
                    inference->no_fit_reason ? inference->no_fit_reason
                                             : "too few rows bear on it");
    } else {
        aligned_add(table, "--temp %.3g", estimate.value);
        aligned_add(table, "%s", interval_phrase(estimate).text);
    }
}

void inference_print(const struct inference *inference, struct page *page) {
    struct aligned_table table;
    aligned_begin(&table, page, "ll", "the tokens fit|");
    add_temperature(inference, &table);
    for (const struct fit *fit = inference->fits; fit < inference->fits + FITTED_STAGES; fit++) {
        if (fit->limit.param == PARAM_COUNT)
            continue;
        aligned_add(&table, "%s", limit_phrase(fit->limit).text);
        aligned_add(&table, "as row %" PRIu64 " needs", fit->row);
    }
    aligned_end(&table);
}

void inference_print_json(const struct inference *inference, struct json_writer *json) {
    struct temperature_estimate estimate = temperature_fit_read(&inference->temperature);
    json_object(json, "inferred");
    json_object(json, "temperature");
    json_measure(json, "estimate", always_the_top(&inference->temperature) ? 0 : estimate.value);
    json_measure(json, "low", estimate.low);
    json_measure(json, "high", estimate.high);
    json_uint(json, "rows", inference->temperature.used_rows);
    json_end(json);
    for (const struct fit *fit = inference->fits; fit < inference->fits + FITTED_STAGES; fit++) {
        if (fit->limit.param == PARAM_COUNT) {
            json_null(json, stage_name(fit->stage));
            continue;
        }
        json_object(json, stage_name(fit->stage));
        json_limit(json, fit->limit);
        json_uint(json, "row", fit->row);
        json_end(json);
    }
    json_end(json);
}
