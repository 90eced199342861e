#include "sampler/fast.h"

#include "base/sum.h"
#include "sampler/sorted.h"

/* An amount that is subtracted scales with the temperature, and so does its error. */
static void edit(const struct pass *pass, int32_t token, logit_rule *rule, double argument) {
    struct ranking *ranking = pass->ranking;
    float logit = ranking_logit(ranking, token);
    if (logit == -INFINITY)
        return;
    double error = ranking->temperature * ranking->temperature_error;
    float edited = rule(pass, logit, argument, ranking->temperature - error);
    if (error > 0)
        ranking->needs_reference |=
            edited != rule(pass, logit, argument, ranking->temperature + error);
    ranking_patch(ranking, token, edited);
}

struct pass fast_pass(const struct sample_sampler *sampler, const struct row *row,
                      struct ranking *ranking) {
    struct pass pass = pass_for(sampler, row);
    pass.ranking = ranking;
    pass.edit = edit;
    return pass;
}

bool fast_load(const struct pass *pass, size_t steps, bool approximate, struct error *error) {
    const struct mask *mask = steps > 0 ? &pass->sampler->chain->mask : NULL;
    bool loaded = ranking_load_masked(pass->ranking, pass->row, mask, error);
    pass->ranking->approximate = approximate;
    return loaded;
}

bool fast_steps(const struct pass *pass, size_t first, size_t end) {
    for (size_t i = first; i < end && !pass->ranking->needs_reference; i++) {
        stage_info(pass->sampler->steps[i])->fast(pass);
        if (!ranking_patched(pass->ranking))
            return false;
    }
    return true;
}

void fast_keep_at_least(const struct pass *pass, rank_t end) {
    uint32_t least = pass_min_keep(pass);
    if (least > 1 && end < pass->ranking->last && ranking_count_to(pass->ranking, end) < least)
        end = ranking_cut_at_count(pass->ranking, least);
    ranking_keep_to(pass->ranking, end);
}

/* The earliest step from `first` on that can wait until after the draw, or the number of steps. */
static size_t deferrable_step(const struct pass *pass, size_t first) {
    size_t found = pass->sampler->step_count;
    for (size_t i = found; i-- > first;) {
        const struct stage_info *stage = stage_info(pass->sampler->steps[i]);
        found = stage->deferred_draw ? i : found;
        if (!stage->ignores_earlier_cuts || !stage->ignores_earlier_cuts(pass))
            break;
    }
    return found;
}

static double rescored_p(const struct pass *pass, const struct stage_info *stage, int32_t token) {
    struct ranking *ranking = pass->ranking;
    double total = ranking_weight_to(ranking, RANK_LAST);
    uint32_t count = ranking_collect(ranking, ranking_window(ranking));
    ranking->kernel->weights(ranking->logits, count, ranking_scale(ranking), ranking->weights);
    struct sum sum = {0};
    for (uint32_t i = 0; i < count; i++)
        sum_add(&sum, exp(stage->rescore(pass, ranking->weights[i] / total)));
    return exp(stage->rescore(pass, exp(ranking_log_p(ranking, token)))) / sum_value(sum);
}

/* A row that falls back has a list too, which gives the reference's own total. */
static double feedback(const struct pass *pass, const struct stage_info *learner, int32_t drawn) {
    struct ranking *ranking = pass->ranking;
    int32_t recorded = pass->row->recorded;
    int32_t token = ranking_logit(ranking, recorded) > -INFINITY ? recorded : drawn;
    if (pass->list) {
        double offset = (double)ranking_logit(ranking, token) - ranking->top.logit;
        return learner->feedback(offset / ranking->temperature - sorted_log_total(pass->list));
    }
    double log_p = ranking_log_p(ranking, token);
    double error = ranking->slack * (1 + fabs(log_p)) + ranking_total_error(ranking);
    double result = learner->feedback(log_p - error);
    ranking->needs_reference |= result != learner->feedback(log_p + error) ||
                                fmin(log_p, ranking_log_p(ranking, drawn)) < ranking->least_log_p;
    return result;
}

bool fast_draw(const struct pass *pass, size_t first, bool detail, struct outcome *outcome) {
    struct ranking *ranking = pass->ranking;
    const struct stage_info *learner = pass->sampler->chain->learner;
    size_t steps = pass->sampler->step_count;
    size_t deferred = detail ? steps : deferrable_step(pass, first);
    struct choice *choice = &outcome->choice;
    if (!fast_steps(pass, first, deferred))
        return false;
    if (ranking->needs_reference)
        return true;
    bool rescores = learner && learner->rescore;
    choice->certain = true;
    if (deferred < steps)
        choice->token = stage_info(pass->sampler->steps[deferred])->deferred_draw(pass, deferred);
    else
        choice->token =
            rescores ? learner->fast_draw(pass) : gumbel_argmax(ranking, pass->draw).token;
    if (learner)
        outcome->feedback = feedback(pass, learner, choice->token);
    if (detail) {
        choice->kept = ranking_count(ranking);
        choice->p = rescores ? rescored_p(pass, learner, choice->token)
                             : exp(ranking_log_p(ranking, choice->token));
    }
    return true;
}
