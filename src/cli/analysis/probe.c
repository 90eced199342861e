#include "cli/analysis/probe.h"

#include <math.h>

struct probe probe_of(struct sampler *sampler, struct recipe *recipe, const struct row *row) {
    return (struct probe){sampler, &recipe->settings, row, !recipe->settings.engine};
}

struct ranking *probe_kept(const struct probe *probe, size_t steps, struct error *error) {
    return probe->sampler->ops->kept(probe->sampler, probe->row, steps, error);
}

struct ranking *probe_kept_if(const struct probe *probe, enum param param, double value,
                              size_t steps, struct error *error) {
    double given = probe->settings->value[param];
    probe->settings->value[param] = value;
    struct ranking *ranking = probe_kept(probe, steps, error);
    probe->settings->value[param] = given;
    return ranking;
}

size_t step_of(const struct sampler *sampler, enum stage stage) {
    size_t step = 0;
    while (step < sampler->step_count && sampler->steps[step] != stage)
        step++;
    return step;
}

enum param stage_param(enum stage stage) {
    static const enum param params[STAGE_COUNT] = {
        [STAGE_TOP_N_SIGMA] = PARAM_TOP_N_SIGMA,
        [STAGE_TOP_K] = PARAM_TOP_K,
        [STAGE_TYPICAL] = PARAM_TYPICAL,
        [STAGE_TOP_P] = PARAM_TOP_P,
        [STAGE_MIN_P] = PARAM_MIN_P,
        [STAGE_EPSILON] = PARAM_EPSILON,
        [STAGE_ETA] = PARAM_ETA,
        [STAGE_XTC] = PARAM_XTC_THRESHOLD,
        [STAGE_TEMPERATURE] = PARAM_TEMP,
    };
    return STAGE_TOP_N_SIGMA <= stage && stage <= STAGE_TEMPERATURE ? params[stage] : PARAM_COUNT;
}

struct limit stage_limit(const struct settings *settings, enum stage stage, struct ranking *input,
                         int32_t token) {
    struct limit limit = ranking_limit(input, stage_param(stage), token);
    double eps = settings->value[PARAM_EPS], mass = settings->value[PARAM_TOP_P];
    if (stage != STAGE_TOP_P || eps <= 0 || (mass < 1 && limit.value >= mass))
        return limit;
    struct limit floor = ranking_limit(input, PARAM_EPS, token);
    return floor.value < eps || mass == 1 ? floor : limit;
}

static bool describe(const struct probe *probe, int32_t token, struct candidate last_kept,
                     struct removal *removal, struct error *error) {
    struct ranking *input = probe_kept(probe, removal->step, error);
    if (!input)
        return false;
    removal->stage = probe->sampler->steps[removal->step];
    removal->limit = stage_limit(probe->settings, removal->stage, input, token);
    removal->tied = removal->stage != STAGE_BIAS &&
                    ranking_logit(input, token) == ranking_logit(input, last_kept.token);
    return true;
}

bool trace_removal(const struct probe *probe, int32_t token, struct removal *removal,
                   struct error *error) {
    *removal = (struct removal){.limit.param = PARAM_COUNT};
    if (row_logit(probe->row, (uint32_t)token) == -INFINITY) {
        removal->fate = TOKEN_ABSENT;
        return true;
    }
    for (; removal->step < probe->sampler->step_count; removal->step++) {
        struct ranking *output = probe_kept(probe, removal->step + 1, error);
        if (!output)
            return false;
        if (ranking_logit(output, token) == -INFINITY) {
            removal->fate = TOKEN_REMOVED;
            return describe(probe, token, ranking_bottom(output), removal, error);
        }
    }
    return true;
}

const char *removal_name(const struct removal *removal) {
    if (removal->fate == TOKEN_REMOVED)
        return stage_name(removal->stage);
    return removal->fate == TOKEN_ABSENT ? "the row" : NULL;
}

const char *display_name(const struct settings *settings, const char *name) {
    if (strcmp(name, stage_name(STAGE_BIAS)) != 0)
        return name;
    if (settings->allow.count)
        return settings->ban.count || settings->biases.count ? "masks" : "allow";
    return !settings->ban.count ? name : settings->biases.count ? "masks" : "ban";
}

struct phrase limit_phrase(struct limit limit) {
    static const char *const signs[] = {
        [KEPT_ABOVE] = ">", [KEPT_FROM] = ">=", [KEPT_UP_TO] = "<="};
    if (limit.param == PARAM_COUNT)
        return (struct phrase){""};
    /* A mass is near its flag's value, and near 1, long before it differs from them by nothing. */
    bool fine = limit.keeping == KEPT_ABOVE || param_info(limit.param)->whole;
    int digits = !fine ? 4 : limit.value > 0.9999 ? 10 : 6;
    return phrase_of("--%s %s %.*g", param_info(limit.param)->name, signs[limit.keeping], digits,
                     limit.value);
}

void json_measure(struct json_writer *json, const char *key, double value) {
    json_digits(json, key, value + 0.0, 12);
}

void json_limit(struct json_writer *json, struct limit limit) {
    bool none = limit.param == PARAM_COUNT;
    json_string(json, "flag", none ? NULL : param_info(limit.param)->name);
    json_measure(json, "limit", none ? NAN : limit.value);
}
