/* What `sample check` found, for programs. */
#include "cli/check/audit.h"

#include <math.h>

void audit_list_json(const struct audit *audit, const struct row *row,
                     const struct removal *removal) {
    struct json_line line = line_begin(audit->inquiry.session.vocab);
    line_string(&line, "type", "impossible");
    line_count(&line, "row", row->number);
    line_token(&line, row->recorded);
    line_string(&line, "stage", removal_name(removal));
    line_limit(&line, removal->limit);
    line_bool(&line, "tied", removal->tied);
    line_end(&line);
}

/* A p-value may be too small for a double. */
static void print_p(struct json_line *line, double log_peak) {
    line_real(line, "p", exp(-log_peak));
    line_real(line, "log10_p", -log_peak / M_LN10);
}

static void print_tests(const struct audit *audit, struct json_line *line) {
    static const char *const keys[TEST_COUNT] = {
        [TEST_TOP] = "top",
        [TEST_DEPTH] = "rank",
        [TEST_TAIL] = "tail",
        [TEST_FAR_TAIL] = "far_tail",
        [TEST_LAST] = "last",
        [TEST_REPEAT] = "recent",
        [TEST_ID] = "id",
        [TEST_SAME_BY_RANK] = "same_by_rank",
        [TEST_SAME_BY_ID] = "same_by_id",
        [TEST_XTC] = "xtc",
    };
    line_object(line, "tests");
    for (enum test test = 0; test < audit->tests; test++) {
        const struct account *account = &audit->evidence.accounts[test];
        line_object(line, keys[test]);
        line_real(line, "seen", sum_value(account->seen));
        line_real(line, "expected", sum_value(account->mean));
        print_p(line, account->log_peak);
        line_end(line);
    }
    line_end(line);
}

static void print_mismatch(const struct mismatch *mismatch, struct json_line *line) {
    line_object(line, "first_mismatch");
    line_count(line, "row", mismatch->row);
    line_token_object(line, "recorded", mismatch->recorded);
    line_token_object(line, "drawn", mismatch->drawn);
    line_real(line, "recorded_p", mismatch->recorded_p);
    line_real(line, "drawn_p", mismatch->drawn_p);
    line_real(line, "margin", mismatch->margin);
    line_end(line);
}

void audit_print_json(const struct audit *audit) {
    struct json_line line = line_begin(audit->inquiry.session.vocab);
    line_string(&line, "type", "summary");
    line_bool(&line, "ok", !audit_failed(audit));
    line_count(&line, "tokens", audit->tokens);
    line_count(&line, "unrecorded", audit->unrecorded);
    line_count(&line, "unlisted", audit->unlisted);
    line_count(&line, "bad_rows", audit->inquiry.bad_rows);
    line_count(&line, "impossible", audit->impossible);
    line_count(&line, "tested", audit->evidence.rows);
    print_p(&line, audit->evidence.log_peak);
    print_tests(audit, &line);
    if (audit->seeded)
        line_count(&line, "mismatches", audit->mismatches);
    if (audit->mismatches)
        print_mismatch(&audit->mismatch, &line);
    if (audit->infers)
        inference_print_json(&audit->inference, &line);
    line_end(&line);
}
