/* What `sample check` found, for programs. */
#include "cli/check/audit.h"

#include <math.h>

void audit_list_json(const struct audit *audit, const struct row *row,
                     const struct removal *removal) {
    struct json_writer json = json_begin(stdout, audit->inquiry.page.texts);
    json_string(&json, "type", "impossible");
    json_uint(&json, "row", row->number);
    json_token(&json, row->recorded);
    json_string(&json, "stage", removal_name(removal));
    json_limit(&json, removal->limit);
    json_bool(&json, "tied", removal->tied);
    json_end(&json);
}

/* A p-value may be too small for a double. */
static void print_p(struct json_writer *json, double max_log_e) {
    json_measure(json, "p", exp(-max_log_e));
    json_measure(json, "log10_p", -max_log_e / M_LN10);
}

static void print_tests(const struct audit *audit, struct json_writer *json) {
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
    };
    json_object(json, "tests");
    for (enum test test = 0; test < audit->tests; test++) {
        const struct test_state *state = &audit->process.tests[test];
        json_object(json, keys[test]);
        json_measure(json, "seen", sum_value(state->seen));
        json_measure(json, "expected", sum_value(state->mean));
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

void audit_print_json(const struct audit *audit) {
    struct json_writer json = json_begin(stdout, audit->inquiry.page.texts);
    json_string(&json, "type", "summary");
    json_bool(&json, "ok", !audit_failed(audit));
    json_uint(&json, "tokens", audit->tokens);
    json_uint(&json, "unrecorded", audit->unrecorded);
    json_uint(&json, "unlisted", audit->unlisted);
    json_uint(&json, "bad_rows", audit->inquiry.bad_rows);
    json_uint(&json, "impossible", audit->impossible);
    json_uint(&json, "tested", audit->process.rows);
    print_p(&json, audit->process.max_log_e);
    print_tests(audit, &json);
    if (audit->seeded)
        json_uint(&json, "mismatches", audit->mismatches);
    if (audit->mismatches)
        print_mismatch(&audit->mismatch, &json);
    if (audit->infers)
        inference_print_json(&audit->inference, &json);
    json_end(&json);
}
