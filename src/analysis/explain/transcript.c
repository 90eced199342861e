#include "analysis/explain/transcript.h"

#include "analysis/raw_p.h"
#include "base/array.h"

#include <stdlib.h>

/* A token is no likelier than its share among the listed ones, and an unlisted one is no likelier
 * than the last of those. */
static void measure_listed(const struct row *row, struct transcript_token *entry) {
    const struct top_list *list = row->list;
    if (list->count == 0 || list->after_chain || list->overfull)
        return;
    uint32_t place = 0;
    while (place < list->count && list->ids[place] != entry->token)
        place++;
    entry->rank = place < list->count ? place + 1 : 0;
    entry->p = exp(raw_log_p(row, NULL, entry->token));
    double logit = list->logits[entry->rank ? place : place - 1];
    double share = isnan(listed_share(row)) ? 1 : listed_share(row);
    entry->most_p =
        isnan(entry->p) ? share * exp(logit - list->logits[0]) / list_weight(list) : entry->p;
}

static void measure(const struct inspector *inspector, struct transcript_token *entry) {
    struct error reported_by_audit;
    struct ranking *raw =
        inspector->row->list ? NULL : inspector_kept(inspector, 0, &reported_by_audit);
    if (inspector->row->list)
        measure_listed(inspector->row, entry);
    if (!raw)
        return;
    entry->p = entry->most_p = ranking_p(raw, entry->token);
    if (ranking_logit(raw, entry->token) > -INFINITY)
        entry->rank = ranking_count_to(raw, ranking_rank(raw, entry->token));
}

/* The audit finds the tokens that are surely removed. On a partial row, the others need not be
 * kept. */
static bool may_be_removed(const struct inspector *inspector) {
    struct error reported_by_audit;
    const struct row *row = inspector->row;
    if (!row->list || row->recorded == NO_TOKEN)
        return false;
    struct ranking *kept =
        inspector_kept(inspector, inspector->sampler->step_count, &reported_by_audit);
    return !kept ||
           kept_membership(row, kept, &inspector->workspace->certainty, row->recorded) != IS_KEPT;
}

bool transcript_add(struct transcript *transcript, struct error *error) {
    struct audit *audit = &transcript->audit;
    const struct row *row = audit->inspector->row;
    if (!array_grow(transcript, 1, error))
        return false;
    struct transcript_token *entry = &transcript->at[transcript->count++];
    *entry = (struct transcript_token){.row = row->number,
                                       .token = row->recorded,
                                       .p = NAN,
                                       .most_p = 1,
                                       .cause = row->number >= transcript->unreplayable_from
                                                    ? CAUSE_UNREPLAYABLE
                                                    : transcript->cause};
    if (entry->token != NO_TOKEN)
        measure(audit->inspector, entry);
    uint64_t judged = audit->tokens;
    bool in_doubt = may_be_removed(audit->inspector);
    bool ok = audit_row(audit, &entry->removal, error);
    entry->judged =
        ok && audit->tokens > judged && (!in_doubt || entry->removal.fate != TOKEN_KEPT);
    const struct chain *chain = audit->inspector->sampler->chain;
    if (!transcript->cause && (entry->token == NO_TOKEN || !ok) &&
        (chain->reads_history || chain->learner))
        transcript->cause = CAUSE_LOST_HISTORY;
    return ok;
}

void transcript_finish(struct transcript *transcript, bool other_version) {
    audit_finish(&transcript->audit);
    for (size_t i = 0; i < transcript->count; i++) {
        struct transcript_token *entry = &transcript->at[i];
        if (entry->token == NO_TOKEN)
            continue;
        /* Such lists are not the model's own, so they give no probability either. */
        if (transcript->audit.bad_lists)
            *entry = (struct transcript_token){entry->row, entry->token, .p = NAN, .most_p = 1};
        if (other_version && entry->removal.fate != TOKEN_KEPT)
            entry->judged = false;
        if (entry->judged && entry->removal.fate != TOKEN_KEPT)
            entry->mark = entry->cause ? MARK_UNSURE : MARK_IMPOSSIBLE;
        else if (entry->most_p < transcript->unlikely)
            entry->mark = MARK_UNLIKELY;
        entry->judged &= !entry->cause;
        transcript->recorded++;
        transcript->unjudged += !entry->judged;
        transcript->marks[entry->mark]++;
    }
}

void transcript_free(struct transcript *transcript) {
    audit_free(&transcript->audit);
    free(transcript->at);
}
