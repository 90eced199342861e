#include "analysis/stage_facts.h"

#include <math.h>

/* A stage with no traits may remove any token, and rules out an estimate of the temperature. */
static const struct {
    unsigned traits;
    bool has_param;
    enum param param;
} facts[STAGE_COUNT] = {
    [STAGE_BIAS] = {.traits = TRAIT_ADJUSTS | TRAIT_MASKS},
    [STAGE_PENALTIES] = {.traits = TRAIT_ADJUSTS | TRAIT_KEEPS_ALL | TRAIT_READS_PROMPT},
    [STAGE_DRY] = {.traits = TRAIT_ADJUSTS | TRAIT_KEEPS_ALL | TRAIT_READS_PROMPT},
    [STAGE_TOP_N_SIGMA] = {TRAIT_CUTS_TAIL, true, PARAM_TOP_N_SIGMA},
    [STAGE_TOP_K] = {TRAIT_BY_POSITION | TRAIT_INFERRED, true, PARAM_TOP_K},
    [STAGE_TYPICAL] = {0, true, PARAM_TYPICAL},
    [STAGE_TOP_P] = {TRAIT_BY_POSITION | TRAIT_INFERRED, true, PARAM_TOP_P},
    [STAGE_MIN_P] = {TRAIT_INFERRED, true, PARAM_MIN_P},
    [STAGE_EPSILON] = {TRAIT_CUTS_TAIL, true, PARAM_EPSILON},
    [STAGE_ETA] = {TRAIT_CUTS_TAIL, true, PARAM_ETA},
    [STAGE_XTC] = {TRAIT_DROPS_TOP, true, PARAM_XTC_THRESHOLD},
    [STAGE_TEMPERATURE] = {TRAIT_INFERRED, true, PARAM_TEMP},
    [STAGE_MIROSTAT] = {.traits = TRAIT_CUTS_TAIL},
    [STAGE_ADAPTIVE] = {.traits = TRAIT_KEEPS_ALL},
};

bool stage_is(enum stage stage, enum stage_trait trait) {
    return facts[stage].traits & trait;
}

bool stage_is_dynamic(const struct settings *settings, enum stage stage) {
    return stage == STAGE_TEMPERATURE && settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

bool stage_can_drop(const struct settings *settings, enum stage stage) {
    if (stage == STAGE_TEMPERATURE)
        return settings->value[PARAM_TEMP] < 1e-5 || stage_is_dynamic(settings, stage);
    return !stage_is(stage, TRAIT_KEEPS_ALL);
}

enum param stage_param(enum stage stage) {
    return facts[stage].has_param ? facts[stage].param : PARAM_COUNT;
}

double param_keeping_all(const struct settings *settings, enum param param) {
    if (param == PARAM_TEMP)
        return 1 + ceil(settings->value[PARAM_DYNATEMP_RANGE]);
    return param == PARAM_XTC_THRESHOLD ? 1 : param_info(param)->initial;
}

double stage_distance(enum stage stage, float logit, double mean_logit) {
    if (stage == STAGE_TYPICAL)
        return fabs(logit - mean_logit);
    return stage_is(stage, TRAIT_DROPS_TOP) ? logit : -logit;
}

bool stage_has_eps(const struct settings *settings, enum stage stage) {
    return stage == STAGE_TOP_P && settings->value[PARAM_EPS] != 0;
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

const char *stage_display_name(const struct settings *settings, enum stage stage) {
    bool allow = settings->allow.count, ban = settings->ban.count, bias = settings->biases.count;
    if (stage != STAGE_BIAS || !(allow || ban))
        return stage_name(stage);
    if (allow + ban + bias > 1)
        return "masks";
    return allow ? "allow" : "ban";
}

const char *masking_flag(const struct settings *settings, int32_t token) {
    if (id_set_has(&settings->ban, token))
        return "--ban";
    bool allowed = settings->allow.count == 0 || id_set_has(&settings->allow, token);
    return allowed ? "--logit-bias" : "--allow";
}
