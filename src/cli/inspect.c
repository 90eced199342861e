/* What explain, check and diff ask of a chain. */
#include "cli/inspect.h"

#include <stdlib.h>

/* Bounds on a row's mass that differ by less than this share of it count as one value. */
#define MASS_TOLERANCE 1e-4

double list_weight(const struct top_list *list) {
    double weight = 0;
    for (uint32_t i = list->count; i--;)
        weight += exp((double)list->logits[i] - list->logits[0]);
    return weight;
}

double listed_share(const struct row *row) {
    const struct top_list *list = row->list;
    if (!list)
        return 1;
    if (!list->count || list->after_chain || list->rest_high == INFINITY)
        return NAN;
    double top = list->logits[0], listed = list_weight(list);
    double least = listed + exp(list->rest_low - top), most = listed + exp(list->rest_high - top);
    /* Log-probabilities have a mass of 1, however coarsely they are stored. */
    if (list->shifted)
        return listed / fmin(fmax(exp(-top), least), most);
    return most <= least * (1 + MASS_TOLERANCE) ? 2 * listed / (least + most) : NAN;
}

double raw_log_p(const struct row *row, struct ranking *raw, int32_t token) {
    const struct top_list *list = row->list;
    if (!list)
        return ranking_log_p(raw, token);
    double logit = row_logit(row, (uint32_t)token);
    if (logit == -INFINITY && row_has_unlisted(row))
        logit = token == row->recorded ? list->recorded_logit : NAN;
    return list->count ? logit - list->logits[0] + log(listed_share(row) / list_weight(list)) : NAN;
}

enum membership listed_membership(const struct ranking *kept, const struct certainty *certainty,
                                  int32_t token) {
    if (certainty->level == KEPT_SET_UNKNOWN)
        return MAY_BE_KEPT;
    struct candidate candidate = {token, ranking_logit(kept, token)};
    if (candidate.logit == -INFINITY)
        return IS_DROPPED;
    return certainty->level == KEPT_SET_KNOWN || rank_of(candidate) <= certainty->sure
               ? IS_KEPT
               : MAY_BE_KEPT;
}

enum membership inspector_membership(const struct inspector *inspector, const struct ranking *kept,
                                     int32_t token) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    bool keeps_unlisted =
        certainty->level == KEPT_SET_BOUNDED && certainty->unlisted_logit > -INFINITY;
    return keeps_unlisted && row_logit(inspector->row, (uint32_t)token) == -INFINITY
               ? MAY_BE_KEPT
               : listed_membership(kept, certainty, token);
}

bool stage_is_dynamic(const struct settings *settings, enum stage stage) {
    return stage == STAGE_TEMPERATURE && settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

bool stage_can_drop(const struct settings *settings, enum stage stage) {
    if (stage == STAGE_TEMPERATURE)
        return settings->value[PARAM_TEMP] < 1e-5 || stage_is_dynamic(settings, stage);
    const struct stage_info *info = stage_info(stage);
    return info->effect == EDITS_LOGITS ? stage_masks(stage) : info->effect != RESCORES;
}

const char *stage_display_name(const struct settings *settings, enum stage stage) {
    bool allow = settings->allow.count, ban = settings->ban.count, bias = settings->biases.count;
    if (stage != STAGE_BIAS || !(allow || ban))
        return stage_name(stage);
    if (allow + ban + bias > 1)
        return "masks";
    return allow ? "allow" : "ban";
}

bool inspector_reopen(struct inspector *inspector, const struct settings *settings,
                      const struct context *context) {
    sampler_free(inspector->sampler);
    inspector->context = context;
    if (!(inspector->sampler = sampler_new(settings, context, &failure)))
        return false;
    inspector->settings = &inspector->sampler->settings;
    workspace_fit(&inspector->workspace, context);
    return true;
}

bool inspector_open(struct inspector *inspector, const struct settings *settings,
                    const struct context *context) {
    *inspector = (struct inspector){0};
    return inspector_reopen(inspector, settings, context);
}

struct ranking *inspector_kept(const struct inspector *inspector, size_t steps) {
    return sampler_kept(inspector->sampler, inspector->workspace, inspector->row, steps, &failure);
}

struct ranking *inspector_final(const struct inspector *inspector) {
    return inspector_kept(inspector, inspector->sampler->step_count);
}

struct ranking *inspector_resume(const struct inspector *inspector, size_t done, size_t steps) {
    return sampler_resume(inspector->sampler, inspector->workspace, inspector->row, done, steps,
                          &failure);
}

/* The bounds on the weight of the unlisted tokens must be this close, as a share of the total. */
#define LIMIT_TOLERANCE 1e-4

struct limit inspector_full_limit(const struct inspector *inspector, struct ranking *input,
                                  struct limit limit) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    if (inspector_knows_kept(inspector) || limit.param == PARAM_COUNT ||
        limit.param == PARAM_TOP_K || limit.param == PARAM_MIN_P || limit.param == PARAM_TEMP)
        return limit;
    double listed = ranking_weight_to(input, RANK_LAST);
    double least = ranking_weight_to(input, certainty->sure) + certainty->unlisted_least;
    double most = listed + certainty->unlisted_most;
    bool is_share = limit.param == PARAM_TOP_P;
    limit.value *=
        is_share && most <= least * (1 + LIMIT_TOLERANCE) ? 2 * listed / (least + most) : NAN;
    return limit;
}

struct limit inspector_stage_limit(const struct inspector *inspector, enum stage stage,
                                   struct ranking *input, int32_t token) {
    const struct settings *settings = inspector->settings;
    struct limit limit = ranking_limit(input, stage_param(stage), token);
    /* An engine drops tokens at a temperature above 0 when their logits overflow float32. */
    if (stage == STAGE_TEMPERATURE && settings->engine && settings->value[PARAM_TEMP] > 0 &&
        !stage_is_dynamic(settings, stage))
        limit.value = fmaxf(fabsf(ranking_top(input).logit), fabsf(ranking_logit(input, token))) /
                      (double)FLT_MAX;
    double eps = settings->value[PARAM_EPS], mass = settings->value[PARAM_TOP_P];
    if (stage != STAGE_TOP_P || eps <= 0)
        return inspector_full_limit(inspector, input, limit);
    /* Which of --top-p and --eps is the nearer depends on the total too. */
    if (!inspector_knows_kept(inspector))
        return (struct limit){.param = PARAM_TOP_P, .value = NAN};
    if (mass < 1 && limit.value >= mass)
        return limit;
    struct limit floor = ranking_limit(input, PARAM_EPS, token);
    return floor.value < eps || mass == 1 ? floor : limit;
}

bool inspector_next(const struct inspector *inspector, bool detail, struct choice *choice) {
    return sampler_next(inspector->sampler, inspector->workspace, inspector->row, detail, choice,
                        &failure);
}

void inspector_skip_bad_row(const struct inspector *inspector) {
    struct choice unused;
    struct error known;
    sampler_next(inspector->sampler, inspector->workspace, inspector->row, false, &unused, &known);
}

size_t inspector_step_of(const struct inspector *inspector, enum stage stage) {
    size_t step = 0;
    while (step < inspector->sampler->step_count && inspector->sampler->steps[step] != stage)
        step++;
    return step;
}

static bool describe(const struct inspector *inspector, int32_t token, struct candidate last_kept,
                     struct removal *removal) {
    struct ranking *input = inspector_kept(inspector, removal->step);
    if (!input)
        return false;
    removal->fate = TOKEN_REMOVED;
    removal->stage = inspector->sampler->steps[removal->step];
    removal->limit = inspector_stage_limit(inspector, removal->stage, input, token);
    removal->tied = !stage_masks(removal->stage) &&
                    ranking_logit(input, token) == ranking_logit(input, last_kept.token);
    return true;
}

bool inspector_removal(const struct inspector *inspector, int32_t token, struct removal *removal) {
    *removal = (struct removal){.limit.param = PARAM_COUNT};
    if (row_logit(inspector->row, (uint32_t)token) == -INFINITY) {
        removal->fate = TOKEN_ABSENT;
        removal->doubt = row_has_unlisted(inspector->row) ? DOUBT_FATE : DOUBT_NONE;
        return true;
    }
    for (; removal->step < inspector->sampler->step_count; removal->step++) {
        struct ranking *output = inspector_kept(inspector, removal->step + 1);
        if (!inspector_row_is_good(inspector, output))
            return false;
        enum membership membership = inspector_membership(inspector, output, token);
        if (membership == IS_DROPPED) {
            removal->doubt = removal->doubt ? DOUBT_STAGE : DOUBT_NONE;
            return describe(inspector, token, ranking_bottom(output), removal);
        }
        removal->doubt = membership == MAY_BE_KEPT ? DOUBT_FATE : DOUBT_NONE;
    }
    return true;
}

/* The relative error of a limit. */
#define LIMIT_ERROR 1e-13

void json_measure(struct json_writer *json, const char *key, double value) {
    json_digits(json, key, value + 0.0, 12);
}

const char *removal_name(const struct removal *removal, const struct settings *settings) {
    if (removal->fate != TOKEN_REMOVED)
        return removal->fate == TOKEN_ABSENT ? "the row" : NULL;
    return settings ? stage_display_name(settings, removal->stage) : stage_name(removal->stage);
}

/* Rounds towards the side on which the token is kept, so that the printed value keeps it too. */
static double rounded_to_keep(struct limit limit, int digits) {
    double rounded = strtod(phrase_of("%.*g", digits, limit.value).text, NULL);
    double direction = limit.keeping == KEPT_UP_TO ? -1 : 1;
    if (direction * (limit.value - rounded) > LIMIT_ERROR * limit.value)
        rounded += direction * pow(10, floor(log10(limit.value)) - digits + 1);
    return rounded;
}

struct phrase limit_phrase(struct limit limit) {
    if (limit.param == PARAM_COUNT)
        return (struct phrase){""};
    const struct param_info *flag = param_info(limit.param);
    if (isnan(limit.value))
        return phrase_of("?");
    if (flag->whole)
        return phrase_of("--%s >= %.0f", flag->name, limit.value);
    if (limit.keeping != KEPT_ABOVE)
        return phrase_of("--%s %s %.4g", flag->name,
                         limit.keeping == KEPT_FROM ? ">=" : "<=", rounded_to_keep(limit, 4));
    /* A mass needs more digits, because it is often close to the flag's value, or to 1. The flag
     * cannot be above 1, and at 1 it keeps every token. */
    int digits = limit.value > 0.9999 ? 10 : 6;
    struct phrase mass = phrase_of("%.*g", digits, rounded_to_keep(limit, digits));
    return phrase_of("--%s %s %s", flag->name, strcmp(mass.text, "1") == 0 ? ">=" : ">", mass.text);
}

void json_unknown(struct json_writer *json, const struct doubtful_key *keys) {
    bool any = false;
    for (; keys->key; keys++) {
        if (!keys->unknown)
            continue;
        if (!any)
            json_array(json, "unknown");
        any = true;
        json_string(json, NULL, keys->key);
    }
    if (any)
        json_end(json);
}

void json_count(struct json_writer *json, const char *key, uint64_t count, bool known) {
    if (known)
        json_uint(json, key, count);
    else
        json_null(json, key);
}

void json_limit(struct json_writer *json, struct limit limit) {
    bool none = limit.param == PARAM_COUNT;
    json_string(json, "flag", none ? NULL : param_info(limit.param)->name);
    json_measure(json, "limit", none ? NAN : limit.value);
}
