/* check --processed: reads another sampler's processed rows beside the raw ones, and judges them.
 */
#include "check/private.h"

/* Weights that saving has moved by more nats than this are no base for a test of the draw. */
#define MOST_DRAW_ERROR 0.01

/* A whole vocabulary of tokens so far below the top is drawn less than once in 1e10 rows. */
#define NEVER_DRAWN_NATS 40

/* Probabilities that add up to less have lost more than rounding could take. */
#define SHORT_TOTAL 0.98

struct row_audit {
    struct cursor *cursor; /* of the raw rows */
    const struct inspector *inspector;
    struct suspects *suspects;

    char *path;
    struct input *input;
    struct row_buffer buffer;
    struct processed processed; /* the latest row */

    double noise;
    bool raw_is_exact; /* --noise 0 says, or some row has shown, that the raw logits are those that
                          the sampler saw */
    bool lost_history; /* an earlier row of the sequence has no recorded token */
    struct evidence evidence;
    uint64_t draws;      /* that were tested */
    uint64_t short_rows; /* whose probabilities add up to less than 1 */
    double least_total;
};

/* The processed rows. */

static void open_input(struct row_audit *audit, const char *tensor) {
    const struct cursor *cursor = audit->cursor;
    const struct input_options *raw = &cursor->options.input;
    /* The other options describe only the raw rows. Values are taken as they are stored. */
    struct input_options wanted = {
        .files = &audit->path,
        .file_count = 1,
        .processed = true,
        .tensor = tensor,
        .values = VALUES_LOGITS,
        .steps = cursor->batch.choice.size ? 0 : input_recorded_count(cursor->input),
        .vocab_size = raw->vocab_size,
        .has_dtype = raw->has_dtype,
        .dtype = raw->dtype,
        .batch = raw->batch,
        .has_batch_axis = raw->has_batch_axis,
        .batch_axis = raw->batch_axis,
        .hooks = raw->hooks};
    must_in(audit->input = input_open(&wanted, &failure), "--processed");
    const struct header *header = input_header(audit->input);
    if (header->partial)
        die("--processed: %s lists only the leading tokens of each row; save whole rows",
            audit->path);
    uint64_t steps =
        cursor->batch.choice.size ? batch_count_steps(&cursor->batch, audit->input) : 0;
    if (steps != cursor->batch.steps)
        die("--processed has %" PRIu64 " steps, but the raw rows have %" PRIu64, steps,
            cursor->batch.steps);
}

struct row_audit *row_audit_new(struct cursor *cursor, const struct inspector *inspector,
                                struct suspects *suspects, const char *path, const char *tensor) {
    struct row_audit *audit = xcalloc(1, sizeof *audit);
    *audit = (struct row_audit){.cursor = cursor,
                                .inspector = inspector,
                                .suspects = suspects,
                                .path = xprintf("%s", path),
                                .least_total = 1};
    open_input(audit, tensor);
    if (flags_get(&cursor->options.chain, "seed"))
        report_warning("with --processed, the seed is not tested");
    audit->noise = noise_given(inspector->sampler->chain);
    audit->raw_is_exact = noise_option && audit->noise == 0;
    audit->processed = processed_new(cursor->sequence.header->vocab_size);
    return audit;
}

struct evidence *row_audit_evidence(struct row_audit *audit) {
    return &audit->evidence;
}

void row_audit_start(struct row_audit *audit) {
    struct batch_choice choice = audit->cursor->batch.choice;
    const struct header *header = audit->cursor->sequence.header;
    uint32_t size = input_header(audit->input)->vocab_size;
    variant_require_bounds(audit->inspector->sampler->chain, header, "--processed");
    if (size != header->vocab_size)
        die("--processed: %s has %u values a row, but the raw rows have %u", audit->path, size,
            header->vocab_size);
    audit->lost_history = false;
    if (choice.size && !input_restart(audit->input, choice, &failure))
        cursor_fail(audit->cursor);
}

/* Rows with numbers of their own, as in a slice, pair by number. Others pair by position. */
static bool read_row(struct row_audit *audit, uint64_t number) {
    uint64_t wanted =
        input_header(audit->input)->first_row ? number : number - audit->cursor->input_start;
    if (input_position(audit->input) > wanted)
        return fail(&failure, "%s starts after row %" PRIu64 "; choose its rows with --rows",
                    audit->path, number);
    enum input_status status = input_skip_to(audit->input, wanted, &failure)
                                   ? input_next(audit->input, &audit->buffer, &failure)
                                   : INPUT_ERROR;
    if (status == INPUT_END)
        return fail(&failure,
                    "%s ends before row %" PRIu64 "; if the raw rows include the prompt's, they "
                    "do not match the tokens",
                    audit->path, number);
    if (status == INPUT_ROW && audit->buffer.row.list)
        return fail(&failure, "row %" PRIu64 " lists only its leading tokens", number);
    return status == INPUT_ROW;
}

/* --keep-going does not pass over an error of the input. */
static void stop_rows(struct row_audit *audit) {
    error_prefix(&failure, "--processed");
    cursor_fail(audit->cursor);
}

void row_audit_end(struct row_audit *audit) {
    const struct cursor *cursor = audit->cursor;
    if (cursor->failed || !cursor->input_ended || input_has_next(cursor->input))
        return;
    enum input_status status = input_next(audit->input, &audit->buffer, &failure);
    if (status == INPUT_ROW)
        error_set(&failure,
                  "%s has more rows than the raw input, so they may be out of step; to compare "
                  "the first ones, give --rows",
                  audit->path);
    if (status != INPUT_END)
        stop_rows(audit);
}

/* Judging a row. */

static struct row_mismatch compare(struct row_audit *audit, enum dtype arithmetic, double noise) {
    const struct inspector *inspector = audit->inspector;
    struct variant claim = {.sampler = inspector->sampler,
                            .top_only = settings_are_greedy(inspector->settings),
                            .arithmetic = arithmetic,
                            .noise = noise};
    return processed_compare(&audit->processed, claim, inspector->workspace, inspector->row);
}

static bool read_as(struct row_audit *audit, bool logits) {
    return processed_read(&audit->processed, &audit->buffer.row,
                          is_printed(input_header(audit->input)), logits);
}

/* A row with no negative value may be logits all the same. Once read, it is known to be good. */
static struct row_mismatch compare_both_readings(struct row_audit *audit, double noise) {
    struct row_mismatch mismatch = compare(audit, DTYPE_F32, noise);
    if (mismatch.kind == MISMATCH_NONE || !audit->processed.probabilities)
        return mismatch;
    read_as(audit, true);
    struct row_mismatch as_logits = compare(audit, DTYPE_F32, noise);
    if (as_logits.kind == MISMATCH_NONE)
        return as_logits;
    read_as(audit, false);
    return mismatch;
}

static bool fits_with_noise(void *audit, double noise) {
    return compare_both_readings(audit, noise).kind == MISMATCH_NONE;
}

/* Raw logits in half precision or in text are the model's own, or were rounded when they were
 * saved. Weights that agree to float32 prove the first. */
static bool may_be_rounded_logits(struct row_audit *audit) {
    enum dtype precision = row_precision(audit->inspector->row);
    if (precision == DTYPE_F32 && is_printed(audit->cursor->sequence.header))
        precision = DTYPE_F16;
    return precision != DTYPE_F32 && !audit->raw_is_exact &&
           compare(audit, precision, audit->noise).kind <= MISMATCH_UNKNOWN;
}

static bool describe(struct row_audit *audit, struct row_finding *finding) {
    int32_t token = finding->mismatch.token;
    struct sample_sampler cases[2];
    sampler_xtc_cases(audit->inspector->sampler, cases);
    struct inspector inspector = inspector_view(audit->inspector, &cases[0]);
    struct ranking *kept = inspector_removal(&inspector, token, &finding->removal)
                               ? inspector_final(&inspector)
                               : NULL;
    if (!kept)
        return false;
    finding->chain_kept = ranking_count(kept);
    finding->chain_p = ranking_p(kept, token);
    processed_load(&audit->processed, kept);
    finding->kept = audit->processed.count;
    finding->p = ranking_p(kept, token);
    return true;
}

/* Returns false if the recorded token cannot be drawn from the processed row. The tokens of a dump
 * may be those of another sampler than the one under test, so only given ones are tested. */
static bool test_draw(struct row_audit *audit) {
    const struct inspector *inspector = audit->inspector;
    const struct cursor_options *given = &audit->cursor->options;
    struct processed *processed = &audit->processed;
    struct e_process *process = &audit->evidence.process;
    struct ranking *ranking = inspector->workspace->ranking;
    int32_t token = inspector->row->recorded;
    if (token == NO_TOKEN || !(given->input.recorded || given->sequences))
        return true;
    audit->draws++;
    if (!processed->is_kept[token])
        return processed->floor >= -NEVER_DRAWN_NATS && (ranking = inspector_final(inspector)) &&
               ranking_logit(ranking, token) > -INFINITY;
    processed_load(processed, ranking);
    if (settings_are_greedy(inspector->settings))
        return ranking_logit(ranking, token) == ranking_top(ranking).logit;
    if (processed->worst_error <= MOST_DRAW_ERROR) {
        struct scores scores =
            e_process_scores(process, ranking, e_process_last_token(ranking), token);
        e_process_add(process, &scores, NULL, token);
    }
    return true;
}

/* Fails if either row is bad. */
static bool judge(struct row_audit *audit, struct row_finding *finding) {
    struct evidence *evidence = &audit->evidence;
    struct row_mismatch *mismatch = &finding->mismatch;
    if (audit->inspector->row->list)
        return fail(&failure,
                    "--processed needs full rows, and this one lists only its leading tokens");
    if (!inspector_kept(audit->inspector, 0))
        return false;
    if (audit->lost_history) {
        evidence->unjudged[UNJUDGED_NO_HISTORY]++;
        return true;
    }
    if (!read_as(audit, false))
        return fail_in(&failure, "its processed row");
    *mismatch = compare_both_readings(audit, audit->noise);
    finding->wrong_draw = !test_draw(audit);
    evidence->impossible += finding->wrong_draw;
    if (finding->wrong_draw)
        evidence->noise_needed = INFINITY;
    if (audit->processed.total < SHORT_TOTAL && audit->processed.floor < -10) {
        audit->short_rows++;
        audit->least_total = fmin(audit->least_total, audit->processed.total);
    }
    audit->raw_is_exact |= mismatch->exact_weights;
    bool unknown = mismatch->kind == MISMATCH_UNKNOWN;
    if (unknown || (mismatch->kind && may_be_rounded_logits(audit))) {
        evidence->unjudged[unknown ? UNJUDGED_TOO_CLOSE : UNJUDGED_ROUNDED_LOGITS]++;
        mismatch->kind = MISMATCH_NONE;
        return true;
    }
    evidence->judged++;
    if (mismatch->kind == MISMATCH_NONE)
        return true;
    evidence->mismatches++;
    if (!describe(audit, finding))
        return false;
    noise_find(evidence, fits_with_noise, audit);
    /* That may have read the row as logits, and the suspects need it as it was. */
    return read_as(audit, false);
}

void row_audit_accept(struct row_audit *audit, int32_t token) {
    struct sample_sampler *sampler = audit->inspector->sampler;
    audit->lost_history |= token == NO_TOKEN && sampler->chain->reads_history;
    must(token == NO_TOKEN || sampler_accept(sampler, token, true, &failure));
    suspects_accept(audit->suspects, token);
}

bool row_audit_add(struct row_audit *audit, struct row_finding *finding) {
    const struct row *row = audit->inspector->row;
    *finding = (struct row_finding){0};
    if (!read_row(audit, row->number)) {
        stop_rows(audit);
        return false;
    }
    bool good = judge(audit, finding);
    if (good)
        suspects_add_processed(audit->suspects, &audit->processed, row);
    else
        cursor_bad_row(audit->cursor);
    row_audit_accept(audit, row->recorded == NO_TOKEN ? audit->buffer.row.recorded : row->recorded);
    return good && (finding->mismatch.kind != MISMATCH_NONE || finding->wrong_draw);
}

/* The report. */

void row_audit_print(struct page *page, const struct row_audit *audit) {
    const struct evidence *evidence = &audit->evidence;
    if (e_process_rejects(&evidence->process))
        tests_print(page, &evidence->process);
    page_paragraph(page);
    if (verdict_of(evidence) == VERDICT_CANNOT_TELL) {
        puts("?     Cannot tell whether the processed rows came from the chain.");
    } else {
        page_mark(page, evidence->mismatches);
        if (evidence->mismatches)
            printf("%" PRIu64 " of %s %s from the chain.\n", evidence->mismatches,
                   counted(evidence->judged, "processed row").text,
                   evidence->mismatches == 1 ? "differs" : "differ");
        else
            printf("No processed row differs from the chain, of %" PRIu64 ".\n", evidence->judged);
    }
    noise_print(evidence);
    unjudged_print(evidence);
    if (audit->short_rows)
        printf("      In %s the probabilities add up to less than 1, as little as %.3g: they were\n"
               "      not renormalised after a cut. That is right only if the draw divides by "
               "their sum.\n",
               counted(audit->short_rows, "row").text, audit->least_total);
    if (audit->draws == 0)
        return;
    page_mark(page, evidence->impossible);
    if (evidence->impossible)
        printf("%" PRIu64 " of %s cannot be drawn from the processed rows.\n", evidence->impossible,
               counted(audit->draws, "token").text);
    else
        printf("Each token can be drawn from its processed row, of %" PRIu64 ".\n", audit->draws);
    tests_print_verdict(page, &evidence->process, evidence->impossible, "the processed rows");
}

void row_audit_print_json(struct json_writer *json, const struct row_audit *audit) {
    const struct evidence *evidence = &audit->evidence;
    json_uint(json, "rows", evidence->judged);
    json_uint(json, "differing", evidence->mismatches);
    json_uint(json, "not_renormalised", audit->short_rows);
    json_uint(json, "bad_rows", audit->cursor->bad_rows);
    noise_print_json(json, evidence);
    unjudged_print_json(json, evidence);
    json_uint(json, "tokens", audit->draws);
    json_uint(json, "wrong_draws", evidence->impossible);
    tests_print_json(json, &evidence->process);
}
