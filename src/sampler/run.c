#include "sampler/run.h"

#include "sampler/fast.h"
#include "sampler/reference.h"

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
static bool try_fast_cut(const struct pass *pass, const struct stage_info *stage) {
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
        } else if (!(stage->reads_whole_list && try_fast_cut(&pass, stage))) {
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
