/* sample check: tests whether recorded tokens, or processed rows, came from a chain. */
#include "check/private.h"

enum { REPORT_TEXT, REPORT_JSONL };

#define NO_SEQUENCE (-1)

struct place {
    int64_t sequence; /* of a batch, or NO_SEQUENCE */
    uint64_t row;
};

struct impossible {
    struct place place;
    int32_t token;
    struct removal removal;
};

static struct {
    const char *processed, *processed_tensor;
    bool suspects, infer;
    int64_t list;
    int format;
} asked = {.list = -1};

static struct {
    struct cursor cursor;
    struct inspector inspector;  /* of the sequence at hand */
    struct audit *audit;         /* without --processed */
    struct row_audit *row_audit; /* with it */
    struct suspects *suspects;
    struct versions *versions;

    struct page page;
    struct aligned_table listing;
    uint64_t findings;

    /* Impossible tokens wait if a later row may clear them, by showing that the lists are bad or
     * that the engine has another version. */
    bool holds;
    struct {
        struct impossible *at;
        size_t count, capacity;
    } held;
} check;

/* The list of findings, which comes before the verdict. */

static bool list_has_room(void) {
    return ++check.findings <= (uint64_t)asked.list;
}

static struct place place_of(const struct row *row) {
    const struct cursor *cursor = &check.cursor;
    return (struct place){
        cursor->batch.choice.size ? (int64_t)cursor->sequence.number : NO_SEQUENCE, row->number};
}

static struct aligned_table *begin_line(struct place place) {
    if (place.sequence == NO_SEQUENCE)
        aligned_skip(&check.listing);
    else
        aligned_add(&check.listing, "%" PRId64, place.sequence);
    aligned_add(&check.listing, "%" PRIu64, place.row);
    return &check.listing;
}

static struct json_writer begin_object(const char *type, struct place place) {
    struct json_writer json = json_begin(stdout, check.page.texts);
    json_string(&json, "type", type);
    if (place.sequence != NO_SEQUENCE)
        json_int(&json, "sequence", place.sequence);
    json_uint(&json, "row", place.row);
    return json;
}

static void list_impossible(const struct impossible *found) {
    const struct removal *removal = &found->removal;
    if (asked.format == REPORT_JSONL) {
        struct json_writer json = begin_object("impossible", found->place);
        json_token(&json, found->token);
        json_string(&json, "stage", removal_name(removal, NULL));
        json_limit(&json, removal->limit);
        json_bool(&json, "tied", removal->tied);
        json_end(&json);
        return;
    }
    struct aligned_table *table = begin_line(found->place);
    aligned_token(table, found->token);
    aligned_add(table, "%s%s", removal_name(removal, check.inspector.settings),
                removal->tied ? ", in a tie" : "");
    aligned_add(table, "%s", limit_phrase(removal->limit).text);
}

static void list_mismatch(const struct row *row, const struct row_finding *finding) {
    static const char *const keys[] = {[MISMATCH_EXTRA] = "extra",
                                       [MISMATCH_MISSING] = "missing",
                                       [MISMATCH_WEIGHT] = "probability"};
    enum mismatch_kind kind = finding->mismatch.kind;
    if (asked.format == REPORT_JSONL) {
        struct json_writer json = begin_object("difference", place_of(row));
        json_string(&json, "kind", keys[kind]);
        json_token(&json, finding->mismatch.token);
        json_string(&json, "stage", removal_name(&finding->removal, NULL));
        json_measure(&json, "p", finding->p);
        json_measure(&json, "chain_p", finding->chain_p);
        json_uint(&json, "kept", finding->kept);
        json_uint(&json, "chain_kept", finding->chain_kept);
        json_end(&json);
        return;
    }
    struct aligned_table *table = begin_line(place_of(row));
    aligned_add(table, "%" PRIu32, finding->kept);
    aligned_add(table, "%" PRIu32, finding->chain_kept);
    aligned_token(table, finding->mismatch.token);
    if (kind == MISMATCH_EXTRA && finding->removal.fate == TOKEN_REMOVED) {
        aligned_add(table, "is kept, but %s removes it",
                    removal_name(&finding->removal, check.inspector.settings));
    } else if (kind == MISMATCH_EXTRA) {
        aligned_add(table, "is kept, but its raw logit is -inf");
    } else if (kind == MISMATCH_MISSING) {
        aligned_add(table, "is dropped, but should have p = %.3g", finding->chain_p);
    } else {
        /* As many digits as it takes to tell the two apart. */
        int digits = (int)fmin(fmax(2 - log10(fabs(finding->p / finding->chain_p - 1)), 3), 7);
        aligned_add(table, "has p = %.*g, not %.*g", digits, finding->p, digits, finding->chain_p);
    }
}

static void list_wrong_draw(const struct row *row) {
    if (asked.format == REPORT_JSONL) {
        struct json_writer json = begin_object("wrong_draw", place_of(row));
        json_token(&json, row->recorded);
        json_end(&json);
        return;
    }
    struct aligned_table *table = begin_line(place_of(row));
    aligned_skip(table);
    aligned_skip(table);
    aligned_token(table, row->recorded);
    aligned_add(table, "was drawn, but the processed row rules it out");
}

/* The sequences and their rows. */

static void check_token(const struct row *row) {
    struct impossible found = {.place = place_of(row), .token = row->recorded};
    versions_add_row(check.versions, row);
    bool is_bad = audit_row(check.audit, &found.removal) == ROW_BAD;
    if (is_bad)
        cursor_bad_row(&check.cursor);
    else
        suspects_add_token(check.suspects, row);
    suspects_accept(check.suspects, row->recorded);
    check.holds |= row->list != NULL;
    if (is_bad || found.removal.fate == TOKEN_KEPT || !list_has_room())
        return;
    if (check.holds)
        *array_add(&check.held) = found;
    else
        list_impossible(&found);
}

static void check_processed(const struct row *row) {
    struct row_finding finding;
    if (!row_audit_add(check.row_audit, &finding) || !list_has_room())
        return;
    if (finding.mismatch.kind != MISMATCH_NONE)
        list_mismatch(row, &finding);
    if (finding.wrong_draw)
        list_wrong_draw(row);
}

/* Suspects and processed rows need the tokens before --rows, as they were recorded. */
static bool pass_row(void *unused, const struct row *row) {
    struct choice choice;
    (void)unused;
    if (check.row_audit) {
        row_audit_accept(check.row_audit, row->recorded);
        return true;
    }
    suspects_accept(check.suspects, row->recorded);
    check.inspector.row = row;
    return inspector_next(&check.inspector, false, &choice);
}

static void check_sequence(void) {
    struct cursor *cursor = &check.cursor;
    suspects_start(check.suspects);
    if (check.row_audit)
        row_audit_start(check.row_audit);
    if ((check.row_audit || check.suspects) && check.inspector.sampler->chain->reads_history)
        cursor_seek(cursor, pass_row, NULL);
    else
        versions_seek(check.versions, cursor, check.inspector.sampler);
    while ((check.inspector.row = cursor_next(cursor)))
        (check.row_audit ? check_processed : check_token)(check.inspector.row);
    if (check.row_audit)
        row_audit_end(check.row_audit);
}

static void make_sampler(void) {
    struct cursor *cursor = &check.cursor;
    sampler_free(check.inspector.sampler);
    check.inspector.workspace = cursor_workspace(cursor);
    check.inspector =
        inspector_view(&check.inspector, cursor_sampler(cursor, &cursor->sequence.config.settings));
}

/* After the first sequence's sampler is made. */
static void start_audit(void) {
    struct cursor *cursor = &check.cursor;
    const struct settings *settings = check.inspector.settings;
    check.page = page_of(cursor);
    if (asked.suspects) {
        variant_require_bounds(check.inspector.sampler->chain, cursor->sequence.header,
                               "--suspects");
        check.suspects = suspects_new(cursor, !asked.processed);
    }
    if (asked.processed) {
        check.row_audit = row_audit_new(cursor, &check.inspector, check.suspects, asked.processed,
                                        asked.processed_tensor);
        aligned_begin(&check.listing, &check.page, "rrrrll",
                      "sequence|row|keeps|should keep|token|what is wrong");
        return;
    }
    check.audit = audit_new(cursor, &check.inspector, asked.infer);
    check.versions = asked.suspects ? NULL : versions_new(cursor, asked.infer);
    check.holds = lacks_version(cursor);
    if (settings_given(settings, PARAM_SEED) && settings->engine && settings->engine->note)
        report_warning("%s", settings->engine->note);
    aligned_begin(&check.listing, &check.page, "rrlll",
                  "sequence|row|impossible token|removed by|which needs");
}

/* The verdict. */

/* Returns the version of the engine that the report names, or NULL. If the input names none, the
 * report is on the one that fits. */
static const struct engine *finish_tokens(void) {
    const struct engine *version = versions_found(check.versions);
    bool adopted = version && lacks_version(&check.cursor);
    if (adopted)
        check.audit = versions_audit(check.versions);
    if (!audit_finish(check.audit))
        return NULL;
    for (size_t i = 0; !adopted && i < check.held.count; i++)
        list_impossible(&check.held.at[i]);
    return adopted || audit_evidence(check.audit)->mismatches ? version : NULL;
}

static void print_json(enum verdict verdict, const struct engine *version) {
    const struct batch *batch = &check.cursor.batch;
    struct json_writer json = json_begin(stdout, check.page.texts);
    json_string(&json, "type", "summary");
    if (verdict == VERDICT_CANNOT_TELL)
        json_null(&json, "ok");
    else
        json_bool(&json, "ok", verdict == VERDICT_OK);
    if (check.row_audit)
        row_audit_print_json(&json, check.row_audit);
    else
        audit_print_json(&json, check.audit, check.cursor.bad_rows, version);
    if (batch->choice.size) {
        json_uint(&json, "sequences", batch->end - batch->first);
        json_uint(&json, "padding", batch->left_out);
    }
    if (check.suspects)
        suspects_print_json(&json, check.suspects);
    json_end(&json);
}

static void print_text(const struct evidence *evidence, const struct engine *version) {
    const struct batch *batch = &check.cursor.batch;
    if (check.row_audit)
        row_audit_print(&check.page, check.row_audit);
    else
        audit_print(&check.page, check.audit, version);
    if (batch->choice.size) {
        printf("      That covers %s", counted(batch->end - batch->first, "sequence").text);
        if (batch->left_out)
            printf(check.inspector.settings->stop.count
                       ? ", without %s of padding"
                       : ", without %s that may be padding: --stop-token would tell",
                   counted(batch->left_out, "row").text);
        puts(".");
    }
    if (check.suspects)
        suspects_print(&check.page, check.suspects, evidence);
}

static enum status conclude(void) {
    const struct cursor *cursor = &check.cursor;
    const struct engine *version = check.audit ? finish_tokens() : NULL;
    struct evidence *evidence =
        check.audit ? audit_evidence(check.audit) : row_audit_evidence(check.row_audit);
    aligned_end(&check.listing);
    cursor_check(cursor);
    if (check.audit && evidence->judged + unjudged_count(evidence) == 0)
        die(cursor->batch.choice.size
                ? "no row is left to check: all may be padding, or outside --rows; give the id "
                  "that ends a text with --stop-token"
                : "no row has a recorded token to check; give the engine's ids with --recorded "
                  "FILE");
    evidence->outbid = check.suspects && suspects_finish(check.suspects);
    enum verdict verdict = verdict_of(evidence);
    if (asked.format == REPORT_JSONL)
        print_json(verdict, version);
    else
        print_text(evidence, version);

    /* An honest engine fails too when the input does not say all that the engine saw. */
    if (verdict == VERDICT_FAILED || asked.infer)
        warn_of_prompt(cursor, check.inspector.sampler);
    if (verdict == VERDICT_FAILED && check.audit)
        audit_warn_of_input(check.audit, cursor);
    if (verdict == VERDICT_CANNOT_TELL)
        die("cannot tell: %s could be judged; the report says why",
            evidence->judged ? "not every row" : "no row");
    return cursor->bad_rows ? STATUS_ERROR : verdict == VERDICT_OK ? STATUS_OK : STATUS_DIFFERENT;
}

static enum status run(void) {
    if (options.cursor.padding >= 0 && !options.cursor.sequences)
        die("--skip-padding needs --sequences FILE");
    if (asked.processed_tensor && !asked.processed)
        die("--processed-tensor needs --processed FILE");
    if (asked.processed && asked.infer)
        die("--infer works on tokens, so leave out --processed, or use --suspects");
    timings_start(TIMINGS_NONE);
    /* Where no usable token was recorded, the history follows one drawn with the fixed seed. */
    options.cursor.fixed_seed = options.cursor.ends_at_stop = true;
    cursor_open(&check.cursor, &options.cursor);
    cursor_allow_lacks(&check.cursor);
    make_sampler();
    timings.started = true;
    start_audit();
    check_sequence();
    while (cursor_next_sequence(&check.cursor)) {
        make_sampler();
        check_sequence();
    }
    return conclude();
}

static const struct option_info own_options[] = {
    {"processed", 0, "FILE", "the rows after the engine's chain, to compare with ours",
     .text = &asked.processed},
    {"processed-tensor", 0, "NAME", "the tensor to read from that file",
     .text = &asked.processed_tensor},
    {"suspects", 0, NULL, "try the usual mistakes, and name those that fit", .on = &asked.suspects},
    {"sequences", 0, "FILE", "a batch's prompts and tokens, for --batch all",
     .text = &options.cursor.sequences},
    {"skip-padding", 0, "ID", "leave this id out of the start of their prompts",
     .integer = &options.cursor.padding, .high = MAX_VOCAB_SIZE},
    {"tests", 0, NULL, "show the table of the statistical tests", .on = &shows_tests},
    {"infer", 0, NULL, "estimate the temperature, top-k, top-p and min-p", .on = &asked.infer},
    {"noise", 0, "X", "how far a logit may be from the one that the engine saw",
     .text = &noise_option},
    {"list", 0, "N", "impossible tokens or differing rows to list (-1: all)",
     .integer = &asked.list, .low = -1, .high = INT64_MAX},
    {"format", 0, "text|jsonl", "a report for people or for programs (default: text)",
     .choice = &asked.format},
    {0},
};

const struct command command_check = {
    .name = "check",
    .usage = "[OPTION]... [FILE]...",
    .summary = "test whether recorded tokens came from the chain that is claimed",
    .sets = OPTIONS_ALL,
    .options = own_options,
    .run = run,
};
