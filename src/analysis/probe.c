#include "analysis/probe.h"

#include <math.h>

bool probe_open(struct probe *probe, const struct settings *settings, const struct context *context,
                struct error *error) {
    *probe = (struct probe){.sampler = sampler_new(settings, context, error), .context = context};
    if (!probe->sampler)
        return false;
    probe->settings = &probe->sampler->settings;
    return (probe->workspace = workspace_new(context->vocab_size, context->kernel, error));
}

void probe_close(struct probe *probe) {
    sampler_free(probe->sampler);
    workspace_free(probe->workspace);
}

struct ranking *probe_kept(const struct probe *probe, size_t steps, struct error *error) {
    return sampler_kept(probe->sampler, probe->workspace, probe->row, steps, error);
}

struct ranking *probe_resume(const struct probe *probe, size_t done, size_t steps,
                             struct error *error) {
    return sampler_resume(probe->sampler, probe->workspace, probe->row, done, steps, error);
}

struct ranking *probe_kept_if(struct probe *probe, enum param param, double value, size_t steps,
                              struct error *error) {
    double given = probe->settings->value[param];
    probe->settings->value[param] = value;
    struct ranking *ranking = probe_kept(probe, steps, error);
    probe->settings->value[param] = given;
    return ranking;
}

/* The bounds on the weight of the unlisted tokens must be this close, as a share of the total. */
#define LIMIT_TOLERANCE 1e-4

struct limit probe_full_limit(const struct probe *probe, struct ranking *input,
                              struct limit limit) {
    const struct certainty *certainty = &probe->workspace->certainty;
    if (probe_knows_kept(probe) || limit.param == PARAM_COUNT || limit.param == PARAM_TOP_K ||
        limit.param == PARAM_MIN_P || limit.param == PARAM_TEMP)
        return limit;
    double listed = ranking_weight_to(input, RANK_LAST);
    double least = ranking_weight_to(input, certainty->sure) + certainty->unlisted_least;
    double most = listed + certainty->unlisted_most;
    bool is_share = limit.param == PARAM_TOP_P;
    limit.value *=
        is_share && most <= least * (1 + LIMIT_TOLERANCE) ? 2 * listed / (least + most) : NAN;
    return limit;
}

struct limit probe_stage_limit(const struct probe *probe, enum stage stage, struct ranking *input,
                               int32_t token) {
    struct limit limit = stage_limit(probe->settings, stage, input, token);
    /* Which of --top-p and --eps is the nearer depends on the total too. */
    if (!probe_knows_kept(probe) && stage == STAGE_TOP_P && probe->settings->value[PARAM_EPS] > 0)
        return (struct limit){.param = PARAM_TOP_P, .value = NAN};
    return probe_full_limit(probe, input, limit);
}

bool probe_set(struct probe *probe, enum param param, double value, struct error *error) {
    const struct engine *engine = probe->settings->engine;
    probe->settings->value[param] = value;
    probe->sampler->step_count = settings_steps(probe->settings, probe->sampler->steps);
    return !engine || !engine->check || engine->check(probe->settings, probe->row->size, error);
}

bool probe_next(const struct probe *probe, bool detail, struct choice *choice,
                struct error *error) {
    return sampler_next(probe->sampler, probe->workspace, probe->row, detail, choice, error);
}

void probe_skip_bad_row(const struct probe *probe) {
    struct choice unused;
    struct error known;
    probe_next(probe, false, &unused, &known);
}

size_t probe_step_of(const struct probe *probe, enum stage stage) {
    size_t step = 0;
    while (step < probe->sampler->step_count && probe->sampler->steps[step] != stage)
        step++;
    return step;
}

static bool describe(const struct probe *probe, int32_t token, struct candidate last_kept,
                     struct removal *removal, struct error *error) {
    struct ranking *input = probe_kept(probe, removal->step, error);
    if (!input)
        return false;
    removal->fate = TOKEN_REMOVED;
    removal->stage = probe->sampler->steps[removal->step];
    removal->limit = probe_stage_limit(probe, removal->stage, input, token);
    removal->tied = !stage_is(removal->stage, TRAIT_MASKS) &&
                    ranking_logit(input, token) == ranking_logit(input, last_kept.token);
    return true;
}

bool probe_removal(const struct probe *probe, int32_t token, struct removal *removal,
                   struct error *error) {
    *removal = (struct removal){.limit.param = PARAM_COUNT};
    if (row_logit(probe->row, (uint32_t)token) == -INFINITY) {
        removal->fate = TOKEN_ABSENT;
        removal->doubt = row_has_unlisted(probe->row) ? DOUBT_FATE : DOUBT_NONE;
        return true;
    }
    for (; removal->step < probe->sampler->step_count; removal->step++) {
        struct ranking *output = probe_kept(probe, removal->step + 1, error);
        if (!probe_row_is_good(probe, output))
            return false;
        const struct certainty *certainty = &probe->workspace->certainty;
        enum membership membership = kept_membership(probe->row, output, certainty, token);
        if (membership == IS_DROPPED) {
            removal->doubt = removal->doubt ? DOUBT_STAGE : DOUBT_NONE;
            return describe(probe, token, ranking_bottom(output), removal, error);
        }
        removal->doubt = membership == MAY_BE_KEPT ? DOUBT_FATE : DOUBT_NONE;
    }
    return true;
}
