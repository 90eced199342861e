#include "analysis/check/audit.h"

#include "sampler/draw.h"

#include <math.h>

/* A run of one token this long may be padding, even if the token is possible. */
enum { LONG_RUN = 4 };

void audit_init(struct audit *audit, struct probe *probe, bool infers, bool partial) {
    bool xtc = probe_step_of(probe, STAGE_XTC) < probe->sampler->step_count;
    *audit = (struct audit){.probe = probe,
                            .seeded = settings_given(probe->settings, PARAM_SEED),
                            .infers = infers,
                            .partial = partial,
                            .tests = xtc ? TEST_COUNT : TEST_XTC};
    inference_init(&audit->inference, probe);
}

/* TEST_LAST looks at the last token that top-p keeps, if top-p is on. Using a later cut would
 * weaken the test of top-p. */
static bool score_chain(const struct audit *audit, struct scores *scores, struct error *error) {
    const struct probe *probe = audit->probe;
    size_t top_p = probe_step_of(probe, STAGE_TOP_P), all = probe->sampler->step_count;
    size_t steps = top_p < all ? top_p + 1 : all;
    struct ranking *kept = probe_kept(probe, steps, error);
    if (!kept)
        return false;
    int32_t last = e_process_last_token(kept);
    if (steps < all && !(kept = probe_resume(probe, steps, all, error)))
        return false;
    *scores = e_process_scores(&audit->process, kept, last, probe->row->recorded);
    return true;
}

/* Whether the engine applied XTC to this row is not known, so both cases are scored. */
static bool score(const struct audit *audit, struct scores *scores, struct error *error) {
    if (audit->tests == TEST_XTC)
        return score_chain(audit, scores, error);
    double *xtc = &audit->probe->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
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

static bool add_impossible(struct audit *audit, struct removal *removal, struct error *error) {
    struct probe *probe = audit->probe;
    double *xtc = &probe->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    *xtc = floor(chance); /* XTC is the cause only if it applies to every row */
    bool ok = probe_removal(probe, probe->row->recorded, removal, error);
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

/* Sets `p` to the recorded token's probability. */
static bool add_token(struct audit *audit, double *p, struct removal *removal,
                      struct error *error) {
    const struct row *row = audit->probe->row;
    struct scores scores;
    if (!score(audit, &scores, error) ||
        (scores.p == 0 && !add_impossible(audit, removal, error)) ||
        (audit->infers && !inference_add(&audit->inference, audit->probe, error)))
        return false;
    if (scores.p > 0)
        e_process_add(&audit->process, &scores, row->recorded, audit->tests);
    extend_run(&audit->last_run, row, scores.p == 0);
    audit->tokens++;
    *p = scores.p;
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
    const struct probe *probe = audit->probe;
    const struct row *row = probe->row;
    bool first = audit->mismatches == 0, sequential = probe->sampler->chain->sequential;
    if (first && audit->tests > TEST_XTC) {
        struct ranking *kept = probe_kept(probe, probe->sampler->step_count, error);
        p = kept ? exp(ranking_log_p(kept, row->recorded)) : 0;
    }
    struct choice choice;
    if (!probe_next(probe, first && sequential, &choice, error))
        return false;
    if (choice.token == row->recorded || audit->mismatches++)
        return true;
    if (!sequential && !probe_next(probe, true, &choice, error))
        return false;
    struct mismatch *mismatch = &audit->first_mismatch;
    *mismatch = (struct mismatch){row->number, row->recorded, choice.token, p, choice.p, 0};
    mismatch->margin = margin_of(probe->settings, mismatch);
    return true;
}

bool audit_row(struct audit *audit, struct removal *removal, struct error *error) {
    const struct probe *probe = audit->probe;
    int32_t token = probe->row->recorded;
    struct choice unused;
    double p;
    removal->fate = TOKEN_KEPT;
    /* Given that a token is listed, it follows the softmax over the listed tokens. */
    if (token == NO_TOKEN ||
        (audit->partial && row_logit(probe->row, (uint32_t)token) == -INFINITY)) {
        ++*(token == NO_TOKEN ? &audit->unrecorded : &audit->unlisted);
        return probe_next(probe, false, &unused, error);
    }
    if (!add_token(audit, &p, removal, error)) {
        probe_skip_bad_row(probe);
        return false;
    }
    if (audit->seeded)
        return compare_with_seed(audit, p, error);
    return !settings_use_history(probe->settings) || probe_next(probe, false, &unused, error);
}

bool audit_failed(const struct audit *audit) {
    return audit->impossible || audit->mismatches || is_significant(audit->process.max_log_e);
}

bool audit_ends_in_padding(const struct audit *audit) {
    const struct token_run *run = &audit->last_run;
    return run->length < audit->tokens && run->length >= (run->impossible ? 2 : LONG_RUN);
}
