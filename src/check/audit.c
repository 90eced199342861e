/* Tests whether recorded tokens came from a chain, row by row, and reports on them. */
#include "check/private.h"
#include "lib/rules.h"

/* A run of one token this long may be padding, even if the token is possible. */
enum { LONG_RUN = 4 };

struct audit {
    const struct inspector *inspector;
    bool partial;  /* any sequence is */
    bool any_seed; /* was tested */
    uint64_t seed; /* the first that was */
    bool several_seeds;

    /* Of the sequence at hand. */
    bool log_probs, invented_ids;
    double noise;
    bool seeded; /* the seed is tested; an engine's is not under --noise */
    bool exact;  /* an engine's seed claims its very arithmetic, so full rows get no allowance */
    struct rounding *rounding;

    struct lists *lists;
    struct inference *inference;
    struct evidence evidence;
    bool bad_lists; /* set by audit_finish */
    uint64_t unrecorded, unlisted;
    uint64_t absent, removed_by[STAGE_COUNT]; /* the impossible tokens, by cause */

    /* The first row in which the seed gives another token than the recorded one. */
    struct seed_mismatch {
        uint64_t row, seed;
        bool of_engine;
        int32_t recorded, drawn;
        double recorded_p, drawn_p; /* NaN, as the margin may be, if a partial row hides them */
        double margin;              /* in nats; infinite if the recorded token is not kept */
    } mismatch;

    /* The latest rows that all have the same recorded token. */
    struct token_run {
        int32_t token;
        uint64_t first_row, length;
        bool impossible; /* in at least one of them */
    } run;
};

struct audit *audit_new(const struct cursor *cursor, struct inspector *inspector, bool infers) {
    struct audit *audit = xcalloc(1, sizeof *audit);
    *audit = (struct audit){.inspector = inspector,
                            .rounding = rounding_new(),
                            .lists = lists_new(),
                            .inference = inference_new(infers)};
    audit_start(audit, cursor);
    return audit;
}

void audit_free(struct audit *audit) {
    if (!audit)
        return;
    lists_free(audit->lists);
    rounding_free(audit->rounding);
    free(audit->inference);
    free(audit);
}

void audit_start(struct audit *audit, const struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    const struct inspector *inspector = audit->inspector;
    const struct settings *settings = inspector->settings;
    audit->partial |= header->partial;
    audit->log_probs = header->log_probs;
    audit->invented_ids = header->invented_ids;
    audit->noise = noise_given(inspector->sampler->chain);
    audit->seeded = settings_given(settings, PARAM_SEED) && !(settings->engine && audit->noise > 0);
    audit->exact = audit->seeded && settings->engine;
    audit->seed = audit->any_seed ? audit->seed : settings->seed;
    audit->several_seeds |= audit->seeded && audit->seed != settings->seed;
    audit->any_seed |= audit->seeded;
    rounding_start(audit->rounding, header);
    audit->evidence.process.tests_xtc |=
        inspector_step_of(inspector, STAGE_XTC) < inspector->sampler->step_count;
    audit->evidence.process.recent_count = 0;
    lists_start(audit->lists);
}

struct evidence *audit_evidence(struct audit *audit) {
    return &audit->evidence;
}

struct inference *audit_inference(const struct audit *audit) {
    return audit->inference;
}

/* Is the token possible, and how likely? */

/* XTC is the cause only if it applies to every row. What an unlisted token would need is not
 * known, but its best case shows which stage drops it. */
static bool find_removal(const struct audit *audit, struct removal *removal) {
    const struct row *row = audit->inspector->row;
    if (is_recorded_absent(row)) {
        *removal = (struct removal){.fate = TOKEN_ABSENT, .limit.param = PARAM_COUNT};
        return true;
    }
    struct sample_sampler cases[2];
    sampler_xtc_cases(audit->inspector->sampler, cases);
    struct inspector inspector = inspector_view(audit->inspector, &cases[0]);
    if (is_recorded_unlisted(row))
        inspector.row = lists_perturb(audit->lists, row, row->recorded, -1);
    if (!inspector_removal(&inspector, row->recorded, removal))
        return false;
    if (!row->list || removal->fate != TOKEN_REMOVED)
        return true;
    struct ranking *input = inspector_kept(&inspector, removal->step);
    if (input && (is_recorded_unlisted(row) || !is_place_known(&inspector, input, row->recorded)))
        removal->limit.value = NAN;
    return input;
}

/* A length of list at which the chain's truncations would be known on this row, or UINT32_MAX. */
static uint32_t list_length_needed(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    uint32_t enough = 0;
    for (size_t steps = 1; steps <= inspector->sampler->step_count; steps++) {
        if (!inspector_kept(inspector, steps) || certainty->level != KEPT_SET_BOUNDED)
            break;
        enough = certainty->enough;
    }
    return enough ? enough : UINT32_MAX;
}

static enum judgement blame_list(struct evidence *evidence, const struct inspector *inspector) {
    if (inspector->row->list->count == 0) {
        evidence->unjudged[UNJUDGED_NO_LIST]++;
    } else if (inspector->sampler->history_unknown || inspector->sampler->now.state_unknown) {
        evidence->unjudged[UNJUDGED_LOST_STATE]++;
    } else {
        uint32_t needed = list_length_needed(inspector);
        if (needed > evidence->length_needed)
            evidence->length_needed = needed;
        evidence->unjudged[UNJUDGED_SHORT_LIST]++;
    }
    return ROW_UNJUDGED;
}

static enum judgement skip_row(struct audit *audit, enum unjudged reason) {
    audit->evidence.unjudged[reason]++;
    inference_skip(audit->inference);
    return ROW_UNJUDGED;
}

static bool gpu_may_keep(const struct inspector *inspector) {
    return inspector->settings->engine && inspector->settings->engine->on_gpu &&
           inspector_final(inspector) && inspector->workspace->certainty.gpu_may_keep_recorded;
}

static bool find(struct audit *audit, double noise, struct finding *finding) {
    const struct inspector *inspector = audit->inspector;
    const struct e_process *process = &audit->evidence.process;
    if (inspector->row->list)
        return lists_judge(audit->lists, inspector, process, noise, finding);
    if (!audit->exact)
        return rounding_judge(audit->rounding, inspector, process, noise, finding);
    bool good = score_row(inspector, process, &finding->scores);
    finding->impossible = finding->scores.p == 0;
    return good;
}

static bool is_possible_with(void *context, double noise) {
    struct audit *audit = context;
    struct finding finding = {0};
    return !audit->inspector->sampler->chain->learner && find(audit, noise, &finding) &&
           !finding.impossible;
}

static enum judgement judge(struct audit *audit, struct finding *finding, struct removal *removal) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    struct evidence *evidence = &audit->evidence;
    rounding_next_row(audit->rounding);
    audit->unlisted += is_recorded_unlisted(row);
    evidence->process.temperature = inspector->settings->value[PARAM_TEMP];
    if (row->list && !lists_add(audit->lists, inspector->settings, row))
        return skip_row(audit, UNJUDGED_BAD_LIST);
    if (inspector->sampler->chain->needs_raw_logits &&
        (row->list ? row->list->shifted : audit->log_probs))
        return skip_row(audit, UNJUDGED_LOG_PROBS);
    if (!find(audit, audit->noise, finding))
        return ROW_BAD;
    if (finding->impossible) {
        if (gpu_may_keep(inspector))
            return skip_row(audit, UNJUDGED_NEAR_CUT);
        if (!find_removal(audit, removal))
            return ROW_BAD;
        ++*(removal->fate == TOKEN_REMOVED ? &audit->removed_by[removal->stage] : &audit->absent);
        evidence->impossible++;
        noise_find(evidence, is_possible_with, audit);
    }
    if (!inference_add(audit->inference, inspector, !evidence->unscored, finding->error))
        return ROW_BAD;
    if (row->list && !finding->judged)
        return blame_list(evidence, inspector);
    evidence->last = finding->scores;
    if (!finding->impossible && !evidence->unscored)
        e_process_add(&evidence->process, finding->scores.p > 0 ? &finding->scores : NULL,
                      finding->has_outside ? &finding->outside : NULL, row->recorded);
    if (audit->run.length == 0 || audit->run.token != row->recorded)
        audit->run = (struct token_run){.token = row->recorded, .first_row = row->number};
    audit->run.length++;
    audit->run.impossible |= finding->impossible;
    evidence->judged++;
    return ROW_JUDGED;
}

/* Does the seed give the token? */

/* In our Gumbel-max draw, the margin is the gap between the two tokens' scores, noise included.
 * An engine has its own generator, so there it is the gap between their log-probabilities. */
static void note_mismatch(struct audit *audit, int32_t drawn, double recorded_p, double drawn_p) {
    const struct settings *settings = audit->inspector->settings;
    const struct row *row = audit->inspector->row;
    struct draw draw = draw_for(settings->seed, row_draw_number(row));
    double lead = log(drawn_p) - log(recorded_p);
    double margin = settings->engine
                        ? fabs(lead)
                        : lead + log(draw_arrival(draw, row->recorded) / draw_arrival(draw, drawn));
    audit->mismatch =
        (struct seed_mismatch){row->number, settings->seed, settings->engine, row->recorded,
                               drawn,       recorded_p,     drawn_p,          margin};
}

struct other_draw {
    struct audit *audit;
    int32_t token;
};

static bool may_draw_with(void *context, double noise) {
    const struct other_draw *draw = context;
    return !draw->audit->exact &&
           rounding_may_draw(draw->audit->rounding, draw->audit->inspector, noise, draw->token);
}

/* Moves the sampler on. */
static bool compare_with_seed(struct audit *audit, bool impossible) {
    const struct inspector *inspector = audit->inspector;
    struct evidence *evidence = &audit->evidence;
    int32_t token = inspector->row->recorded;
    struct choice choice;
    if (!sampler_draw(inspector->sampler, inspector->workspace, inspector->row, false, &choice,
                      &failure))
        return false;
    if (choice.token == token || !choice.certain || choice.near_tie) {
        bool excused = choice.near_tie && choice.token != token;
        evidence->near_ties += excused;
        evidence->uncompared += excused || !choice.certain;
        return sampler_accept(inspector->sampler, token, true, &failure);
    }
    struct other_draw draw = {audit, choice.token};
    if (!impossible && may_draw_with(&draw, audit->noise)) {
        evidence->uncompared++;
        return inspector_next(inspector, false, &choice);
    }
    noise_find(evidence, may_draw_with, &draw);
    if (evidence->mismatches++)
        return inspector_next(inspector, false, &choice);
    struct ranking *kept = inspector_final(inspector);
    double p = kept ? ranking_p(kept, token) : 0;
    if (!inspector_next(inspector, true, &choice))
        return false;
    note_mismatch(audit, choice.token, p, choice.p);
    return true;
}

/* The token that the seed surely gives on this row, or NO_TOKEN. The sampler does not move on. */
static int32_t certain_draw(const struct inspector *inspector, const struct row *row) {
    struct choice choice;
    bool drawn =
        sampler_draw(inspector->sampler, inspector->workspace, row, false, &choice, &failure);
    return drawn && choice.certain ? choice.token : NO_TOKEN;
}

static void note_partial_mismatch(struct audit *audit, int32_t drawn, bool impossible) {
    const struct inspector *inspector = audit->inspector;
    struct seed_mismatch *mismatch = &audit->mismatch;
    struct ranking *kept = inspector_final(inspector);
    note_mismatch(audit, drawn, kept ? ranking_p(kept, inspector->row->recorded) : NAN,
                  kept ? ranking_p(kept, drawn) : NAN);
    if (!kept || inspector_knows_kept(inspector))
        return;
    mismatch->margin = mismatch->recorded_p > 0 || impossible ? mismatch->margin : NAN;
    mismatch->recorded_p = impossible ? 0 : NAN;
    mismatch->drawn_p = NAN;
}

/* A mismatch counts only if neither rounding nor a tie can explain it. An engine's walk depends on
 * every kept token, so there any edge in doubt can. With invented ids no draw can be repeated. */
static void compare_partial_with_seed(struct audit *audit, const struct finding *finding) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    int32_t drawn = audit->invented_ids ? NO_TOKEN : certain_draw(inspector, row);
    if (drawn == row->recorded)
        return;
    bool certain = drawn != NO_TOKEN;
    for (int direction = -1; certain && !finding->impossible && direction <= 1; direction += 2)
        certain = !(finding->on_edge && inspector->settings->engine && row->list->shifted) &&
                  certain_draw(inspector,
                               lists_perturb(audit->lists, row, row->recorded, direction)) == drawn;
    if (!certain) {
        audit->evidence.uncompared++;
        return;
    }
    audit->evidence.noise_needed = INFINITY;
    if (audit->evidence.mismatches++ == 0)
        note_partial_mismatch(audit, drawn, finding->impossible);
}

enum judgement audit_row(struct audit *audit, struct removal *removal) {
    const struct inspector *inspector = audit->inspector;
    const struct row *row = inspector->row;
    struct finding finding = {0};
    struct choice unused;
    removal->fate = TOKEN_KEPT;
    if (row->recorded == NO_TOKEN) {
        audit->unrecorded++;
        return inspector_next(inspector, false, &unused) ? ROW_UNJUDGED : ROW_BAD;
    }
    enum judgement judgement = judge(audit, &finding, removal);
    if (judgement == ROW_BAD) {
        /* Its recorded token still joins the history. */
        struct error known;
        sampler_next(inspector->sampler, inspector->workspace, row, false, &unused, &known);
        return ROW_BAD;
    }
    bool compares = audit->seeded && !audit->evidence.seed_lost;
    audit->evidence.uncompared += !compares && judgement == ROW_JUDGED;
    if (compares && judgement == ROW_JUDGED) {
        if (!row->list)
            return compare_with_seed(audit, finding.impossible) ? ROW_JUDGED : ROW_BAD;
        compare_partial_with_seed(audit, &finding);
    }
    bool must_move = audit->seeded || settings_use_history(inspector->settings);
    return !must_move || inspector_next(inspector, false, &unused) ? judgement : ROW_BAD;
}

bool audit_finish(struct audit *audit) {
    const struct sample_sampler *sampler = audit->inspector->sampler;
    struct evidence *evidence = &audit->evidence;
    if (lists_finish(audit->lists, sampler, verdict_of(evidence) == VERDICT_FAILED))
        return true;
    audit->bad_lists = true;
    evidence->unjudged[UNJUDGED_BAD_LIST] += evidence->judged;
    evidence->judged = evidence->impossible = evidence->mismatches = evidence->uncompared = 0;
    evidence->process = (struct e_process){.tests_xtc = evidence->process.tests_xtc};
    inference_forget(audit->inference);
    return false;
}

/* Warnings. */

bool lacks_prompt(const struct cursor *cursor, const struct sample_sampler *sampler) {
    return sampler->chain->reads_history && !cursor->sequence.context.prompt->count &&
           !cursor->options.prompt_ids;
}

void warn_of_prompt(const struct cursor *cursor, const struct sample_sampler *sampler) {
    if (lacks_prompt(cursor, sampler))
        report_warning("the prompt is missing: the input has none, and the chain's penalties "
                       "depend on it; if the engine had a prompt, give it with --prompt-ids");
}

void audit_warn_of_padding(const struct audit *audit, const struct cursor *cursor) {
    const struct token_run *run = &audit->run;
    if (run->length < audit->evidence.judged && run->length >= (run->impossible ? 2 : LONG_RUN))
        report_warning("the last %" PRIu64 " tokens are all %d, which may be padding after the end "
                       "of the text; to leave it out, give the id that ends the text to "
                       "--stop-token, or use --rows %" PRIu64 ":%" PRIu64,
                       run->length, run->token, cursor->sequence.first_row, run->first_row);
}

/* The report. */

static void print_possibility(struct page *page, const struct audit *audit) {
    const struct evidence *evidence = &audit->evidence;
    page_mark(page, evidence->impossible);
    if (evidence->impossible == 0) {
        printf("No token is impossible, of %" PRIu64 ".\n", evidence->judged);
        return;
    }
    printf("%" PRIu64 " of %s %s impossible", evidence->impossible,
           counted(evidence->judged, "token").text, evidence->impossible == 1 ? "is" : "are");
    const char *joint = ":";
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++) {
        if (audit->removed_by[stage] == 0)
            continue;
        printf("%s %" PRIu64 " by %s", joint, audit->removed_by[stage],
               stage_display_name(audit->inspector->settings, stage));
        joint = ",";
    }
    if (audit->absent)
        printf("%s %" PRIu64 " by a logit of -inf", joint, audit->absent);
    puts(".");
}

static void print_mismatch(struct page *page, const struct audit *audit) {
    const struct seed_mismatch *first = &audit->mismatch;
    printf("Seed %" PRIu64 " gives another token in %s, first in row %" PRIu64 ":\n      ",
           first->seed, counted(audit->evidence.mismatches, "row").text, first->row);
    page_token(page, first->drawn);
    if (!isnan(first->drawn_p))
        printf(" (%s)", percent(first->drawn_p).text);
    printf(" in place of ");
    page_token(page, first->recorded);
    if (first->recorded_p == 0)
        puts(", which the chain does not keep.");
    else if (isnan(first->recorded_p))
        puts(".");
    else
        printf(first->of_engine ? " (%s); they are %.3g nats apart.\n"
                                : " (%s), which lost the draw by %.3g nats.\n",
               percent(first->recorded_p).text, first->margin);
}

static void print_comparison(struct page *page, const struct audit *audit) {
    const struct evidence *evidence = &audit->evidence;
    struct phrase seed =
        audit->several_seeds ? phrase_of("Each seed") : phrase_of("Seed %" PRIu64, audit->seed);
    uint64_t compared = evidence->judged - evidence->uncompared;
    if (evidence->near_ties)
        printf("      Cannot tell in %s where the seed gives another token: the draw is\n"
               "      so near a tie that a GPU's rounding could change it.\n",
               counted(evidence->near_ties, "row").text);
    else if (compared == 0)
        printf("      %s was not tested: %s.\n", audit->several_seeds ? "The seed" : seed.text,
               audit->invented_ids ? "the input has no token ids" : "none of its draws is certain");
    if (compared == 0)
        return;
    page_mark(page, evidence->mismatches);
    if (evidence->mismatches)
        print_mismatch(page, audit);
    else if (evidence->uncompared)
        printf("%s gives the recorded token in the %s where its draw is certain.\n", seed.text,
               counted(compared, "row").text);
    else
        printf("%s gives every recorded token.\n", seed.text);
}

void audit_print(struct page *page, const struct audit *audit, const struct engine *version) {
    const struct evidence *evidence = &audit->evidence;
    tests_print(page, &evidence->process);
    if (!audit->bad_lists)
        inference_print(page, audit->inference);
    page_paragraph(page);
    if (evidence->judged == 0) {
        puts("?     Cannot tell whether the tokens came from the chain.");
    } else {
        print_possibility(page, audit);
        tests_print_verdict(page, &evidence->process, evidence->impossible,
                            "the chain's distribution");
        if (audit->any_seed)
            print_comparison(page, audit);
        else if (settings_given(audit->inspector->settings, PARAM_SEED))
            puts("      The seed was not tested: under --noise, an engine's draw is not certain.");
        noise_print(evidence);
        if (version)
            printf("      With --as %s, the seed gives the recorded tokens.\n", version->name);
    }
    if (verdict_of(evidence) == VERDICT_OK)
        ruled_out_print(audit->inference);
    unjudged_print(evidence);
    lists_print_faults(audit->lists);
    if (audit->unrecorded)
        printf("      %s had no recorded token.\n", counted(audit->unrecorded, "row").text);
}

void audit_print_json(struct json_writer *json, const struct audit *audit, uint64_t bad_rows,
                      const struct engine *version) {
    const struct evidence *evidence = &audit->evidence;
    uint64_t unjudged = unjudged_count(evidence);
    json_uint(json, "tokens", evidence->judged);
    json_uint(json, "unrecorded", audit->unrecorded);
    json_uint(json, "unlisted", audit->unlisted);
    json_uint(json, "bad_rows", bad_rows);
    json_uint(json, "impossible", evidence->impossible);
    tests_print_json(json, &evidence->process);
    if (audit->any_seed)
        json_uint(json, "mismatches", evidence->mismatches);
    if (evidence->near_ties)
        json_uint(json, "near_ties", evidence->near_ties);
    if (audit->any_seed && (audit->partial || evidence->uncompared))
        json_uint(json, "compared", evidence->judged - evidence->uncompared);
    if (evidence->mismatches) {
        json_object(json, "first_mismatch");
        json_uint(json, "row", audit->mismatch.row);
        json_token_object(json, "recorded", audit->mismatch.recorded);
        json_token_object(json, "drawn", audit->mismatch.drawn);
        json_measure(json, "recorded_p", audit->mismatch.recorded_p);
        json_measure(json, "drawn_p", audit->mismatch.drawn_p);
        json_measure(json, "margin", audit->mismatch.margin);
        json_end(json);
    }
    noise_print_json(json, evidence);
    if (version)
        json_string(json, "matching_version", version->name);
    if (verdict_of(evidence) == VERDICT_OK)
        ruled_out_print_json(json, audit->inference);
    inference_print_json(json, audit->inference);
    if (audit->partial || unjudged)
        json_uint(json, "unjudged", unjudged);
    if (unjudged)
        unjudged_print_json(json, evidence);
    if (unjudged && audit->bad_lists)
        lists_print_faults_json(json, audit->lists);
}
