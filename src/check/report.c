/* The report on tokens, as text and as JSON. */
#include "check/check.h"

#include <inttypes.h>
#include <math.h>

/* A p-value below this passes, but is worth more rows. */
#define WEAK_LEVEL 0.02

/* A larger e-value is printed as p <1e-99. */
#define MOST_LOG_E (99 * M_LN10)

#define FAR_TOO_UNLIKELY                                                                           \
    "some tokens are far too unlikely: a wrong id, or a much higher temperature"

/* Each test's name, and the likely cause of a high or a low score; NULL if another test tells it.
 */
static const struct {
    const char *name;
    bool is_mean;
    const char *high, *low;
} tests[TEST_COUNT] = {
    [TEST_TOP] = {"top token", false,
                  "the top token comes too often: a lower temperature, or a tighter cut",
                  "the top token comes too seldom: a higher temperature, or XTC"},
    [TEST_RANK] = {"mean place by rank", true,
                   "unlikely tokens come too often: a higher temperature",
                   "likely tokens come too often: a lower temperature, or a tighter cut"},
    [TEST_TAIL] = {"last 2% of the mass", false, "the tail comes too often: a higher temperature",
                   "the tail comes too seldom: a tighter cut, or a temperature below 1 before it"},
    [TEST_FAR_TAIL] = {"last 0.01% of it", false, FAR_TOO_UNLIKELY, FAR_TOO_UNLIKELY},
    [TEST_LAST] = {"last kept token", false,
                   "the last kept token comes too often: it gets the mass that a cut took",
                   "the last kept token comes too seldom: the cut falls early"},
    [TEST_REPEAT] =
        {"a recent token", false,
         "recent tokens come too often: an ignored penalty, or a generator that repeats",
         "recent tokens come too seldom: a penalty that was not claimed"},
    [TEST_ID] = {"mean place by id", true, "high ids come too often: a walk by id that runs late",
                 "low ids come too often: a walk by id that stops early"},
    [TEST_SAME_BY_RANK] = {"same number, by rank", false,
                           "rows share a random number: the generator is seeded again for each",
                           NULL},
    [TEST_SAME_BY_ID] = {"same number, by id", false,
                         "rows share a random number: the generator is seeded again for each",
                         NULL},
    [TEST_XTC] = {"XTC strikes", false, "XTC strikes too often", "XTC strikes too seldom"},
    [TEST_OUTSIDE] = {"outside the sure ones", false,
                      "unlikely tokens come too often: a higher temperature, or a looser cut",
                      "unlikely tokens come too seldom: a lower temperature, or a tighter cut"},
};

void place_add(struct aligned_table *table, int64_t sequence, uint64_t row) {
    if (sequence == NO_SEQUENCE)
        aligned_skip(table);
    else
        aligned_add(table, "%" PRId64, sequence);
    aligned_add(table, "%" PRIu64, row);
}

void impossible_begin(struct aligned_table *table, struct page *page) {
    aligned_begin(table, page, "rrlll", "sequence|row|impossible token|removed by|which needs");
}

void impossible_add(struct aligned_table *table, const struct settings *settings,
                    const struct impossible *found) {
    const struct removal *removal = &found->removal;
    place_add(table, found->sequence, found->row);
    aligned_token(table, found->token);
    aligned_add(table, "%s%s", removal_name(removal, settings), removal->tied ? ", in a tie" : "");
    aligned_add(table, "%s", limit_phrase(removal->limit).text);
}

static struct phrase p_phrase(double max_log_e) {
    return max_log_e < MOST_LOG_E ? phrase_of("%.2g", exp(-max_log_e)) : phrase_of("<1e-99");
}

void tests_print(struct page *page, const struct e_process *process) {
    struct aligned_table table;
    aligned_begin(&table, page, "lrrrb", "test|seen|expected|p|");
    for (enum test test = 0; test < TEST_COUNT; test++) {
        if (!process->runs[test] || !(test == TEST_OUTSIDE ? process->outside_rows : process->rows))
            continue;
        const struct test_state *state = &process->tests[test];
        double unit = tests[test].is_mean ? (double)process->rows : 1;
        int decimals = tests[test].is_mean ? 3 : 1;
        table.tone = is_significant(state->max_log_e) ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%s", tests[test].name);
        aligned_add(&table, "%.*f", decimals, sum_value(state->seen) / unit);
        double most = test == TEST_OUTSIDE ? sum_value(process->outside_most) : 0;
        if (most > sum_value(state->mean) + 0.1)
            aligned_add(&table, "%.1f to %.1f", sum_value(state->mean), most);
        else
            aligned_add(&table, "%.*f", decimals, sum_value(state->mean) / unit);
        aligned_add(&table, "%s", p_phrase(state->max_log_e).text);
        aligned_bar(&table, state->max_log_e / -log(TEST_LEVEL));
    }
    aligned_end(&table);
}

static void print_possibility(struct page *page, const struct audit *audit) {
    page_mark(page, audit->impossible);
    if (audit->impossible == 0) {
        printf("No token is impossible, of %" PRIu64 ".\n", audit->tokens);
        return;
    }
    printf("%" PRIu64 " of %s %s impossible", audit->impossible,
           counted(audit->tokens, "token").text, audit->impossible == 1 ? "is" : "are");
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

static const char *likely_cause(const struct e_process *process) {
    const struct test_state *states = process->tests;
    if (process->rows > 0 && sum_value(states[TEST_OUTSIDE].seen) == 0 &&
        sum_value(states[TEST_TOP].seen) == (double)process->rows)
        return "every token is the top one: the engine is greedy";
    const char *cause = NULL;
    double worst = -1;
    for (enum test test = 0; test < TEST_COUNT; test++) {
        bool high = sum_value(states[test].seen) > sum_value(states[test].mean);
        const char *meaning = high ? tests[test].high : tests[test].low;
        if (meaning && process->runs[test] && states[test].max_log_e > worst) {
            worst = states[test].max_log_e;
            cause = meaning;
        }
    }
    return cause;
}

void tests_print_verdict(struct page *page, const struct e_process *process, const char *which,
                         const char *of) {
    bool failed = is_significant(process->max_log_e);
    if (process->rows + process->outside_rows == 0)
        return;
    page_mark(page, failed);
    bool weak = process->max_log_e > -log(WEAK_LEVEL);
    printf("The %s %s %s: p %s%s.\n", which,
           failed ? "do not fit"
           : weak ? "barely fit"
                  : "fit",
           of, process->max_log_e < MOST_LOG_E ? "= " : "", p_phrase(process->max_log_e).text);
    double last = sum_value(process->tests[TEST_LAST].mean);
    if (failed)
        printf("      Above all, %s.\n", likely_cause(process));
    else if (weak)
        puts("      More rows would settle it.");
    else if (sum_value(process->tests[TEST_LAST].seen) == 0 && last > 0.05 &&
             last < e_process_to_see_never())
        puts("      These rows are too few to show a cut that falls one token early.");
}

static void print_comparison(struct page *page, const struct audit *audit) {
    const struct settings *settings = audit->inspector->settings;
    const struct mismatch *first = &audit->first_mismatch;
    if (audit->near_ties)
        printf("      Cannot tell in %s where seed %" PRIu64 " gives another token: the draw is\n"
               "      so near a tie that a GPU's rounding could change it.\n",
               counted(audit->near_ties, "row").text, settings->seed);
    if (audit->near_ties && audit->uncompared == audit->tokens)
        return;
    if (audit->uncompared == audit->tokens) {
        printf("      Seed %" PRIu64 " was not tested: %s.\n", settings->seed,
               audit->input.invented_ids ? "the input has no token ids"
                                         : "the lists make none of its draws certain");
        return;
    }
    page_mark(page, audit->mismatches);
    if (audit->mismatches == 0 && audit->uncompared) {
        printf("Seed %" PRIu64 " gives the recorded token in the %s where its draw is certain.\n",
               settings->seed, counted(audit->tokens - audit->uncompared, "row").text);
        return;
    }
    if (audit->mismatches == 0) {
        printf("Seed %" PRIu64 " gives every recorded token.\n", settings->seed);
        return;
    }
    printf("Seed %" PRIu64 " gives another token in %s, first in row %" PRIu64 ":\n      ",
           settings->seed, counted(audit->mismatches, "row").text, first->row);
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
        printf(settings->engine ? " (%s); they are %.3g nats apart.\n"
                                : " (%s), which lost the draw by %.3g nats.\n",
               percent(first->recorded_p).text, first->margin);
}

static struct phrase interval_phrase(struct temperature_estimate estimate) {
    if (isinf(estimate.high))
        return estimate.low > 0 ? phrase_of("above %.3g, with 95%% confidence", estimate.low)
                                : phrase_of("but too few rows bear on it");
    if (estimate.low == 0)
        return phrase_of("below %.3g, with 95%% confidence", estimate.high);
    return phrase_of("%.3g to %.3g, with 95%% confidence", estimate.low, estimate.high);
}

static void add_temperature(const struct inference *inference, struct aligned_table *table) {
    struct temperature_estimate estimate = temperature_fit_read(&inference->temperature);
    if (estimate.greedy) {
        aligned_add(table, "--temp 0");
        aligned_add(table, "every token is the top of its row");
    } else if (isnan(estimate.value)) {
        aligned_add(table, "--temp ?");
        aligned_add(table, inference->no_fit_reason ? "no estimate with %s" : "%s",
                    inference->no_fit_reason ? inference->no_fit_reason
                                             : "too few rows bear on it");
    } else {
        aligned_add(table, "--temp %.3g", estimate.value);
        aligned_add(table, "%s", interval_phrase(estimate).text);
    }
}

static void check_print_inference(struct page *page, const struct inference *inference) {
    struct aligned_table table;
    aligned_begin(&table, page, "ll", "the tokens fit|");
    add_temperature(inference, &table);
    for (const struct fit *fit = inference->fits; fit < inference->fits + FITTED_STAGES; fit++) {
        if (fit->unknown) {
            aligned_add(&table, "--%s ?", param_info(stage_param(fit->stage))->name);
            aligned_add(&table, "not known for %s", counted(fit->unknown, "row").text);
        }
        if (fit->unknown || fit->limit.param == PARAM_COUNT)
            continue;
        aligned_add(&table, "%s", limit_phrase(fit->limit).text);
        aligned_add(&table, "as row %" PRIu64 " needs", fit->row);
    }
    aligned_end(&table);
}

static void print_list_faults(const struct list_faults *faults) {
    static const char *const findings[LIST_FAULT_COUNT] = {
        [LISTS_OVERFULL] = "more than all the mass is listed",
        [LISTS_SKIP_TOKEN] = "the recorded token is not listed, but is likelier than one that is",
        [LISTS_ONLY_CHOSEN] = "only the recorded token is listed; ask for 2 or more",
        [LISTS_SAID_CHAINED] = "the source says that the list was taken after the chain",
        [LISTS_END_EARLY] = "the list is short and holds all the mass, as if taken after the chain",
        [LISTS_MATCH_CUT] = "the list matches the chain's cut, as if taken after the chain",
    };
    bool after_chain = false;
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++) {
        const struct row_tally *rows = &faults->rows[fault];
        if (rows->count == 0)
            continue;
        after_chain |= fault >= LISTS_SAID_CHAINED;
        if (fault == LISTS_MATCH_CUT ||
            (rows->count == faults->lists && rows->count > NAMED_ROWS)) {
            printf("      In every row, %s.\n", findings[fault]);
            continue;
        }
        printf("      In row%s", rows->count > 1 ? "s" : "");
        for (uint64_t i = 0; i < rows->count && i < NAMED_ROWS; i++)
            printf("%s %" PRIu64, i == 0 ? "" : i + 1 < rows->count ? "," : " and", rows->first[i]);
        if (rows->count > NAMED_ROWS)
            printf(" and %" PRIu64 " more", rows->count - NAMED_ROWS);
        printf(", %s.\n", findings[fault]);
    }
    if (after_chain)
        puts(
            "      Ask for the model's own values: raw_logprobs in vLLM, no post_sampling_probs in "
            "llama.cpp.");
}

static void check_print_unjudged(const struct audit *audit) {
    static const char *const reasons[UNJUDGED_COUNT] = {
        [UNJUDGED_LOG_PROBS] = "the repeat penalty needs raw logits, not log-probabilities",
        [UNJUDGED_NO_LIST] = "no token is listed",
        [UNJUDGED_SHORT_LIST] = "too few tokens are listed to show what the chain keeps",
        [UNJUDGED_LOST_STATE] = "an earlier row left the chain's history or state unknown",
        [UNJUDGED_BAD_LIST] = "the lists are not the model's own",
        [UNJUDGED_NEAR_CUT] = "the token is so near a cut that a GPU may keep it",
    };
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++) {
        if (audit->unjudged[reason] == 0)
            continue;
        printf("      %s could not be judged: %s.\n", counted(audit->unjudged[reason], "row").text,
               reasons[reason]);
        if (reason == UNJUDGED_SHORT_LIST && audit->length_needed < UINT32_MAX)
            printf("      Lists of %u tokens would be enough.\n", audit->length_needed);
    }
    print_list_faults(&audit->list_faults);
}

void audit_print(struct page *page, const struct audit *audit, const char *version) {
    tests_print(page, &audit->process);
    if (audit->infers && !audit->bad_lists)
        check_print_inference(page, &audit->inference);
    page_paragraph(page);
    if (audit->verdict == VERDICT_CANNOT_TELL) {
        puts("?     Cannot tell whether the tokens came from the chain.");
    } else {
        print_possibility(page, audit);
        tests_print_verdict(page, &audit->process, audit->impossible ? "other tokens" : "tokens",
                            "the chain's distribution");
        if (audit->seeded)
            print_comparison(page, audit);
        if (version)
            printf(audit->mismatches ? "      With --as %s, the seed gives the recorded tokens.\n"
                                     : "      That is with --as %s; the answer names no version.\n",
                   version);
    }
    check_print_unjudged(audit);
    if (audit->unrecorded)
        printf("      %s had no recorded token.\n", counted(audit->unrecorded, "row").text);
}

void batch_print(uint64_t sequences, uint64_t left_out, bool knows_stop) {
    printf("      That covers %s", counted(sequences, "sequence").text);
    if (left_out)
        printf(knows_stop ? ", without %s of padding"
                          : ", without %s that may be padding: --stop-token would tell",
               counted(left_out, "row").text);
    puts(".");
}

void place_print_json(struct json_writer *json, int64_t sequence, uint64_t row) {
    if (sequence != NO_SEQUENCE)
        json_int(json, "sequence", sequence);
    json_uint(json, "row", row);
}

void impossible_print_json(const struct pieces *texts, const struct impossible *found) {
    const struct removal *removal = &found->removal;
    struct json_writer json = json_begin(stdout, texts);
    json_string(&json, "type", "impossible");
    place_print_json(&json, found->sequence, found->row);
    json_token(&json, found->token);
    json_string(&json, "stage", removal_name(removal, NULL));
    json_limit(&json, removal->limit);
    json_bool(&json, "tied", removal->tied);
    json_end(&json);
}

/* A p-value may be too small for a double. */
static void print_p(struct json_writer *json, double max_log_e) {
    json_measure(json, "p", exp(-max_log_e));
    json_measure(json, "log10_p", -max_log_e / M_LN10);
}

void tests_print_json(struct json_writer *json, const struct e_process *process) {
    static const char *const keys[TEST_COUNT] = {
        [TEST_TOP] = "top",
        [TEST_RANK] = "rank",
        [TEST_TAIL] = "tail",
        [TEST_FAR_TAIL] = "far_tail",
        [TEST_LAST] = "last",
        [TEST_REPEAT] = "recent",
        [TEST_ID] = "id",
        [TEST_SAME_BY_RANK] = "same_by_rank",
        [TEST_SAME_BY_ID] = "same_by_id",
        [TEST_XTC] = "xtc",
        [TEST_OUTSIDE] = "outside",
    };
    json_uint(json, "tested", process->rows);
    print_p(json, process->max_log_e);
    json_object(json, "tests");
    for (enum test test = 0; test < TEST_COUNT; test++) {
        if (!process->runs[test])
            continue;
        const struct test_state *state = &process->tests[test];
        json_object(json, keys[test]);
        json_measure(json, "seen", sum_value(state->seen));
        json_measure(json, "expected", sum_value(state->mean));
        if (test == TEST_OUTSIDE)
            json_measure(json, "expected_most", sum_value(process->outside_most));
        print_p(json, state->max_log_e);
        json_end(json);
    }
    json_end(json);
}

static void print_mismatch(const struct mismatch *mismatch, struct json_writer *json) {
    json_object(json, "first_mismatch");
    json_uint(json, "row", mismatch->row);
    json_token_object(json, "recorded", mismatch->recorded);
    json_token_object(json, "drawn", mismatch->drawn);
    json_measure(json, "recorded_p", mismatch->recorded_p);
    json_measure(json, "drawn_p", mismatch->drawn_p);
    json_measure(json, "margin", mismatch->margin);
    json_end(json);
}

static void check_json_print_inference(struct json_writer *json,
                                       const struct inference *inference) {
    struct temperature_estimate estimate = temperature_fit_read(&inference->temperature);
    json_object(json, "inferred");
    json_object(json, "temperature");
    json_measure(json, "estimate", estimate.greedy ? 0 : estimate.value);
    json_measure(json, "low", estimate.low);
    json_measure(json, "high", estimate.high);
    json_uint(json, "rows", inference->temperature.used_rows);
    json_end(json);
    for (const struct fit *fit = inference->fits; fit < inference->fits + FITTED_STAGES; fit++) {
        if (fit->unknown || fit->limit.param == PARAM_COUNT) {
            json_null(json, stage_name(fit->stage));
            continue;
        }
        json_object(json, stage_name(fit->stage));
        json_limit(json, fit->limit);
        json_uint(json, "row", fit->row);
        json_end(json);
    }
    json_end(json);
}

static void check_json_print_unjudged(struct json_writer *json, const struct audit *audit) {
    static const char *const reasons[UNJUDGED_COUNT] = {
        [UNJUDGED_LOG_PROBS] = "log_probs",   [UNJUDGED_NO_LIST] = "no_list",
        [UNJUDGED_SHORT_LIST] = "short_list", [UNJUDGED_LOST_STATE] = "lost_state",
        [UNJUDGED_BAD_LIST] = "bad_list",     [UNJUDGED_NEAR_CUT] = "near_cut",
    };
    static const char *const faults[LIST_FAULT_COUNT] = {
        [LISTS_OVERFULL] = "overfull",       [LISTS_SKIP_TOKEN] = "skips_token",
        [LISTS_ONLY_CHOSEN] = "only_chosen", [LISTS_SAID_CHAINED] = "after_chain",
        [LISTS_END_EARLY] = "ends_early",    [LISTS_MATCH_CUT] = "matches_cut",
    };
    json_object(json, "unjudged_by");
    for (enum unjudged reason = 0; reason < UNJUDGED_COUNT; reason++)
        if (audit->unjudged[reason])
            json_uint(json, reasons[reason], audit->unjudged[reason]);
    json_end(json);
    if (audit->length_needed && audit->length_needed < UINT32_MAX)
        json_uint(json, "enough", audit->length_needed);
    if (!audit->bad_lists)
        return;
    json_object(json, "list_faults");
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++) {
        const struct row_tally *rows = &audit->list_faults.rows[fault];
        if (rows->count == 0)
            continue;
        json_object(json, faults[fault]);
        json_uint(json, "count", rows->count);
        json_array(json, "rows");
        for (uint64_t i = 0; fault != LISTS_MATCH_CUT && i < rows->count && i < NAMED_ROWS; i++)
            json_uint(json, NULL, rows->first[i]);
        json_end(json);
        json_end(json);
    }
    json_end(json);
}

void audit_print_json(struct json_writer *json, const struct audit *audit, uint64_t bad_rows,
                      const char *version) {
    json_uint(json, "tokens", audit->tokens);
    json_uint(json, "unrecorded", audit->unrecorded);
    json_uint(json, "unlisted", audit->unlisted);
    json_uint(json, "bad_rows", bad_rows);
    json_uint(json, "impossible", audit->impossible);
    tests_print_json(json, &audit->process);
    if (audit->seeded)
        json_uint(json, "mismatches", audit->mismatches);
    if (audit->near_ties)
        json_uint(json, "near_ties", audit->near_ties);
    if (audit->seeded && (audit->input.partial || audit->near_ties))
        json_uint(json, "compared", audit->tokens - audit->uncompared);
    if (audit->mismatches)
        print_mismatch(&audit->first_mismatch, json);
    if (version)
        json_string(json, "matching_version", version);
    if (audit->infers)
        check_json_print_inference(json, &audit->inference);
    if (audit->input.partial || audit_unjudged(audit))
        json_uint(json, "unjudged", audit_unjudged(audit));
    if (audit_unjudged(audit))
        check_json_print_unjudged(json, audit);
}
