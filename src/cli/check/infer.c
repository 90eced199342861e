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
            inference->spoiler = "penalties after other stages";
        else if (stage == STAGE_TYPICAL || stage == STAGE_XTC || stage == STAGE_ADAPTIVE)
            inference->spoiler = stage_name(stage);
        else if (stage == STAGE_TEMPERATURE && settings->value[PARAM_DYNATEMP_RANGE] > 0)
            inference->spoiler = "a dynamic temperature";
        inference->other_cuts |= stage == STAGE_TOP_N_SIGMA || stage == STAGE_EPSILON ||
                                 stage == STAGE_ETA || stage == STAGE_MIROSTAT;
    }
}

/* Returns the input of the last of the stages. */
static struct ranking *add_to_fits(struct inference *inference, const struct subject *subject,
                                   struct error *error) {
    int32_t token = subject->row->recorded;
    struct ranking *input = NULL;
    for (size_t i = 0; i < FITTED_STAGES; i++) {
        struct fit *fit = &inference->fits[i];
        if ((i == 0 || fit->steps_before != fit[-1].steps_before) &&
            !(input = subject_kept(subject, fit->steps_before, error)))
            return NULL;
        if (ranking_logit(input, token) == -INFINITY)
            continue;
        struct limit limit = ranking_limit(input, stage_param(fit->stage), token);
        bool looser = limit.keeping == KEPT_UP_TO ? limit.value < fit->limit.value
                                                  : limit.value > fit->limit.value;
        if (looser || fit->limit.param == PARAM_COUNT) {
            fit->limit = limit;
            fit->row = subject->row->number;
        }
    }
    return input;
}

bool inference_add(struct inference *inference, const struct subject *subject,
                   struct error *error) {
    uint32_t kept = UINT32_MAX;
    if (inference->other_cuts) {
        struct ranking *final = subject_kept(subject, subject->sampler->step_count, error);
        if (!final)
            return false;
        kept = ranking_count(final);
    }
    struct ranking *uncut = add_to_fits(inference, subject, error);
    if (!uncut || inference->spoiler)
        return uncut;
    if (inference->fits[FITTED_STAGES - 1].steps_before != inference->patching_steps)
        uncut = subject_kept(subject, inference->patching_steps, error);
    if (uncut && ranking_logit(uncut, subject->row->recorded) > -INFINITY)
        thermometer_add(&inference->thermometer, uncut, subject->row->recorded, kept);
    return uncut;
}

static bool always_the_top(const struct thermometer *thermometer) {
    return thermometer->rows > 0 && thermometer->top_rows == thermometer->rows;
}

static struct phrase interval_phrase(struct reading reading) {
    if (isinf(reading.high))
        return reading.low > 0 ? phrase_of("above %.3g, with 95%% confidence", reading.low)
                               : phrase_of("but too few rows bear on it");
    if (reading.low == 0)
        return phrase_of("below %.3g, with 95%% confidence", reading.high);
    return phrase_of("%.3g to %.3g, with 95%% confidence", reading.low, reading.high);
}

static void add_temperature(const struct inference *inference, struct aligned_table *table) {
    struct reading reading = thermometer_read(&inference->thermometer);
    if (always_the_top(&inference->thermometer)) {
        aligned_add(table, "--temp 0");
        aligned_add(table, "every token is the top of its row");
    } else if (isnan(reading.estimate)) {
        aligned_add(table, "--temp ?");
        aligned_add(table, inference->spoiler ? "no estimate with %s" : "%s",
                    inference->spoiler ? inference->spoiler : "too few rows bear on it");
    } else {
        aligned_add(table, "--temp %.3g", reading.estimate);
        aligned_add(table, "%s", interval_phrase(reading).text);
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
    struct reading reading = thermometer_read(&inference->thermometer);
    json_object(json, "inferred");
    json_object(json, "temperature");
    json_measure(json, "estimate", always_the_top(&inference->thermometer) ? 0 : reading.estimate);
    json_measure(json, "low", reading.low);
    json_measure(json, "high", reading.high);
    json_uint(json, "rows", inference->thermometer.used_rows);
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
