#include "analysis/stage_facts.h"

#include <math.h>

bool stage_is(enum stage stage, enum stage_trait trait) {
    const struct stage_info *info = stage_info(stage);
    bool inferred = stage == STAGE_TOP_K || stage == STAGE_TOP_P || stage == STAGE_MIN_P ||
                    info->effect == SETS_TEMPERATURE;
    bool adjusts = info->effect == EDITS_LOGITS, masks = adjusts && info->place == PLACE_FIRST;
    switch (trait) {
    case TRAIT_ADJUSTS:
        return adjusts;
    case TRAIT_MASKS:
        return masks;
    case TRAIT_KEEPS_ALL:
        return (adjusts && !masks) || info->effect == RESCORES;
    case TRAIT_BY_POSITION:
        return info->splits_ties;
    case TRAIT_DROPS_TOP:
        return info->effect == DROPS_PREFIX;
    case TRAIT_CUTS_TAIL:
        return info->effect == KEEPS_PREFIX && !inferred;
    default:
        return inferred;
    }
}

bool stage_is_dynamic(const struct settings *settings, enum stage stage) {
    return stage == STAGE_TEMPERATURE && settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

bool stage_can_drop(const struct settings *settings, enum stage stage) {
    if (stage == STAGE_TEMPERATURE)
        return settings->value[PARAM_TEMP] < 1e-5 || stage_is_dynamic(settings, stage);
    return !stage_is(stage, TRAIT_KEEPS_ALL);
}

double param_keeping_all(const struct settings *settings, enum param param) {
    if (param == PARAM_TEMP)
        return 1 + ceil(settings->value[PARAM_DYNATEMP_RANGE]);
    return param == PARAM_XTC_THRESHOLD ? 1 : param_info(param)->initial;
}

double stage_distance(enum stage stage, float logit, double mean_logit) {
    if (stage_info(stage)->effect == KEEPS_MIDDLE)
        return fabs(logit - mean_logit);
    return stage_is(stage, TRAIT_DROPS_TOP) ? logit : -logit;
}

bool stage_spares(const struct settings *settings, enum stage stage, struct ranking *input,
                  int32_t token) {
    double least = settings->value[PARAM_MIN_KEEP];
    return least > 1 && (stage == STAGE_TOP_P || stage == STAGE_MIN_P) &&
           ranking_count_to(input, ranking_rank(input, token)) <= least;
}

bool stage_has_eps(const struct settings *settings, enum stage stage) {
    return stage == STAGE_TOP_P && settings->value[PARAM_EPS] != 0;
}

struct limit stage_limit(const struct settings *settings, enum stage stage, struct ranking *input,
                         int32_t token) {
    struct limit limit = ranking_limit(input, stage_param(stage), token);
    /* An engine drops tokens at a temperature above 0 when their logits overflow float32. */
    if (stage == STAGE_TEMPERATURE && settings->engine && settings->value[PARAM_TEMP] > 0 &&
        !stage_is_dynamic(settings, stage))
        limit.value = fmaxf(fabsf(ranking_top(input).logit), fabsf(ranking_logit(input, token))) /
                      (double)FLT_MAX;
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

const char *masking_flag(const struct settings *settings, enum stage stage, int32_t token) {
    enum param param = stage_info(stage)->params->param;
    if (stage == STAGE_BIAS) {
        bool allowed = settings->allow.count == 0 || id_set_has(&settings->allow, token);
        param = id_set_has(&settings->ban, token) ? PARAM_BAN
                : allowed                         ? PARAM_LOGIT_BIAS
                                                  : PARAM_ALLOW;
    }
    return param_info(param)->name;
}
