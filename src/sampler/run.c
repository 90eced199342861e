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

bool chain_run(const struct sample_sampler *sampler, struct sample_workspace *workspace,
               const struct row *row, struct request request, struct outcome *outcome,
               struct error *error) {
    struct pass pass = fast_pass(sampler, row, workspace->ranking);
    enum effort first = workspace->reference_only || row->list ? EFFORT_REFERENCE : request.effort;
    enum effort effort = first;
    for (; effort < EFFORT_REFERENCE; effort++) {
        bool resumes = can_resume(sampler, request, outcome);
        if (!resumes && !fast_load(&pass, request.steps, effort == EFFORT_APPROXIMATE, error))
            return false;
        size_t done = resumes ? request.done : 0;
        if (!(outcome ? fast_draw(&pass, done, request.detail, outcome)
                      : fast_steps(&pass, done, request.steps)))
            return row_is_bad(row, error);
        if (!pass.ranking->needs_reference)
            break;
    }
    if (effort == EFFORT_REFERENCE) {
        workspace->fallbacks += outcome && first != effort;
        if (!run_reference(&pass, workspace, request, outcome, error))
            return false;
    }
    const struct stage_info *last =
        request.steps ? stage_info(sampler->steps[request.steps - 1]) : NULL;
    if (!outcome && last && last->rescore)
        show_scores(&pass, last);
    return true;
}
