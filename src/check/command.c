/* sample check: tests whether recorded tokens, or processed rows, came from a chain. */
#include "check/readings.h"

enum { REPORT_TEXT, REPORT_JSONL };

/* The text names so many sequences at fault; JSON has them all. */
enum { MOST_NAMED = 8 };

/* A sequence is at fault if it alone multiplies the evidence against the claim by so much. */
#define BLAMED_RATIO 1000

struct impossible {
    uint64_t sequence, row;
    int32_t token;
    struct piece text; /* a copy, since each sequence may have its own texts */
    const char *stage;
    struct removal removal;
};

struct faulty_sequence {
    uint64_t number, place;
    const char *file;
};

static struct {
    const char *processed, *processed_tensor;
    bool suspects, infer;
    int64_t list;
    int format, lists;
} asked = {.list = -1, .lists = LISTS_UNSAID};

static struct {
    struct cursor cursor;
    struct readings readings;
    struct row_audit *row_audit; /* with --processed */
    struct suspects *suspects;
    struct settings first_settings;

    bool assumes_replay;
    uint64_t sequences;
    struct {
        struct faulty_sequence *at;
        size_t count, capacity;
    } faulty;

    struct page page;
    struct pieces mismatch_texts; /* of the sequence where a seed first gave another token */
    struct aligned_table listing;
    uint64_t findings;

    /* Impossible tokens wait if a later row may clear them, by showing that the lists are bad or
     * that another reading fits. */
    bool has_lists;
    struct {
        struct impossible *at;
        size_t count, capacity;
    } held;
} check;

static struct evidence *claim_evidence(void) {
    return check.row_audit ? row_audit_evidence(check.row_audit)
                           : audit_evidence(check.readings.claim.audit);
}

static bool has_several_sequences(void) {
    return check.cursor.batch.choice.size || check.sequences > 1;
}

static struct piece copy_text(int32_t token) {
    const struct pieces *texts = check.page.texts;
    struct piece text =
        texts && (uint32_t)token < texts->count ? texts->at[token] : (struct piece){0};
    if (text.bytes)
        text.bytes = memcpy(xcalloc(text.length + 1, 1), text.bytes, text.length);
    return text;
}

/* The list of findings, which comes before the verdict. */

static bool list_has_room(void) {
    return ++check.findings <= (uint64_t)asked.list;
}

static struct aligned_table *begin_line(uint64_t sequence, uint64_t row) {
    if (has_several_sequences() || options.files.count > 1)
        aligned_add(&check.listing, "%" PRIu64, sequence);
    else
        aligned_skip(&check.listing);
    aligned_add(&check.listing, "%" PRIu64, row);
    return &check.listing;
}

static struct json_writer begin_object(const char *type, uint64_t sequence, uint64_t row) {
    struct json_writer json = json_begin(stdout, check.page.texts);
    json_string(&json, "type", type);
    json_uint(&json, "sequence", sequence);
    json_uint(&json, "row", row);
    return json;
}

static void list_impossible(const struct impossible *found) {
    const struct removal *removal = &found->removal;
    if (asked.format == REPORT_JSONL) {
        struct json_writer json = begin_object("impossible", found->sequence, found->row);
        json_token(&json, found->token);
        json_string(&json, "stage", removal_name(removal, NULL));
        json_limit(&json, removal->limit);
        json_bool(&json, "tied", removal->tied);
        json_end(&json);
        return;
    }
    struct aligned_table *table = begin_line(found->sequence, found->row);
    aligned_token(table, found->token);
    aligned_add(table, "%s%s", found->stage, removal->tied ? ", in a tie" : "");
    aligned_add(table, "%s", limit_phrase(removal->limit).text);
}

static void list_held(void) {
    static struct {
        struct piece *at;
        size_t count, capacity;
    } room;
    const struct pieces *texts = check.page.texts;
    for (size_t i = 0; i < check.held.count; i++) {
        struct impossible *found = &check.held.at[i];
        must(array_grow(&room, (size_t)found->token + 1, &failure));
        room.at[found->token] = found->text;
        struct pieces own = {room.at, (uint32_t)found->token + 1};
        check.page.texts = found->text.bytes ? &own : NULL;
        list_impossible(found);
        check.page.texts = texts;
        free((char *)found->text.bytes);
    }
    check.held.count = 0;
}

static void list_mismatch(const struct row *row, const struct row_finding *finding) {
    static const char *const keys[] = {[MISMATCH_EXTRA] = "extra",
                                       [MISMATCH_MISSING] = "missing",
                                       [MISMATCH_WEIGHT] = "probability"};
    enum mismatch_kind kind = finding->mismatch.kind;
    if (asked.format == REPORT_JSONL) {
        struct json_writer json =
            begin_object("difference", check.cursor.sequence.number, row->number);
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
    struct aligned_table *table = begin_line(check.cursor.sequence.number, row->number);
    aligned_add(table, "%" PRIu32, finding->kept);
    aligned_add(table, "%" PRIu32, finding->chain_kept);
    aligned_token(table, finding->mismatch.token);
    if (kind == MISMATCH_EXTRA && finding->removal.fate == TOKEN_REMOVED) {
        aligned_add(table, "is kept, but %s removes it",
                    removal_name(&finding->removal, check.readings.claim.inspector.settings));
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
        struct json_writer json =
            begin_object("wrong_draw", check.cursor.sequence.number, row->number);
        json_token(&json, row->recorded);
        json_end(&json);
        return;
    }
    struct aligned_table *table = begin_line(check.cursor.sequence.number, row->number);
    aligned_skip(table);
    aligned_skip(table);
    aligned_token(table, row->recorded);
    aligned_add(table, "was drawn, but the processed row rules it out");
}

/* The sequences and their rows. */

static void check_draw(const struct row *row) {
    struct impossible found = {check.cursor.sequence.number, row->number, .token = row->recorded};
    enum judgement judgement = readings_add(&check.readings, row, &found.removal);
    if (judgement == ROW_BAD)
        cursor_bad_row(&check.cursor);
    else if (!claim_evidence()->unscored && !check.readings.claim.is_unfit)
        suspects_add_token(check.suspects, row);
    if (!row->masked_by)
        suspects_accept(check.suspects, row->recorded);
    check.has_lists |= row->list || check.cursor.sequence.header->text;
    if (judgement == ROW_BAD || found.removal.fate == TOKEN_KEPT || !list_has_room())
        return;
    found.text = copy_text(found.token);
    found.stage = removal_name(&found.removal, check.readings.claim.inspector.settings);
    *array_add(&check.held) = found;
    if (!check.has_lists && !readings_are_open(&check.readings))
        list_held();
}

/* A refused token is a draw too. Without it, the tokens that a grammar let pass are no fair sample.
 */
static void check_token(const struct row *row) {
    static struct row second;
    if (row->unmasked && row->unmasked->recorded != NO_TOKEN) {
        check_draw(row->unmasked);
        second = *row;
        second.unmasked = NULL;
        row = &second;
    }
    check_draw(row);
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

/* The rows before --rows give the history, as it was recorded. */
static bool pass_row(void *unused, const struct row *row) {
    (void)unused;
    if (check.row_audit) {
        row_audit_accept(check.row_audit, row->recorded);
        return true;
    }
    suspects_accept(check.suspects, row->recorded);
    return readings_pass(&check.readings, row);
}

/* After the first sequence's readings have started. */
static void start_report(void) {
    struct cursor *cursor = &check.cursor;
    struct inspector *inspector = &check.readings.claim.inspector;
    const struct settings *settings = inspector->settings;
    timings.started = true;
    if (asked.suspects) {
        variant_require_bounds(inspector->sampler->chain, cursor->sequence.header, "--suspects");
        check.suspects = suspects_new(cursor, !asked.processed);
    }
    if (asked.processed) {
        check.row_audit = row_audit_new(cursor, inspector, check.suspects, asked.processed,
                                        asked.processed_tensor);
        aligned_begin(&check.listing, &check.page, "rrrrll",
                      "sequence|row|keeps|should keep|token|what is wrong");
        return;
    }
    if (settings_given(settings, PARAM_SEED) && settings->engine && settings->engine->note)
        report_warning("%s", settings->engine->note);
    aligned_begin(&check.listing, &check.page, "rrlll",
                  "sequence|row|impossible token|removed by|which needs");
}

/* The suspects are changes to the first sequence's chain. */
static void require_first_chain(uint32_t vocab_size) {
    const struct sequence *sequence = &check.cursor.sequence;
    const struct settings *first = &check.first_settings, *own = &sequence->config.settings;
    if (vocab_size != sequence->header->vocab_size || !chains_run_alike(first, own) ||
        settings_compare_lists(first, own))
        die("--suspects: sequence %" PRIu64 " has another chain or model than the first; check it "
            "by itself",
            sequence->number);
}

/* `before` is the evidence at the start of the sequence. */
static void note_faults(const struct evidence *before) {
    const struct sequence *sequence = &check.cursor.sequence;
    const struct evidence *after = claim_evidence();
    const struct pieces *texts = check.page.texts;
    if (after->impossible > before->impossible || after->mismatches > before->mismatches ||
        after->process.max_log_e - before->process.max_log_e > log(BLAMED_RATIO))
        *array_add(&check.faulty) = (struct faulty_sequence){
            sequence->number, sequence->header->place, xprintf("%s", sequence->header->file)};
    if (!texts || before->mismatches || !after->mismatches)
        return;
    check.mismatch_texts = (struct pieces){xcalloc(texts->count, sizeof *texts->at), texts->count};
    for (uint32_t i = 0; i < texts->count; i++)
        check.mismatch_texts.at[i] = copy_text((int32_t)i);
}

static void check_sequence(void) {
    static uint32_t first_size;
    struct cursor *cursor = &check.cursor;
    const struct header *header = cursor->sequence.header;
    const char *unfit = cursor->sequence.unfit;
    if (unfit && header->unreplayable && !asked.processed)
        report_warning("%s: %s", cursor->sequence.name, unfit);
    else if (unfit && (header->args || !check.assumes_replay))
        die("%s", unfit);
    readings_start(&check.readings);
    check.page.texts = page_of(cursor).texts;
    if (check.sequences++ == 0) {
        first_size = header->vocab_size;
        start_report();
    } else if (check.suspects && !cursor->batch.choice.size) {
        require_first_chain(first_size);
    }
    struct evidence before = *claim_evidence();
    suspects_start(check.suspects);
    if (check.row_audit)
        row_audit_start(check.row_audit);
    bool sequential = check.row_audit ? check.readings.claim.inspector.sampler->chain->reads_history
                                      : readings_are_sequential(&check.readings);
    cursor_seek(cursor, sequential ? pass_row : NULL, NULL);
    for (const struct row *row; (row = check.readings.claim.inspector.row = cursor_next(cursor));)
        (check.row_audit ? check_processed : check_token)(row);
    if (check.row_audit)
        row_audit_end(check.row_audit);
    readings_end(&check.readings);
    note_faults(&before);
}

/* The suspects share the lists of the first sequence's settings, so the cursor may not free them.
 */
static bool next_sequence(void) {
    struct settings *settings = &check.cursor.sequence.config.settings;
    if (!check.suspects || check.sequences > 1 || check.cursor.batch.choice.size)
        return cursor_next_sequence(&check.cursor);
    check.first_settings = *settings;
    *settings = (struct settings){.engine = settings->engine, .seed = settings->seed};
    bool more = cursor_next_sequence(&check.cursor);
    if (!more)
        *settings = check.first_settings;
    return more;
}

/* The verdict. */

struct conclusion {
    enum verdict verdict;
    const struct reading *judged; /* the reading that the report is on */
    const struct reading *found;  /* another than the claim, which the tokens fit; or NULL */
    struct reason reason;         /* if it has a key, it stands in place of the findings */
};

static struct conclusion conclude_tokens(void) {
    const struct readings *readings = &check.readings;
    const struct reading *claim = &readings->claim;
    struct conclusion result = {VERDICT_CANNOT_TELL, .judged = claim};
    if (readings->misspelled) {
        result.reason = doubt_reasons[DOUBT_SPELLING];
        return result;
    }
    for (const struct reading *reading = claim; reading; reading = reading->next) {
        struct e_process *process = &audit_evidence(reading->audit)->process;
        double uses = sharing_uses(readings->sharing, process->rows);
        process->max_log_e /= uses;
        inference_discount(audit_inference(reading->audit), uses);
    }
    audit_finish(claim->audit);
    result.verdict = verdict_of(claim_evidence());
    const struct reading *found = result.verdict == VERDICT_FAILED ? readings_find(readings) : NULL;
    result.found = found;
    if (found && found->standing != STANDING_HINT) {
        bool settles = found->standing == STANDING_AS_GOOD &&
                       verdict_of(audit_evidence(found->audit)) == VERDICT_OK;
        result.verdict = settles ? VERDICT_OK : VERDICT_CANNOT_TELL;
        result.judged = settles ? found : claim;
        result.reason = settles ? result.reason : reading_reason(found);
    }
    if (result.verdict == VERDICT_FAILED && readings->lack) {
        result.verdict = VERDICT_CANNOT_TELL;
        result.found = NULL;
        result.reason = (struct reason){"lacks", "the chain needs something that the input lacks",
                                        readings->lack};
    }
    for (enum doubt doubt = 1; doubt < DOUBT_COUNT; doubt++)
        if (result.verdict == VERDICT_CANNOT_TELL && !result.reason.key && claim->unfit[doubt])
            result.reason = doubt_reasons[doubt];
    return result;
}

/* Whose seed gives the tokens. */
static const struct engine *version_found(const struct conclusion *result) {
    const struct reading *found = result->found;
    return found && found->kind == READING_VERSION && !result->reason.key ? found->engine : NULL;
}

static void print_reason_json(struct json_writer *json, const char *key, struct reason reason) {
    json_object(json, key);
    json_string(json, "key", reason.key);
    json_string(json, "text", reason.text);
    json_string(json, "remedy", reason.remedy);
    json_end(json);
}

static void print_json(const struct conclusion *result) {
    struct json_writer json = json_begin(stdout, check.page.texts);
    json_string(&json, "type", "summary");
    if (result->verdict == VERDICT_CANNOT_TELL)
        json_null(&json, "ok");
    else
        json_bool(&json, "ok", result->verdict == VERDICT_OK);
    if (check.row_audit)
        row_audit_print_json(&json, check.row_audit);
    else
        audit_print_json(&json, result->judged->audit, check.cursor.bad_rows,
                         version_found(result));
    if (result->reason.key)
        print_reason_json(&json, "reading", result->reason);
    else if (result->found)
        print_reason_json(&json, "reading", reading_reason(result->found));
    json_uint(&json, "sequences", check.sequences);
    if (check.cursor.batch.choice.size)
        json_uint(&json, "padding", check.cursor.batch.left_out);
    if (check.readings.shared_rows)
        json_uint(&json, "shared", check.readings.shared_rows);
    if (check.readings.tempered)
        json_string(&json, "lists", "temperature");
    json_array(&json, "at_fault");
    for (size_t i = 0; result->verdict == VERDICT_FAILED && i < check.faulty.count; i++) {
        json_object(&json, NULL);
        json_uint(&json, "sequence", check.faulty.at[i].number);
        json_string(&json, "file", check.faulty.at[i].file);
        json_uint(&json, "place", check.faulty.at[i].place);
        json_end(&json);
    }
    json_end(&json);
    if (check.suspects)
        suspects_print_json(&json, check.suspects);
    json_end(&json);
}

static void print_sequences(enum verdict verdict) {
    const struct batch *batch = &check.cursor.batch;
    printf("      That covers %s", counted(check.sequences, "sequence").text);
    if (batch->left_out)
        printf(check.readings.claim.inspector.settings->stop.count
                   ? ", without %s of padding"
                   : ", without %s that may be padding: --stop-token would tell",
               counted(batch->left_out, "row").text);
    puts(".");
    if (check.readings.shared_rows)
        printf("      They seem to share random numbers, so %s no evidence of the distribution.\n",
               phrase_of("%s %s", counted(check.readings.shared_rows, "token").text,
                         check.readings.shared_rows == 1 ? "is" : "are")
                   .text);
    if (verdict != VERDICT_FAILED)
        return;
    if (check.faulty.count == 0)
        puts("      No one sequence is at fault: only together are they too unlikely.");
    for (size_t i = 0; i < check.faulty.count && i < MOST_NAMED; i++) {
        const struct faulty_sequence *faulty = &check.faulty.at[i];
        printf("      Sequence %" PRIu64 " is at fault", faulty->number);
        if (faulty->place != faulty->number && !batch->choice.size) {
            printf(": number %" PRIu64 " in ", faulty->place);
            text_shell(stdout, faulty->file);
        }
        puts(".");
    }
    if (check.faulty.count > MOST_NAMED)
        printf("      So are %zu more, which --format jsonl names.\n",
               check.faulty.count - MOST_NAMED);
}

static void print_tokens(const struct conclusion *result) {
    const struct reading *judged = result->judged, *found = result->found;
    if (result->reason.key) {
        if (found)
            inference_print(&check.page, audit_inference(judged->audit));
        page_paragraph(&check.page);
        printf(
            found
                ? "?     Cannot tell: the tokens do not fit the claim, but they may if\n      %s.\n"
                : "?     Cannot tell: %s.\n",
            result->reason.text);
        printf("      To settle it: %s.\n", result->reason.remedy);
        return;
    }
    audit_print(&check.page, judged->audit, judged == found ? NULL : version_found(result));
    for (enum doubt doubt = 1; doubt < DOUBT_COUNT; doubt++)
        if (judged->unfit[doubt])
            printf("      %s could not be judged: %s.\n", counted(judged->unfit[doubt], "row").text,
                   doubt_reasons[doubt].text);
    if (judged == found && found->engine)
        printf("      That is with --as %s, which the claim leaves open.\n", found->engine->name);
    else if (judged == found)
        printf("      That is if %s.\n", reading_reason(found).text);
    else if (found && found->kind == READING_ORDER)
        puts(
            "      They fit with the temperature before the cuts: --as or --samplers claims that.");
    if (check.readings.tempered)
        puts(
            "      The lists have the temperature and penalties in them, so those are not tested.");
}

static void print_text(const struct conclusion *result) {
    if (check.row_audit)
        row_audit_print(&check.page, check.row_audit);
    else
        print_tokens(result);
    if (has_several_sequences())
        print_sequences(result->verdict);
    if (check.suspects)
        suspects_print(&check.page, check.suspects, claim_evidence());
}

static enum status conclude(void) {
    const struct cursor *cursor = &check.cursor;
    const struct reading *claim = &check.readings.claim;
    struct evidence *evidence = claim_evidence();
    evidence->outbid = check.suspects && suspects_finish(check.suspects);
    struct conclusion result = check.row_audit
                                   ? (struct conclusion){.verdict = verdict_of(evidence), claim}
                                   : conclude_tokens();
    if (result.verdict == VERDICT_FAILED)
        list_held();
    aligned_end(&check.listing);
    cursor_check(cursor);
    if (!check.row_audit && !result.reason.key && evidence->judged + unjudged_count(evidence) == 0)
        die(cursor->batch.choice.size
                ? "no row is left to check: all may be padding, or outside --rows; give the id "
                  "that ends a text with --stop-token"
                : "no row has a recorded token to check; give the engine's ids with --recorded "
                  "FILE");
    if (check.mismatch_texts.at)
        check.page.texts = &check.mismatch_texts;
    (asked.format == REPORT_JSONL ? print_json : print_text)(&result);

    bool failed = result.verdict == VERDICT_FAILED;
    if (check.row_audit ? failed : asked.infer && !result.reason.key)
        warn_of_prompt(cursor, claim->inspector.sampler);
    if (failed && !check.row_audit && !has_several_sequences())
        audit_warn_of_padding(claim->audit, cursor);
    if (result.reason.key)
        die("cannot tell; %s", result.reason.remedy);
    if (result.verdict == VERDICT_CANNOT_TELL)
        die("cannot tell: %s could be judged; the report says why",
            evidence->judged ? "not every row" : "no row");
    return cursor->bad_rows ? STATUS_ERROR : failed ? STATUS_DIFFERENT : STATUS_OK;
}

/* Then the recorded chain is the claim. Tokens from elsewhere did not come from it. */
static bool claims_nothing(void) {
    const struct cursor_options *given = &options.cursor;
    for (size_t i = 0; i < given->chain.count; i++)
        if (strcmp(given->chain.at[i].name, "stop-token") != 0)
            return false;
    return !given->input.recorded && !given->input.runner && !given->sequences;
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
    struct input_options *input = &options.cursor.input;
    input->split = input->reads_ahead = options.cursor.takes_unfit = true;
    check.assumes_replay = !input->replay && claims_nothing();
    input->replay |= check.assumes_replay;
    cursor_open(&check.cursor, &options.cursor);
    check.page = page_of(&check.cursor);
    check.readings =
        (struct readings){&check.cursor, asked.lists, asked.infer, .only_claim = asked.processed};
    do
        check_sequence();
    while (next_sequence());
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
    {"lists", 0, LISTS_CHOICES, "what a server has applied before it took its lists",
     .choice = &asked.lists},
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
