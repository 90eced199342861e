/* Runs our own chain on a row, and falls back on the reference. */
#include "lib/rules.h"

bool row_is_bad(const struct row *row, struct error *error) {
    if (row->list)
        return fail(error, "no candidate: %s",
                    row->list->count ? "the masks and bans leave none of the listed tokens"
                                     : "the row lists no token");
    bool finite = false;
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        if (isnan(logit) || logit == INFINITY)
            return fail(error, "token %u is %s", token, isnan(logit) ? "NaN" : "+inf");
        finite |= isfinite(logit);
    }
    return fail(error, "no candidate: %s",
                finite ? "--allow, --ban and --logit-bias, or --min-tokens, --ban-sequence and "
                         "--no-repeat-ngram, leave no token with a finite logit"
                       : "every logit is -inf");
}

/* An amount that is subtracted scales with the temperature, and so does its error. */
static void fast_edit(const struct pass *pass, int32_t token, logit_rule *rule, double argument) {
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
    pass.edit = fast_edit;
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
        end = boundary_at_count(pass->ranking, least);
    ranking_keep_to(pass->ranking, end);
}

/* The earliest step from `first` on that can wait until after the draw, or the number of steps.
 * Top-k can also wait together with a top-p that follows it. */
static size_t deferrable_step(const struct pass *pass, size_t first) {
    size_t found = pass->sampler->step_count;
    for (size_t i = found; i-- > first;) {
        const struct stage_info *stage = stage_info(pass->sampler->steps[i]);
        found = stage->deferred_draw ? i : found;
        if (!stage->ignores_truncation || !stage->ignores_truncation(pass))
            break;
    }
    const enum stage *steps = pass->sampler->steps;
    return found - (first < found && found < pass->sampler->step_count &&
                    steps[found] == STAGE_TOP_P && steps[found - 1] == STAGE_TOP_K);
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
static double fast_feedback(const struct pass *pass, const struct stage_info *learner,
                            int32_t drawn) {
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
        outcome->feedback = fast_feedback(pass, learner, choice->token);
    if (detail) {
        choice->kept = ranking_count(ranking);
        choice->p = rescores ? rescored_p(pass, learner, choice->token)
                             : exp(ranking_log_p(ranking, choice->token));
    }
    return true;
}

/* The masks are applied as a row is loaded, and a learner needs the logits as they were before it
 * rescored them. */
static bool can_resume(const struct sample_sampler *sampler, struct request request, bool draws) {
    const struct stage_info *learner = sampler->chain->learner;
    return request.resumes && !(request.done == 0 && sampler->chain->mask.count) &&
           !(learner && request.done == sampler->step_count && (draws || learner->rescore));
}

/* Gives every candidate the logit that it is drawn by. */
static void show_scores(const struct pass *pass, const struct stage_info *stage) {
    struct ranking *ranking = pass->ranking;
    double total = ranking_weight_to(ranking, RANK_LAST);
    uint32_t count = ranking_collect(ranking, ranking_window(ranking));
    ranking->kernel->weights(ranking->logits, count, ranking_scale(ranking), ranking->weights);
    for (uint32_t i = 0; i < count; i++)
        ranking_patch(ranking, ranking->tokens[i],
                      (float)stage->rescore(pass, ranking->weights[i] / total));
    ranking_patched(ranking);
    ranking_set_temperature(ranking, 1);
}

static bool run_reference(const struct pass *pass, struct sample_workspace *workspace,
                          struct request request, struct outcome *outcome, struct error *error) {
    struct pass listed = *pass;
    if (!reference_run(&listed, workspace, request.steps, error))
        return false;
    if (outcome)
        reference_draw(&listed, request.detail, outcome);
    else
        sorted_to_ranking(listed.list, workspace->ranking);
    return true;
}

/* False if the stage's fast rule is unsure, and the ranking is then as it was. */
static bool try_fast_rule(const struct pass *pass, const struct stage_info *stage) {
    struct ranking *ranking = pass->ranking, before = *ranking;
    stage->fast(pass);
    if (!ranking->needs_reference)
        return true;
    *ranking = before;
    return false;
}

/* A dynamic temperature comes from the reference's rule here, so it has no error. Edits and the
 * draw are then exact on the ranking itself. Only adaptive-p's draw can still set
 * `needs_reference`. */
static bool run_lazily(struct pass pass, struct sample_workspace *workspace, struct request request,
                       struct outcome *outcome, struct error *error) {
    if (!workspace_sorted(workspace, error) || !fast_load(&pass, request.steps, false, error))
        return false;
    struct lazy lazy = {.ranking = pass.ranking, .at = workspace->sorted->at};
    struct sorted list = {.at = lazy.at, .scratch = workspace->sorted->scratch, .lazy = &lazy};
    pass.list = &list;
    for (size_t i = 0; i < request.steps; i++) {
        const struct stage_info *stage = stage_info(pass.sampler->steps[i]);
        if (stage->effect == EDITS_LOGITS) {
            if (!fast_steps(&pass, i, i + 1))
                return row_is_bad(pass.row, error);
        } else if (!(stage->reads_whole_list && try_fast_rule(&pass, stage))) {
            sorted_from_ranking(&list);
            stage->reference(&pass);
            ranking_set_temperature(pass.ranking, list.temperature);
        }
    }
    if (outcome && pass.sampler->chain->learner)
        sorted_from_ranking(&list);
    return !outcome || fast_draw(&pass, request.steps, request.detail, outcome);
}

static bool run_fast(const struct pass *pass, enum effort effort, struct request request,
                     struct outcome *outcome, struct error *error) {
    bool resumes = can_resume(pass->sampler, request, outcome);
    if (!resumes && !fast_load(pass, request.steps, effort == EFFORT_APPROXIMATE, error))
        return false;
    size_t done = resumes ? request.done : 0;
    return (outcome ? fast_draw(pass, done, request.detail, outcome)
                    : fast_steps(pass, done, request.steps)) ||
           row_is_bad(pass->row, error);
}

bool chain_run(const struct sample_sampler *sampler, struct sample_workspace *workspace,
               const struct row *row, struct request request, struct outcome *outcome,
               struct error *error) {
    struct pass pass = fast_pass(sampler, row, workspace->ranking);
    enum effort first = workspace->reference_only || row->list ? EFFORT_FULL_SORT : request.effort;
    if (outcome && first == EFFORT_REFERENCE && !(pass.ranking = workspace_spare(workspace, error)))
        return false;
    enum effort effort = first;
    for (; effort < EFFORT_FULL_SORT; effort++) {
        workspace->fallbacks += outcome && effort == EFFORT_REFERENCE && first != effort;
        if (!(effort == EFFORT_REFERENCE ? run_lazily(pass, workspace, request, outcome, error)
                                         : run_fast(&pass, effort, request, outcome, error)))
            return false;
        if (!pass.ranking->needs_reference)
            break;
        if (effort == EFFORT_APPROXIMATE && pass.ranking->needs_exact_temperature)
            effort = EFFORT_EXACT;
    }
    if (effort == EFFORT_FULL_SORT && !run_reference(&pass, workspace, request, outcome, error))
        return false;
    const struct stage_info *last =
        request.steps ? stage_info(sampler->steps[request.steps - 1]) : NULL;
    if (!outcome && last && last->rescore)
        show_scores(&pass, last);
    return true;
}
