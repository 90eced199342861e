#include "analysis/check/audit.h"

#include "sampler/draw.h"

#include <math.h>

/* A run of one token this long may be padding, even if the token is possible. */
enum { LONG_RUN = 4 };

/* A higher bound on the chance of a token outside the sure ones says nothing of use. */
#define USEFUL_CHANCE 0.999

void audit_init(struct audit *audit, struct inspector *inspector, bool infers,
                struct audit_input input) {
    *audit = (struct audit){.inspector = inspector,
                            .input = input,
                            .seeded = settings_given(inspector->settings, PARAM_SEED),
                            .infers = infers};
    bool *runs = audit->process.runs;
    for (enum test test = 0; test < TEST_XTC; test++)
        runs[test] = true;
    runs[TEST_XTC] = inspector_step_of(inspector, STAGE_XTC) < inspector->sampler->step_count;
    runs[TEST_OUTSIDE] = input.partial;
    inference_init(&audit->inference, inspector);
}

void audit_free(struct audit *audit) {
    certain_tokens_free(&audit->sets[0]);
    certain_tokens_free(&audit->sets[1]);
    perturbed_row_free(&audit->perturbed);
}

/* TEST_LAST looks at the last token that top-p keeps, if top-p is on. Using a later cut would
 * weaken the test of top-p. */
static bool score_chain(const struct audit *audit, struct scores *scores, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    size_t top_p = inspector_step_of(inspector, STAGE_TOP_P), all = inspector->sampler->step_count;
    size_t steps = top_p < all ? top_p + 1 : all;
    struct ranking *kept = inspector_kept(inspector, steps, error);
    if (!kept)
        return false;
    int32_t last = inspector_knows_kept(inspector) ? e_process_last_token(kept) : NO_TOKEN;
    if (steps < all && !(kept = inspector_resume(inspector, steps, all, error)))
        return false;
    *scores = e_process_scores(&audit->process, kept, last, inspector->row->recorded);
    return true;
}

/* Whether the engine applied XTC to this row is not known, so both cases are scored. */
static bool score(const struct audit *audit, struct scores *scores, struct error *error) {
    if (!audit->process.runs[TEST_XTC])
        return score_chain(audit, scores, error);
    double *xtc = &audit->inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    struct scores cases[2];
    bool ok = true;
    for (int applied = 0; ok && applied < 2; applied++) {
        *xtc = applied;
        ok = score_chain(audit, &cases[applied], error);
    }
    *xtc = chance;
    if (ok)
        *scores = scores_mixed(&cases[0], &cases[1], chance);
    return ok;
}

/* What one row says of its token. */
struct finding {
    bool judged, impossible;
    bool on_edge;         /* see struct sure_set */
    struct scores scores; /* its p is 0 unless the token is a sure one */
    struct outside outside;
    bool has_outside;
};

/* Finds the sure tokens without XTC and with it; one set serves if only one case can occur. Returns
 * how many sets there are, or 0 for a bad row. */
static int find_certain_tokens(struct audit *audit, struct finding *finding, struct error *error) {
    struct inspector *inspector = audit->inspector;
    double *xtc = &inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    int count = audit->process.runs[TEST_XTC] && chance < 1 ? 2 : 1;
    bool ok = true;
    finding->judged = finding->impossible = true;
    for (int i = 0; ok && finding->judged && i < count; i++) {
        struct certain_tokens *set = &audit->sets[i];
        *xtc = count == 2 ? i : chance;
        ok = certain_tokens_find(set, inspector, &audit->perturbed, error);
        finding->judged = ok && set->level != SURE_OF_NOTHING;
        finding->on_edge |= set->on_edge;
        finding->impossible &=
            finding->judged && certain_tokens_rules_out(set, inspector, &audit->perturbed);
    }
    *xtc = chance;
    return ok ? count : 0;
}

/* With XTC in doubt, the tokens that are sure in both cases have the same weights in both. */
static bool judge_partial(struct audit *audit, struct finding *finding, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    struct certain_tokens *set = audit->sets;
    struct outside *outside = &finding->outside;
    int count = find_certain_tokens(audit, finding, error);
    if (count == 0 || !finding->judged)
        return count > 0;
    if (set->level == SURE_OF_ALL && set[count - 1].level == SURE_OF_ALL)
        return score(audit, &finding->scores, error);
    bool can_refute = set->tokens.count < inspector->row->list->count || set->on_edge;
    if (count == 2)
        certain_tokens_intersect(&set[0], &set[1]);
    certain_tokens_outside(set, &outside->least, &outside->most);
    if (count == 2) {
        double chance = inspector->settings->value[PARAM_XTC_PROBABILITY], least, most;
        certain_tokens_outside(&set[1], &least, &most);
        outside->least += chance * (least - outside->least);
        outside->most += chance * (most - outside->most);
    }
    if (set->sure > 0) {
        struct ranking *ranking = inspector->workspace->ranking;
        certain_tokens_load(set, ranking);
        finding->scores =
            e_process_scores(&audit->process, ranking, NO_TOKEN, inspector->row->recorded);
    }
    outside->seen = finding->scores.p == 0;
    finding->has_outside = outside->least > 0 || outside->most < USEFUL_CHANCE;
    finding->judged = finding->has_outside || set->sure > 1 || can_refute || finding->impossible;
    return true;
}

static double log_add(double a, double b) {
    return isinf(a) ? fmax(a, b) : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

/* The test is valid only if a list does not depend on the token drawn. But vLLM gives that token
 * one of the list's places, so the list is one shorter where the token is outside it. From the
 * first such row on, the longer lists lose their last entry too. */
static bool judge_at_one_length(struct audit *audit, struct finding *finding, struct error *error) {
    const struct row *given = audit->inspector->row;
    struct row row = *given;
    struct top_list list = *given->list;
    if (is_recorded_unlisted(given) && (!audit->shortest || list.count < audit->shortest))
        audit->shortest = list.count;
    if (audit->shortest && list.count == audit->shortest + 1) {
        float last = list.logits[--list.count];
        list.rest_low = log_add(list.rest_low, last);
        list.rest_high = log_add(list.rest_high, last);
        list.recorded_logit = list.ids[list.count] == row.recorded ? last : list.recorded_logit;
    }
    row.list = &list;
    audit->inspector->row = &row;
    bool ok = judge_partial(audit, finding, error);
    audit->inspector->row = given;
    return ok;
}

/* What an unlisted token would need is not known, but its best case shows which stage drops it. */
static bool find_removal(struct audit *audit, struct removal *removal, struct error *error) {
    struct inspector inspector = *audit->inspector;
    const struct top_list *list = inspector.row->list;
    int32_t token = inspector.row->recorded;
    if (is_recorded_absent(inspector.row)) {
        *removal = (struct removal){.fate = TOKEN_ABSENT, .limit.param = PARAM_COUNT};
        return true;
    }
    bool unlisted = is_recorded_unlisted(inspector.row);
    if (unlisted)
        inspector.row = row_perturbed(&audit->perturbed, inspector.row, token, -1);
    if (!inspector_removal(&inspector, token, removal, error))
        return false;
    if (!list || removal->fate != TOKEN_REMOVED)
        return true;
    struct ranking *input = inspector_kept(&inspector, removal->step, error);
    if (!input)
        return false;
    if (unlisted || !is_place_known(&inspector, input, token))
        removal->limit.value = NAN;
    return true;
}

static bool add_impossible(struct audit *audit, struct removal *removal, struct error *error) {
    struct inspector *inspector = audit->inspector;
    double *xtc = &inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    *xtc = floor(chance); /* XTC is the cause only if it applies to every row */
    bool ok = find_removal(audit, removal, error);
    *xtc = chance;
    if (ok) {
        ++*(removal->fate == TOKEN_REMOVED ? &audit->removed_by[removal->stage] : &audit->absent);
        audit->impossible++;
    }
    return ok;
}

static void extend_run(struct token_run *run, const struct row *row, bool impossible) {
    if (run->length == 0 || run->token != row->recorded)
        *run = (struct token_run){.token = row->recorded, .first_row = row->number};
    run->length++;
    run->impossible |= impossible;
}

static void add_unjudged(struct audit *audit) {
    const struct inspector *inspector = audit->inspector;
    if (inspector->row->list->count == 0) {
        audit->unjudged[UNJUDGED_NO_LIST]++;
    } else if (inspector->sampler->history_unknown || inspector->sampler->now.state_unknown) {
        audit->unjudged[UNJUDGED_LOST_STATE]++;
    } else {
        uint32_t needed = list_length_needed(inspector);
        needed = needed ? needed : UINT32_MAX;
        audit->length_needed = needed > audit->length_needed ? needed : audit->length_needed;
        audit->unjudged[UNJUDGED_SHORT_LIST]++;
    }
}

static bool is_near_cut(const struct inspector *inspector) {
    struct error ignored;
    return inspector->settings->engine && inspector->settings->engine->on_gpu &&
           inspector_kept(inspector, inspector->sampler->step_count, &ignored) &&
           inspector->workspace->certainty.gpu_may_keep_recorded;
}

static bool add_token(struct audit *audit, struct finding *finding, struct removal *removal,
                      struct error *error) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    const struct top_list *list = row->list;
    bool bad_list = list && list_faults_add(&audit->list_faults, inspector->sampler, row);
    audit->unlisted += is_recorded_unlisted(row);
    if (bad_list || (inspector->sampler->chain->needs_raw_logits &&
                     (list ? list->shifted : audit->input.log_probs))) {
        audit->unjudged[bad_list ? UNJUDGED_BAD_LIST : UNJUDGED_LOG_PROBS]++;
        inference_skip(&audit->inference);
        return true;
    }
    if (!(list ? judge_at_one_length(audit, finding, error)
               : score(audit, &finding->scores, error)))
        return false;
    if (!list) {
        finding->judged = true;
        finding->impossible = finding->scores.p == 0;
    }
    if (finding->impossible && is_near_cut(inspector)) {
        finding->judged = false;
        audit->unjudged[UNJUDGED_NEAR_CUT]++;
        inference_skip(&audit->inference);
        return true;
    }
    if ((finding->impossible && !add_impossible(audit, removal, error)) ||
        (audit->infers && !inference_add(&audit->inference, inspector, error)))
        return false;
    if (!finding->judged) {
        add_unjudged(audit);
        return true;
    }
    if (!finding->impossible)
        e_process_add(&audit->process, finding->scores.p > 0 ? &finding->scores : NULL,
                      finding->has_outside ? &finding->outside : NULL, row->recorded);
    extend_run(&audit->last_run, row, finding->impossible);
    audit->tokens++;
    return true;
}

/* In our Gumbel-max draw, the margin is the gap between the two tokens' scores, noise included.
 * An engine has its own generator, so there it is the gap between their log-probabilities. */
static double margin_of(const struct settings *settings, const struct mismatch *mismatch) {
    double lead = log(mismatch->drawn_p) - log(mismatch->recorded_p);
    if (settings->engine)
        return fabs(lead);
    struct draw draw = draw_for(settings->seed, mismatch->row);
    return lead + log(draw_arrival(draw, mismatch->recorded) / draw_arrival(draw, mismatch->drawn));
}

/* `p` is the recorded token's. The drawn token's costs time, so a sampler that is not sequential
 * is asked for it afterwards, in the one row that needs it. */
static bool compare_with_seed(struct audit *audit, double p, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    bool first = audit->mismatches == 0, sequential = inspector->sampler->chain->sequential;
    if (first && audit->process.runs[TEST_XTC]) {
        struct ranking *kept = inspector_kept(inspector, inspector->sampler->step_count, error);
        p = kept ? exp(ranking_log_p(kept, row->recorded)) : 0;
    }
    struct choice choice;
    if (!inspector_next(inspector, first && sequential, &choice, error))
        return false;
    bool excused = choice.near_tie && choice.token != row->recorded;
    audit->near_ties += excused;
    audit->uncompared += excused || !choice.certain;
    if (excused || !choice.certain || choice.token == row->recorded || audit->mismatches++)
        return true;
    if (!sequential && !inspector_next(inspector, true, &choice, error))
        return false;
    struct mismatch *mismatch = &audit->first_mismatch;
    *mismatch = (struct mismatch){row->number, row->recorded, choice.token, p, choice.p, 0};
    mismatch->margin = margin_of(inspector->settings, mismatch);
    return true;
}

/* The token that the seed surely gives on this row, or NO_TOKEN. The sampler does not move on. */
static int32_t certain_draw(const struct inspector *inspector, const struct row *row) {
    struct choice choice;
    struct error ignored;
    bool drawn =
        sampler_draw(inspector->sampler, inspector->workspace, row, false, &choice, &ignored);
    return drawn && choice.certain ? choice.token : NO_TOKEN;
}

static void describe_partial_mismatch(struct audit *audit, int32_t drawn, bool impossible) {
    const struct inspector *inspector = audit->inspector;
    struct mismatch *mismatch = &audit->first_mismatch;
    struct error ignored;
    struct ranking *kept = inspector_kept(inspector, inspector->sampler->step_count, &ignored);
    *mismatch =
        (struct mismatch){inspector->row->number, inspector->row->recorded, drawn, NAN, NAN, NAN};
    if (!kept)
        return;
    mismatch->recorded_p = ranking_p(kept, mismatch->recorded);
    mismatch->drawn_p = ranking_p(kept, drawn);
    mismatch->margin = margin_of(inspector->settings, mismatch);
    if (inspector_knows_kept(inspector))
        return;
    mismatch->margin = mismatch->recorded_p > 0 || impossible ? mismatch->margin : NAN;
    mismatch->recorded_p = impossible ? 0 : NAN;
    mismatch->drawn_p = NAN;
}

/* A mismatch counts only if neither rounding nor a tie can explain it. An engine's walk depends on
 * every kept token, so there any edge in doubt can. */
static void compare_partial_with_seed(struct audit *audit, const struct finding *finding) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    int32_t token = row->recorded;
    int32_t drawn = audit->input.invented_ids ? NO_TOKEN : certain_draw(inspector, row);
    if (drawn == token)
        return;
    bool certain = drawn != NO_TOKEN;
    for (int direction = -1; certain && !finding->impossible && direction <= 1; direction += 2)
        certain = !(finding->on_edge && inspector->settings->engine && row->list->shifted) &&
                  certain_draw(inspector,
                               row_perturbed(&audit->perturbed, row, token, direction)) == drawn;
    if (!certain)
        audit->uncompared++;
    else if (audit->mismatches++ == 0)
        describe_partial_mismatch(audit, drawn, finding->impossible);
}

static bool move_on(const struct inspector *inspector, struct error *error) {
    struct choice unused;
    return sampler_next(inspector->sampler, inspector->workspace, inspector->row, false, &unused,
                        error);
}

bool audit_row(struct audit *audit, struct removal *removal, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    struct finding finding = {0};
    removal->fate = TOKEN_KEPT;
    if (inspector->row->recorded == NO_TOKEN) {
        audit->unrecorded++;
        return move_on(inspector, error);
    }
    if (!add_token(audit, &finding, removal, error)) {
        inspector_skip_bad_row(inspector);
        return false;
    }
    if (audit->seeded && finding.judged) {
        if (!inspector->row->list)
            return compare_with_seed(audit, finding.scores.p, error);
        compare_partial_with_seed(audit, &finding);
    }
    return !(audit->seeded || settings_use_history(inspector->settings)) ||
           move_on(inspector, error);
}

void audit_finish(struct audit *audit) {
    bool failed =
        audit->impossible || audit->mismatches || is_significant(audit->process.max_log_e);
    audit->verdict = failed ? VERDICT_FAILED : VERDICT_OK;
    audit->bad_lists = list_faults_finish(&audit->list_faults, audit->inspector->sampler, failed);
    if (audit->bad_lists) {
        audit->unjudged[UNJUDGED_BAD_LIST] += audit->tokens;
        audit->tokens = audit->impossible = audit->mismatches = audit->uncompared = 0;
        struct e_process empty = {0};
        memcpy(empty.runs, audit->process.runs, sizeof empty.runs);
        audit->process = empty;
        inference_init(&audit->inference, audit->inspector);
    }
    if (audit->tokens == 0)
        audit->verdict = VERDICT_CANNOT_TELL;
}

uint64_t audit_unjudged(const struct audit *audit) {
    uint64_t count = 0;
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++)
        count += audit->unjudged[reason];
    return count;
}

bool audit_ends_in_padding(const struct audit *audit) {
    const struct token_run *run = &audit->last_run;
    return run->length < audit->tokens && run->length >= (run->impossible ? 2 : LONG_RUN);
}
