#include "sampler/reference.h"

#include "base/sum.h"
#include "sampler/rules.h"

static bool load(const struct pass *pass, bool masked) {
    const struct row *row = pass->row;
    struct sorted *list = pass->list;
    *list = (struct sorted){
        .at = list->at, .places = list->places, .scratch = list->scratch, .temperature = 1};
    if (row->list) {
        partial_load(pass, masked);
        return true;
    }
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        if (!(logit < INFINITY))
            return false;
        if (row_allows(row, token) &&
            (!masked || mask_allows(&pass->sampler->chain->mask, (int32_t)token)))
            list->at[list->count++] = (struct candidate){(int32_t)token, logit};
    }
    sorted_sort(list);
    list->sure = list->count;
    return true;
}

static void edit(const struct pass *pass, int32_t token, logit_rule *rule, double argument) {
    struct sorted *list = pass->list;
    for (uint32_t i = 0; !list->edited && i < list->count; i++)
        list->places[list->at[i].token] = i;
    list->edited = true;
    uint32_t place = list->places[token];
    if (place >= list->count || list->at[place].token != token)
        partial_edit_unlisted(pass, rule, argument);
    else if (list->at[place].logit > -INFINITY)
        list->at[place].logit = rule(pass, list->at[place].logit, argument, list->temperature);
}

static bool is_bounded(const struct sorted *list) {
    return !list->lost && !partial_is_known(list);
}

static void step(const struct pass *pass, const struct stage_info *stage) {
    struct sorted *list = pass->list;
    bool bounded = is_bounded(list);
    if (bounded)
        partial_step(pass, stage);
    /* Where the bounds are lost, the rule on the listed tokens alone is the best guess. */
    if (!bounded || (list->lost && !list->edited && !pass->sampler->settings.engine)) {
        stage->reference(pass);
        list->sure = list->count;
    }
    if (list->edited) {
        sorted_sort(list);
        partial_edited(pass);
    }
    list->edited = false;
}

bool reference_run(struct pass *pass, struct sample_workspace *workspace, size_t steps,
                   struct error *error) {
    if (!workspace_sorted(workspace, error))
        return false;
    struct sorted *list = pass->list = workspace->sorted;
    pass->edit = edit;
    if (!load(pass, steps > 0))
        return row_is_bad(pass->row, error);
    bool engine = pass->sampler->settings.engine;
    for (size_t i = 0; i < steps && list->count > 0 && (!engine || is_bounded(list)); i++)
        step(pass, stage_info(pass->sampler->steps[i]));
    workspace->certainty = partial_certainty(pass);
    return list->count > 0 || row_is_bad(pass->row, error);
}

void reference_draw(const struct pass *pass, bool detail, struct outcome *outcome) {
    const struct sorted *list = pass->list;
    const struct stage_info *learner = pass->sampler->chain->learner;
    double log_total = learner ? sorted_log_total(list) : 0;
    struct sum total = {0};
    double best = -INFINITY, winning_logit = 0;
    uint32_t winner = 0, recorded = list->count;
    for (uint32_t i = 0; i < list->count; i++) {
        int32_t token = list->at[i].token;
        double logit = sorted_log_weight(list, i);
        if (learner && learner->rescore)
            logit = learner->rescore(pass, exp(logit - log_total));
        sum_add(&total, exp(logit));
        double score = logit - log(draw_arrival(pass->draw, token));
        if (score > best || (score == best && token < list->at[winner].token)) {
            best = score;
            winner = i;
            winning_logit = logit;
        }
        recorded = token == pass->row->recorded ? i : recorded;
    }
    bool certain = partial_is_known(list) || (!detail && !list->lost && winner < list->sure &&
                                              partial_beats_unlisted(pass, best));
    outcome->choice = (struct choice){list->at[winner].token, list->count,
                                      exp(winning_logit) / sum_value(total), certain, false};
    if (learner)
        outcome->feedback = learner->feedback(
            sorted_log_weight(list, recorded < list->count ? recorded : winner) - log_total);
}
