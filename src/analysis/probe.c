#include "analysis/probe.h"

#include <math.h>

bool inspector_open(struct inspector *inspector, const struct settings *settings,
                    const struct context *context, struct error *error) {
    *inspector =
        (struct inspector){.sampler = sampler_new(settings, context, error), .context = context};
    if (!inspector->sampler)
        return false;
    inspector->settings = &inspector->sampler->settings;
    return (inspector->workspace = workspace_new(context->vocab_size, context->kernel, error));
}

void inspector_close(struct inspector *inspector) {
    sampler_free(inspector->sampler);
    workspace_free(inspector->workspace);
}

struct ranking *inspector_kept(const struct inspector *inspector, size_t steps,
                               struct error *error) {
    return sampler_kept(inspector->sampler, inspector->workspace, inspector->row, steps, error);
}

struct ranking *inspector_resume(const struct inspector *inspector, size_t done, size_t steps,
                                 struct error *error) {
    return sampler_resume(inspector->sampler, inspector->workspace, inspector->row, done, steps,
                          error);
}

struct ranking *inspector_kept_if(struct inspector *inspector, enum param param, double value,
                                  size_t steps, struct error *error) {
    double given = inspector->settings->value[param];
    inspector->settings->value[param] = value;
    struct ranking *ranking = inspector_kept(inspector, steps, error);
    inspector->settings->value[param] = given;
    return ranking;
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
    struct limit limit = stage_limit(inspector->settings, stage, input, token);
    /* Which of --top-p and --eps is the nearer depends on the total too. */
    if (!inspector_knows_kept(inspector) && stage == STAGE_TOP_P &&
        inspector->settings->value[PARAM_EPS] > 0)
        return (struct limit){.param = PARAM_TOP_P, .value = NAN};
    return inspector_full_limit(inspector, input, limit);
}

bool inspector_set(struct inspector *inspector, enum param param, double value,
                   struct error *error) {
    const struct engine *engine = inspector->settings->engine;
    inspector->settings->value[param] = value;
    inspector->sampler->step_count = settings_steps(inspector->settings, inspector->sampler->steps);
    return !engine || !engine->check ||
           engine->check(inspector->settings, inspector->row->size, error);
}

bool inspector_next(const struct inspector *inspector, bool detail, struct choice *choice,
                    struct error *error) {
    return sampler_next(inspector->sampler, inspector->workspace, inspector->row, detail, choice,
                        error);
}

void inspector_skip_bad_row(const struct inspector *inspector) {
    struct choice unused;
    struct error known;
    inspector_next(inspector, false, &unused, &known);
}

size_t inspector_step_of(const struct inspector *inspector, enum stage stage) {
    size_t step = 0;
    while (step < inspector->sampler->step_count && inspector->sampler->steps[step] != stage)
        step++;
    return step;
}

static bool describe(const struct inspector *inspector, int32_t token, struct candidate last_kept,
                     struct removal *removal, struct error *error) {
    struct ranking *input = inspector_kept(inspector, removal->step, error);
    if (!input)
        return false;
    removal->fate = TOKEN_REMOVED;
    removal->stage = inspector->sampler->steps[removal->step];
    removal->limit = inspector_stage_limit(inspector, removal->stage, input, token);
    removal->tied = !stage_is(removal->stage, TRAIT_MASKS) &&
                    ranking_logit(input, token) == ranking_logit(input, last_kept.token);
    return true;
}

bool inspector_removal(const struct inspector *inspector, int32_t token, struct removal *removal,
                       struct error *error) {
    *removal = (struct removal){.limit.param = PARAM_COUNT};
    if (row_logit(inspector->row, (uint32_t)token) == -INFINITY) {
        removal->fate = TOKEN_ABSENT;
        removal->doubt = row_has_unlisted(inspector->row) ? DOUBT_FATE : DOUBT_NONE;
        return true;
    }
    for (; removal->step < inspector->sampler->step_count; removal->step++) {
        struct ranking *output = inspector_kept(inspector, removal->step + 1, error);
        if (!inspector_row_is_good(inspector, output))
            return false;
        const struct certainty *certainty = &inspector->workspace->certainty;
        enum membership membership = kept_membership(inspector->row, output, certainty, token);
        if (membership == IS_DROPPED) {
            removal->doubt = removal->doubt ? DOUBT_STAGE : DOUBT_NONE;
            return describe(inspector, token, ranking_bottom(output), removal, error);
        }
        removal->doubt = membership == MAY_BE_KEPT ? DOUBT_FATE : DOUBT_NONE;
    }
    return true;
}
