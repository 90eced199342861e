#include "report/check.h"

#include <math.h>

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

static void print_inference(struct json_writer *json, const struct inference *inference) {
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

static void print_unjudged(struct json_writer *json, const struct audit *audit) {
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
        print_inference(json, &audit->inference);
    if (audit->input.partial || audit_unjudged(audit))
        json_uint(json, "unjudged", audit_unjudged(audit));
    if (audit_unjudged(audit))
        print_unjudged(json, audit);
}
