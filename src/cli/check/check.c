/* sample check: did the engine sample as it claims? */
#include "cli/check/audit.h"
#include "sampler/draw.h"

#include <math.h>

bool audit_failed(const struct audit *audit) {
    return audit->impossible || audit->mismatches || audit->process.max_log_e > -log(LEVEL);
}

/* The last token whose absence is tested is top-p's, if that is on. Later cuts would dilute it. */
static bool score_side(const struct audit *audit, const struct probe *probe, struct scores *scores,
                       struct error *error) {
    struct sampler *sampler = probe->sampler;
    size_t top_p = step_of(sampler, STAGE_TOP_P);
    size_t steps = top_p < sampler->step_count ? top_p + 1 : top_p;
    struct ranking *kept = probe_kept(probe, steps, error);
    if (!kept)
        return false;
    int32_t last = e_process_last_token(kept);
    if (steps < sampler->step_count) {
        kept = probe->own ? chain_resume(sampler, probe->row, steps, sampler->step_count) : NULL;
        if (!kept && !(kept = probe_kept(probe, sampler->step_count, error)))
            return false;
    }
    *scores = e_process_scores(&audit->process, kept, last, probe->row->recorded);
    return true;
}

/* The engine's XTC coin is not known, so both of its sides are scored. */
static bool score(const struct audit *audit, const struct probe *probe, struct scores *scores,
                  struct error *error) {
    if (audit->tests == TEST_XTC)
        return score_side(audit, probe, scores, error);
    double *xtc = &probe->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    struct scores sides[2];
    bool ok = true;
    for (int applied = 0; ok && applied < 2; applied++) {
        *xtc = applied;
        ok = score_side(audit, probe, &sides[applied], error);
    }
    *xtc = chance;
    if (ok)
        *scores = scores_mixed(&sides[0], &sides[1], chance);
    return ok;
}

static bool note_impossible(struct audit *audit, const struct probe *probe, struct error *error) {
    double *xtc = &probe->settings->value[PARAM_XTC_PROBABILITY], chance = *xtc;
    struct removal removal;
    *xtc = floor(chance); /* XTC is to blame only if it always strikes */
    bool traced = trace_removal(probe, probe->row->recorded, &removal, error);
    *xtc = chance;
    if (!traced)
        return false;
    audit->removed_by[removal.fate == TOKEN_REMOVED ? removal.stage : STAGE_COUNT]++;
    if (audit->impossible++ >= audit->most_listed)
        return true;
    if (audit->inquiry.json)
        audit_list_json(audit, probe->row, &removal);
    else
        audit_list(audit, probe->row, &removal);
    return true;
}

static bool examine(struct audit *audit, const struct probe *probe, double *p,
                    struct error *error) {
    struct scores scores;
    if (!score(audit, probe, &scores, error) ||
        (scores.p == 0 && !note_impossible(audit, probe, error)) ||
        (audit->infers && !inference_add(&audit->inference, probe, error)))
        return false;
    if (scores.p > 0)
        e_process_add(&audit->process, &scores, probe->row->recorded, audit->tests);
    audit->tokens++;
    *p = scores.p;
    return true;
}

/* In our draw the margin is that of the race. Engines' generators are their own, so there it is
 * how far apart the tokens' logits are: 0 points to the order of ties. */
static double margin_of(const struct recipe *recipe, const struct mismatch *mismatch) {
    double lead = log(mismatch->drawn_p) - log(mismatch->recorded_p);
    if (recipe->settings.engine)
        return fabs(lead);
    struct draw draw = draw_for(recipe->settings.seed, mismatch->row);
    return lead + log(draw_arrival(draw, mismatch->recorded) / draw_arrival(draw, mismatch->drawn));
}

/* `p` is the recorded token's. A sampler that is not sequential can be asked twice, which saves
 * its detail for the one row that needs it. */
static bool compare(struct audit *audit, const struct probe *probe, double p, struct error *error) {
    struct sampler *sampler = probe->sampler;
    const struct row *row = probe->row;
    bool first = audit->mismatches == 0;
    if (first && audit->tests > TEST_XTC) {
        struct ranking *kept = probe_kept(probe, sampler->step_count, error);
        p = kept ? exp(ranking_log_p(kept, row->recorded)) : 0;
    }
    struct choice choice;
    if (!sampler->ops->next(sampler, row, first && sampler->sequential, &choice, error))
        return false;
    if (choice.token == row->recorded || audit->mismatches++)
        return true;
    if (!sampler->sequential && !sampler->ops->next(sampler, row, true, &choice, error))
        return false;
    audit->mismatch = (struct mismatch){row->number, row->recorded, choice.token, p, choice.p, 0};
    audit->mismatch.margin = margin_of(&audit->inquiry.session.recipe, &audit->mismatch);
    return true;
}

static bool check_row(void *context, const struct slot *slot, struct error *error) {
    struct audit *audit = context;
    struct recipe *recipe = &audit->inquiry.session.recipe;
    struct sampler *sampler = audit->inquiry.sampler;
    struct probe probe = probe_of(sampler, recipe, &slot->row);
    struct choice unused;
    double p;
    /* Given that a token is listed, it follows the softmax over those that are. */
    bool unrecorded = slot->row.recorded == NO_TOKEN;
    if (unrecorded || (audit->inquiry.session.header->partial &&
                       row_logit(&slot->row, (uint32_t)slot->row.recorded) == -INFINITY)) {
        ++*(unrecorded ? &audit->unrecorded : &audit->unlisted);
        return sampler->ops->next(sampler, &slot->row, false, &unused, error);
    }
    if (!examine(audit, &probe, &p, error)) {
        pass_bad_row(sampler, &slot->row);
        return false;
    }
    if (audit->seeded)
        return compare(audit, &probe, p, error);
    return !settings_use_history(&recipe->settings) ||
           sampler->ops->next(sampler, &slot->row, false, &unused, error);
}

static bool prepare(struct audit *audit, const struct arguments *arguments, struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct session *session = &audit->inquiry.session;
    int64_t most_listed = -1;
    if (!flags_integer(flags, "list", -1, INT64_MAX, &most_listed, error) ||
        !inquiry_open(&audit->inquiry, flags, arguments->files.at, arguments->files.count, false,
                      error) ||
        !inquiry_start(&audit->inquiry, error))
        return false;
    struct sampler *sampler = audit->inquiry.sampler;
    audit->most_listed = (uint64_t)most_listed;
    audit->seeded = settings_given(&session->recipe.settings, PARAM_SEED);
    audit->infers = flags_get(flags, "infer");
    audit->tests = step_of(sampler, STAGE_XTC) < sampler->step_count ? TEST_COUNT : TEST_XTC;
    if (audit->seeded && session->recipe.settings.engine && session->recipe.settings.engine->note)
        session_warn(session, "%s", session->recipe.settings.engine->note);
    inference_init(&audit->inference, sampler, &session->recipe.settings);
    audit_begin_report(audit);
    return true;
}

static enum status check(struct audit *audit, const struct arguments *arguments,
                         struct error *error) {
    if (!prepare(audit, arguments, error))
        return STATUS_ERROR;
    bool ok = inquiry_rows(&audit->inquiry, check_row, audit, error);
    aligned_end(&audit->listing);
    if (ok && audit->tokens + audit->unlisted == 0)
        ok = fail(error, "no row has a recorded token to check; give the engine's ids with "
                         "--recorded FILE");
    if (!ok)
        return STATUS_ERROR;
    if (audit->inquiry.json)
        audit_print_json(audit);
    else
        audit_print(audit);
    return audit_failed(audit) ? STATUS_DIFFERENT : STATUS_OK;
}

static enum status run_check(const struct arguments *arguments, struct error *error) {
    struct audit audit = {0};
    return inquiry_close(&audit.inquiry, check(&audit, arguments, error), error);
}

static const struct option_info options[] = {
    {"infer", 0, NULL, "estimate the temperature, top-k, top-p and min-p"},
    {"list", 0, "N", "impossible tokens to list (-1: all)"},
    {"format", 0, INQUIRY_FORMATS, "a report for people or for programs (text)"},
    {0},
};

const struct command command_check = {
    .name = "check",
    .usage = "[OPTION]... [FILE]...",
    .summary = "test whether recorded tokens came from the chain that is claimed",
    .sets = INQUIRY_OPTIONS,
    .options = options,
    .run = run_check,
};
