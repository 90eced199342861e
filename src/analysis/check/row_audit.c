#include "analysis/check/row_audit.h"

#include <math.h>

/* Weights that saving has moved by more nats than this are no base for a test of the draw. */
#define MOST_DRAW_ERROR 0.01

/* A whole vocabulary of tokens so far below the top is drawn less than once in 1e10 rows. */
#define NEVER_DRAWN_NATS 40

/* Probabilities that add up to less have lost more than rounding could take. */
#define SHORT_TOTAL 0.98

bool chain_can_be_bounded(const struct chain *chain, struct audit_input input, const char *what,
                          struct error *error) {
    if (input.partial)
        return fail(error,
                    "cannot tell: %s needs full rows, and these list only their leading tokens",
                    what);
    if (chain->learner)
        return fail(error,
                    "cannot tell: %s does not work with %s, whose state depends on the other "
                    "sampler's rounding in every earlier row",
                    what, chain->learner->name);
    return !(chain->needs_raw_logits && input.log_probs) ||
           fail(error, "cannot tell: the repeat penalty needs raw logits, not log-probabilities");
}

bool row_audit_init(struct row_audit *audit, struct inspector *inspector,
                    struct row_audit_input input, struct error *error) {
    *audit = (struct row_audit){.inspector = inspector, .input = input, .least_total = 1};
    for (enum test test = 0; test < TEST_XTC; test++)
        audit->process.runs[test] = true;
    return processed_init(&audit->processed, inspector->context->vocab_size, error);
}

void row_audit_free(struct row_audit *audit) {
    processed_free(&audit->processed);
}

static struct row_mismatch compare(struct row_audit *audit, enum dtype arithmetic) {
    const struct inspector *inspector = audit->inspector;
    struct variant claim = {.sampler = inspector->sampler,
                            .top_only = settings_are_greedy(inspector->settings),
                            .arithmetic = arithmetic};
    return processed_compare(&audit->processed, &claim, inspector->workspace, inspector->row);
}

/* A row with no negative value may be logits all the same. */
static bool read_and_compare(struct row_audit *audit, const struct row *row,
                             struct row_mismatch *difference, struct error *error) {
    if (!processed_read(&audit->processed, row, audit->input.processed_printed, false, error))
        return false;
    *difference = compare(audit, DTYPE_F32);
    if (difference->kind == DIFFERENCE_NONE || !audit->processed.probabilities)
        return true;
    if (!processed_read(&audit->processed, row, audit->input.processed_printed, true, error))
        return false;
    struct row_mismatch as_logits = compare(audit, DTYPE_F32);
    if (as_logits.kind != DIFFERENCE_NONE)
        return processed_read(&audit->processed, row, audit->input.processed_printed, false, error);
    *difference = as_logits;
    return true;
}

/* Raw logits in half precision or in text are the model's own, or were rounded when they were
 * saved. Weights that agree to float32 prove the first. */
static bool may_be_rounded_logits(struct row_audit *audit) {
    enum dtype precision = row_precision(audit->inspector->row);
    if (precision == DTYPE_F32 && audit->input.raw_printed)
        precision = DTYPE_F16;
    return precision != DTYPE_F32 && !audit->raw_is_exact &&
           compare(audit, precision).kind <= DIFFERENCE_UNKNOWN;
}

static bool describe(struct row_audit *audit, struct row_finding *finding, struct error *error) {
    const struct inspector *inspector = audit->inspector;
    int32_t token = finding->difference.token;
    double *xtc = &inspector->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    *xtc = floor(chance);
    struct ranking *kept = inspector_removal(inspector, token, &finding->removal, error)
                               ? inspector_kept(inspector, inspector->sampler->step_count, error)
                               : NULL;
    *xtc = chance;
    if (!kept)
        return false;
    finding->chain_kept = ranking_count(kept);
    finding->chain_p = ranking_p(kept, token);
    processed_load(&audit->processed, kept);
    finding->kept = audit->processed.count;
    finding->p = ranking_p(kept, token);
    return true;
}

/* Returns false if the recorded token cannot be drawn from the processed row. */
static bool test_draw(struct row_audit *audit) {
    const struct inspector *inspector = audit->inspector;
    struct processed *processed = &audit->processed;
    struct ranking *ranking = inspector->workspace->ranking;
    int32_t token = inspector->row->recorded;
    audit->tokens++;
    if (!processed->is_kept[token]) {
        struct error unused;
        if (processed->floor < -NEVER_DRAWN_NATS)
            return false;
        ranking = inspector_kept(inspector, inspector->sampler->step_count, &unused);
        return ranking && ranking_logit(ranking, token) > -INFINITY;
    }
    processed_load(processed, ranking);
    if (settings_are_greedy(inspector->settings))
        return ranking_logit(ranking, token) == ranking_top(ranking).logit;
    if (processed->worst_error <= MOST_DRAW_ERROR) {
        struct scores scores =
            e_process_scores(&audit->process, ranking, e_process_last_token(ranking), token);
        e_process_add(&audit->process, &scores, NULL, token);
    }
    return true;
}

bool row_audit_add(struct row_audit *audit, const struct row *processed,
                   struct row_finding *finding, struct error *error) {
    struct row_mismatch *difference = &finding->difference;
    *finding = (struct row_finding){0};
    if (audit->lost_history) {
        audit->doubts[ROW_LOST_HISTORY]++;
        return true;
    }
    if (!read_and_compare(audit, processed, difference, error))
        return false;
    if (audit->input.tests_draw && audit->inspector->row->recorded != NO_TOKEN)
        audit->wrong_draws += finding->wrong_draw = !test_draw(audit);
    if (audit->processed.total < SHORT_TOTAL && audit->processed.floor < -10) {
        audit->short_rows++;
        audit->least_total = fmin(audit->least_total, audit->processed.total);
    }
    audit->raw_is_exact |= difference->exact_weights;
    bool unknown = difference->kind == DIFFERENCE_UNKNOWN;
    if (unknown || (difference->kind && may_be_rounded_logits(audit))) {
        audit->doubts[unknown ? ROW_TOO_CLOSE : ROW_ROUNDED_LOGITS]++;
        difference->kind = DIFFERENCE_NONE;
        return true;
    }
    audit->rows++;
    audit->differing += difference->kind != DIFFERENCE_NONE;
    return difference->kind == DIFFERENCE_NONE || describe(audit, finding, error);
}

bool row_audit_accept(struct row_audit *audit, int32_t token, struct error *error) {
    struct sample_sampler *sampler = audit->inspector->sampler;
    audit->lost_history |= token == NO_TOKEN && sampler->chain->reads_history;
    return token == NO_TOKEN || sampler_accept(sampler, token, true, error);
}

enum verdict row_audit_verdict(const struct row_audit *audit) {
    if (audit->differing || audit->wrong_draws || is_significant(audit->process.max_log_e))
        return VERDICT_FAILED;
    return audit->rows && !audit->doubts[ROW_ROUNDED_LOGITS] ? VERDICT_OK : VERDICT_CANNOT_TELL;
}
