#include "report/check_rows.h"

#include <inttypes.h>
#include <math.h>

void row_findings_begin(struct aligned_table *table, struct page *page) {
    aligned_begin(table, page, "rrrrll", "sequence|row|keeps|should keep|token|what is wrong");
}

/* Shows as many digits as it takes to tell the two apart. */
static void add_weights(struct aligned_table *table, double p, double chain_p) {
    int digits = (int)fmin(fmax(2 - log10(fabs(p / chain_p - 1)), 3), 7);
    aligned_add(table, "has p = %.*g, not %.*g", digits, p, digits, chain_p);
}

void row_finding_add(struct aligned_table *table, const struct settings *settings, int64_t sequence,
                     const struct row *row, const struct row_finding *finding) {
    enum difference_kind kind = finding->difference.kind;
    if (kind != DIFFERENCE_NONE) {
        place_add(table, sequence, row->number);
        aligned_add(table, "%" PRIu32, finding->kept);
        aligned_add(table, "%" PRIu32, finding->chain_kept);
        aligned_token(table, finding->difference.token);
        if (kind == DIFFERENCE_EXTRA && finding->removal.fate == TOKEN_REMOVED)
            aligned_add(table, "is kept, but %s removes it",
                        removal_name(&finding->removal, settings));
        else if (kind == DIFFERENCE_EXTRA)
            aligned_add(table, "is kept, but its raw logit is -inf");
        else if (kind == DIFFERENCE_MISSING)
            aligned_add(table, "is dropped, but should have p = %.3g", finding->chain_p);
        else
            add_weights(table, finding->p, finding->chain_p);
    }
    if (finding->wrong_draw) {
        place_add(table, sequence, row->number);
        aligned_skip(table);
        aligned_skip(table);
        aligned_token(table, row->recorded);
        aligned_add(table, "was drawn, but the processed row rules it out");
    }
}

void row_finding_print_json(const struct pieces *texts, int64_t sequence, const struct row *row,
                            const struct row_finding *finding) {
    enum difference_kind kind = finding->difference.kind;
    if (kind != DIFFERENCE_NONE) {
        struct json_writer json = json_begin(stdout, texts);
        json_string(&json, "type", "difference");
        place_print_json(&json, sequence, row->number);
        json_string(&json, "kind",
                    kind == DIFFERENCE_EXTRA     ? "extra"
                    : kind == DIFFERENCE_MISSING ? "missing"
                                                 : "probability");
        json_token(&json, finding->difference.token);
        json_string(&json, "stage", removal_name(&finding->removal, NULL));
        json_measure(&json, "p", finding->p);
        json_measure(&json, "chain_p", finding->chain_p);
        json_uint(&json, "kept", finding->kept);
        json_uint(&json, "chain_kept", finding->chain_kept);
        json_end(&json);
    }
    if (finding->wrong_draw) {
        struct json_writer json = json_begin(stdout, texts);
        json_string(&json, "type", "wrong_draw");
        place_print_json(&json, sequence, row->number);
        json_token(&json, row->recorded);
        json_end(&json);
    }
}

static void print_draws(struct page *page, const struct row_audit *audit) {
    if (audit->tokens == 0)
        return;
    page_mark(page, audit->wrong_draws);
    if (audit->wrong_draws)
        printf("%" PRIu64 " of %s cannot be drawn from the processed rows.\n", audit->wrong_draws,
               counted(audit->tokens, "token").text);
    else
        printf("Each token can be drawn from its processed row, of %" PRIu64 ".\n", audit->tokens);
    tests_print_verdict(page, &audit->process, audit->wrong_draws ? "other tokens" : "tokens",
                        "the processed rows");
}

void row_audit_print(struct page *page, const struct row_audit *audit) {
    static const char *const reasons[ROW_DOUBTS] = {
        [ROW_LOST_HISTORY] = "the chain needs the earlier tokens; give them with --recorded",
        [ROW_ROUNDED_LOGITS] = "rounding of the saved raw logits could explain the difference",
        [ROW_TOO_CLOSE] = "the chain's own result is too close to call",
    };
    if (is_significant(audit->process.max_log_e))
        tests_print(page, &audit->process);
    page_paragraph(page);
    if (row_audit_verdict(audit) == VERDICT_CANNOT_TELL) {
        puts("?     Cannot tell whether the processed rows came from the chain.");
    } else {
        page_mark(page, audit->differing);
        if (audit->differing)
            printf("%" PRIu64 " of %s %s from the chain.\n", audit->differing,
                   counted(audit->rows, "processed row").text,
                   audit->differing == 1 ? "differs" : "differ");
        else
            printf("No processed row differs from the chain, of %" PRIu64 ".\n", audit->rows);
    }
    for (enum row_doubt doubt = 0; doubt < ROW_DOUBTS; doubt++)
        if (audit->doubts[doubt])
            printf("      %s could not be judged: %s.\n", counted(audit->doubts[doubt], "row").text,
                   reasons[doubt]);
    if (audit->short_rows)
        printf("      In %s the probabilities add up to less than 1, as little as %.3g: they were\n"
               "      not renormalised after a cut. That is right only if the draw divides by "
               "their sum.\n",
               counted(audit->short_rows, "row").text, audit->least_total);
    print_draws(page, audit);
}

void row_audit_print_json(struct json_writer *json, const struct row_audit *audit,
                          uint64_t bad_rows) {
    static const char *const reasons[ROW_DOUBTS] = {[ROW_LOST_HISTORY] = "lost_state",
                                                    [ROW_ROUNDED_LOGITS] = "rounded_logits",
                                                    [ROW_TOO_CLOSE] = "too_close"};
    json_uint(json, "rows", audit->rows);
    json_uint(json, "differing", audit->differing);
    json_uint(json, "not_renormalised", audit->short_rows);
    json_uint(json, "bad_rows", bad_rows);
    json_object(json, "unjudged_by");
    for (enum row_doubt doubt = 0; doubt < ROW_DOUBTS; doubt++)
        if (audit->doubts[doubt])
            json_uint(json, reasons[doubt], audit->doubts[doubt]);
    json_end(json);
    json_uint(json, "tokens", audit->tokens);
    json_uint(json, "wrong_draws", audit->wrong_draws);
    tests_print_json(json, &audit->process);
}
