#include "check/check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static bool refuse_without(const struct flags *flags, const char *flag, const char *needed,
                           struct error *error) {
    return !flags_get(flags, flag) || flags_get(flags, needed) ||
           fail(error, "--%s needs --%s FILE", flag, needed);
}

/* Zeroed, it may be closed. It must not be moved once open. */
struct check_input {
    struct session *session;

    /* --sequences. Without it, `size` is 0, and there is one sequence: that of the session. */
    struct ids table;
    size_t length;             /* of each sequence in the table */
    uint64_t size, steps;      /* of the batch */
    uint64_t first, end;       /* the sequences that --batch asks for */
    int axis;                  /* --batch-axis, or -1 */
    int64_t padding;           /* --skip-padding, or -1 */
    struct ids prompt, tokens; /* of the sequence at hand; they point into the table */
    uint64_t end_row;          /* of --rows */
    uint64_t left_out;         /* rows after the end of a text */

    /* --processed */
    struct input *processed;
    char *path;
    struct row_buffer buffer;
};

static bool plan_batch(struct check_input *input, const struct flags *given, bool all,
                       struct flags *flags, struct error *error) {
    int64_t chosen = 0;
    if (flags_get(given, "recorded") || flags_get(given, "prompt-ids"))
        return fail(error, "--sequences holds the prompts and the tokens, so leave out --recorded "
                           "and --prompt-ids");
    if (!batch_ids_load(&input->table, &input->length, flags_get(given, "sequences"), error))
        return fail_in(error, "--sequences");
    input->size = input->table.count / input->length;
    if (!flags_choice(given, "batch-axis", "0|1", &input->axis, error) ||
        !flags_integer(given, "skip-padding", 0, MAX_VOCAB_SIZE, &input->padding, error) ||
        (!all && !flags_integer(given, "batch", 0, (int64_t)input->size - 1, &chosen, error)))
        return false;
    input->first = (uint64_t)chosen;
    input->end = all || !flags_get(given, "batch") ? input->size : input->first + 1;
    /* Any array opens with these. check_input_choose then picks the axis and the sequence. */
    return flags_add(flags, "batch", "0", error) && flags_add(flags, "batch-axis", "0", error);
}

/* Before the session is opened. Gives the flags to open it with. */
static bool check_input_plan(struct check_input *input, const struct flags *given,
                             struct flags *flags, struct error *error) {
    const char *batch = flags_get(given, "batch");
    bool all = batch && strcasecmp(batch, "all") == 0;
    *input = (struct check_input){.end = 1, .axis = -1, .padding = -1};
    if (!refuse_without(given, "skip-padding", "sequences", error) ||
        !refuse_without(given, "processed-tensor", "processed", error) ||
        !flags_extend(flags, given, error))
        return false;
    if (flags_get(given, "sequences"))
        return plan_batch(input, given, all, flags, error);
    return !all || fail(error, "--batch all needs --sequences FILE, with the ids that generate() "
                               "returned; to check one sequence, give its number");
}

static bool open_processed(struct check_input *input, const char *path, struct error *error) {
    const struct session *session = input->session;
    const struct header *raw = session->header;
    struct input_options options = {.files = &input->path,
                                    .file_count = 1,
                                    .processed = true,
                                    .steps = input_recorded_count(session->input),
                                    .hooks = session->input_options.hooks};
    if (!(input->path = strdup(path)))
        return fail_memory(error);
    if (!read_input_flags(&session->flags, &options, error))
        return false;
    /* These describe only the raw rows. Processed values are taken as they are stored. */
    options.tensor = flags_get(&session->flags, "processed-tensor");
    options.ids = NULL;
    options.skip_bytes = 0;
    options.values = VALUES_LOGITS;
    if (!(input->processed = input_open(&options, error)))
        return false;
    const struct header *header = input_header(input->processed);
    if (header->partial)
        return fail(error, "%s lists only the leading tokens of each row; save whole rows", path);
    return header->vocab_size == raw->vocab_size ||
           fail(error, "%s has %u values a row, but the raw rows have %u", path, header->vocab_size,
                raw->vocab_size);
}

static bool count_steps(struct check_input *input, struct input *rows, uint64_t *steps,
                        struct error *error) {
    if (!input_is_stored(rows))
        return fail(error, "--sequences reads the rows once for each sequence, so they must be in "
                           "a file, not a pipe");
    if (!input_restart(rows, (struct batch_choice){input->first, input->size, input->axis, NULL},
                       error) ||
        !input_skip_to(rows, INT64_MAX, error))
        return false;
    *steps = input_position(rows) - input_header(rows)->first_row;
    return true;
}

static void point_at(struct check_input *input, uint64_t sequence) {
    int32_t *start = input->table.at + sequence * input->length;
    int32_t *tokens = start + (input->length - input->steps);
    while (start < tokens && *start == input->padding)
        start++;
    input->prompt = (struct ids){.at = start, .count = (size_t)(tokens - start)};
    input->tokens = (struct ids){.at = tokens, .count = input->steps};
}

static bool open_batch(struct check_input *input, struct error *error) {
    struct session *session = input->session;
    uint64_t processed_steps = 0;
    if (input->size > 1 && settings_given(&session->config.settings, PARAM_SEED))
        return fail(error, "--seed: the sequences of a batch share a generator, so their draws "
                           "cannot be repeated; leave it out");
    if (!count_steps(input, session->input, &input->steps, error) ||
        (input->processed && !count_steps(input, input->processed, &processed_steps, error)))
        return false;
    if (input->processed && processed_steps != input->steps)
        return fail(error, "--processed has %" PRIu64 " steps, but the raw rows have %" PRIu64,
                    processed_steps, input->steps);
    if (input->steps > input->length)
        return fail(error,
                    "--sequences has %zu ids a sequence, but the rows have %" PRIu64 " steps",
                    input->length, input->steps);
    for (size_t i = 0; i < input->table.count; i++)
        if (input->table.at[i] >= (int32_t)session->header->vocab_size)
            return fail(error, "--sequences: there is no token %d in a row of %u",
                        input->table.at[i], session->header->vocab_size);
    point_at(input, input->first);
    session->context.prompt = session->resumed.prompt = &input->prompt;
    input->end_row = session->end_row;
    return true;
}

/* After that, and before a sampler is made: the session's context gets the first prompt. */
static bool check_input_open(struct check_input *input, struct session *session,
                             struct error *error) {
    const char *path = flags_get(&session->flags, "processed");
    input->session = session;
    if (path && !open_processed(input, path, error))
        return fail_in(error, "--processed");
    return input->size == 0 || open_batch(input, error);
}

static void check_input_close(struct check_input *input) {
    ids_free(&input->table);
    row_buffer_free(&input->buffer);
    input_close(input->processed);
    free(input->path);
}

/* A text ends with its first stop id. If no stop id is known, the last id and its repeats may be
 * padding, which was not sampled. A lone sequence has no padding. */
static uint64_t text_length(const struct check_input *input) {
    const struct id_set *stop = &input->session->config.settings.stop;
    const int32_t *tokens = input->tokens.at;
    uint64_t length = input->steps;
    for (uint64_t i = 0; i < input->steps; i++)
        if (id_set_has(stop, tokens[i]))
            return i + 1;
    while (!stop->count && input->size > 1 && length &&
           tokens[length - 1] == tokens[input->steps - 1])
        length--;
    return length;
}

/* Goes to the first row of a sequence of the batch, and ends the session's rows where its text
 * ends. */
static bool check_input_choose(struct check_input *input, uint64_t sequence, struct error *error) {
    struct session *session = input->session;
    struct batch_choice choice = {sequence, input->size, input->axis, &input->tokens};
    point_at(input, sequence);
    uint64_t length = text_length(input), end = session->header->first_row + length;
    input->left_out += input->steps - length;
    session->next_row = session->header->first_row;
    session->end_row = end < input->end_row ? end : input->end_row;
    return input_restart(session->input, choice, error) &&
           (!input->processed || input_restart(input->processed, choice, error));
}

/* Rows with numbers of their own, as in a cut, pair by number. Others pair by position. */
static uint64_t processed_number(const struct check_input *input, uint64_t number) {
    return input_header(input->processed)->first_row ? number
                                                     : number - input->session->header->first_row;
}

/* Reads the processed form of a raw row into `buffer`. */
static bool check_input_processed(struct check_input *input, uint64_t number, struct error *error) {
    uint64_t wanted = processed_number(input, number);
    if (input_position(input->processed) > wanted)
        return fail(error,
                    "--processed: %s starts after row %" PRIu64 "; choose its rows with --rows",
                    input->path, number);
    enum input_status status = input_skip_to(input->processed, wanted, error)
                                   ? input_next(input->processed, &input->buffer, error)
                                   : INPUT_ERROR;
    if (status == INPUT_END)
        return fail(error,
                    "--processed: %s ends before row %" PRIu64 "; if the raw rows include "
                    "the prompt's, they do not match the tokens",
                    input->path, number);
    if (status == INPUT_ROW && input->buffer.row.list)
        return fail(error, "--processed: row %" PRIu64 " lists only its leading tokens", number);
    return status == INPUT_ROW || fail_in(error, "--processed");
}

/* After the last raw row: fails if that was the input's last, and more processed rows follow. */
static bool check_input_end(struct check_input *input, struct error *error) {
    if (!input->processed || !input->session->runner_ended)
        return true;
    enum input_status status = input_next(input->processed, &input->buffer, error);
    if (status == INPUT_ROW)
        return fail(error,
                    "--processed: %s has more rows than the raw input, so they may be out "
                    "of step; to compare the first ones, give --rows",
                    input->path);
    return status == INPUT_END || fail_in(error, "--processed");
}

/* sample check: tests whether recorded tokens, or processed rows, came from a chain. */

struct check {
    struct analysis analysis;
    struct check_input input;
    int64_t sequence; /* at hand, or NO_SEQUENCE */

    struct audit audit;         /* without --processed */
    struct row_audit row_audit; /* with it */
    struct suspects suspects;   /* none without --suspects */
    char *shared_flags;
    struct version_search search;
    bool any_version; /* the input names none, so the report is on the one that fits */

    bool stopped; /* by `fatal`, an error that --keep-going does not pass over */
    struct error fatal;

    int64_t most_listed; /* -1 for all */
    uint64_t listed;
    struct aligned_table listing;
    struct {
        struct impossible *at; /* held back, since a later row may show that the lists are bad */
        size_t count, capacity;
    } held;
};

static void list_impossible(struct check *check, const struct impossible *found) {
    if (check->analysis.json)
        impossible_print_json(check->analysis.page.texts, found);
    else
        impossible_add(&check->listing, check->audit.inspector->settings, found);
}

static bool check_token(void *context, const struct row_buffer *buffer, struct error *error) {
    struct check *check = context;
    struct audit *audit = &check->audit;
    const struct row *row = &buffer->row;
    struct impossible found = {
        .sequence = check->sequence, .row = row->number, .token = row->recorded};
    version_search_row(&check->search, row);
    bool good = audit_row(audit, &found.removal, error);
    if (good && check->suspects.count && !row->list)
        suspects_add_token(&check->suspects, row);
    if (!suspects_accept(&check->suspects, row->recorded, error) || !good ||
        !row_buffer_intact(buffer, error))
        return false;
    if (found.removal.fate == TOKEN_KEPT || audit->impossible > (uint64_t)check->most_listed)
        return true;
    if (!audit->list_faults.lists && !check->any_version)
        list_impossible(check, &found);
    else if (array_grow(&check->held, 1, error))
        check->held.at[check->held.count++] = found;
    else
        return false;
    return true;
}

static bool judge_processed(struct check *check, const struct row_buffer *buffer,
                            struct error *error) {
    const struct analysis *analysis = &check->analysis;
    const struct inspector *inspector = analysis->inspectors;
    struct row_finding finding;
    if (inspector->row->list)
        return fail(error,
                    "--processed needs full rows, and this one lists only its leading tokens");
    if (!inspector_kept(inspector, 0, error))
        return false;
    if (!row_audit_add(&check->row_audit, &check->input.buffer.row, &finding, error))
        return fail_in(error, "its processed row");
    if (check->suspects.count)
        suspects_add_processed(&check->suspects, &check->row_audit.processed, inspector->row);
    if (!row_buffer_intact(buffer, error))
        return false;
    if (!(finding.difference.kind || finding.wrong_draw) ||
        ++check->listed > (uint64_t)check->most_listed)
        return true;
    if (analysis->json)
        row_finding_print_json(analysis->page.texts, check->sequence, inspector->row, &finding);
    else
        row_finding_add(&check->listing, inspector->settings, check->sequence, inspector->row,
                        &finding);
    return true;
}

static bool check_processed(void *context, const struct row_buffer *buffer, struct error *error) {
    struct check *check = context;
    if (!check_input_processed(&check->input, buffer->row.number, &check->fatal)) {
        check->stopped = true;
        check->analysis.session.end_row = 0;
        return true;
    }
    bool good = judge_processed(check, buffer, error);
    int32_t token = buffer->row.recorded;
    token = token == NO_TOKEN ? check->input.buffer.row.recorded : token;
    return row_audit_accept(&check->row_audit, token, error) &&
           suspects_accept(&check->suspects, token, error) && good;
}

/* The claim's flags that are lists, which every suspect has too. */
static bool find_shared_flags(struct check *check, struct error *error) {
    const struct flags *flags = &check->analysis.session.config.flags;
    size_t length;
    FILE *out = open_memstream(&check->shared_flags, &length);
    for (const struct flag *flag = flags->at; out && flag && flag < flags->at + flags->count;
         flag++) {
        enum param param = param_named(flag->name);
        if (strcmp(flag->name, "ignore-eos") == 0) {
            fputs(" --ignore-eos", out);
        } else if (param != PARAM_COUNT && param_info(param)->adds_up) {
            fprintf(out, " --%s ", flag->name);
            text_shell(out, flag->value);
        }
    }
    return (out && fclose(out) == 0) || fail_memory(error);
}

static bool prepare_suspects(struct check *check, struct error *error) {
    const struct session *session = &check->analysis.session;
    const struct inspector *inspector = check->analysis.inspectors;
    return chain_can_be_bounded(inspector->sampler->chain, session_audit_input(session),
                                "--suspects", error) &&
           suspects_open(&check->suspects, &session->config.settings, inspector->context,
                         !check->input.processed, error) &&
           find_shared_flags(check, error);
}

/* The tokens of a dump may be those of another sampler than the one under test, so the draw is
 * tested only on tokens that were given for it. */
static bool prepare_processed(struct check *check, const struct flags *flags, struct error *error) {
    struct analysis *analysis = &check->analysis;
    if (flags_get(flags, "infer"))
        return fail(error, "--infer works on tokens, so leave out --processed, or use --suspects");
    if (flags_get(flags, "seed"))
        session_warn(&analysis->session, "with --processed, the seed is not tested");
    struct row_audit_input input = {
        .raw_printed = strcmp(analysis->session.header->format, "text") == 0,
        .processed_printed = strcmp(input_header(check->input.processed)->format, "text") == 0,
        .tests_draw = flags_get(flags, "recorded") || check->input.size};
    row_findings_begin(&check->listing, &analysis->page);
    return chain_can_be_bounded(analysis->inspectors->sampler->chain,
                                session_audit_input(&analysis->session), "--processed", error) &&
           row_audit_init(&check->row_audit, analysis->inspectors, input, error);
}

static bool prepare_tokens(struct check *check, const struct flags *flags, struct error *error) {
    struct analysis *analysis = &check->analysis;
    if (!check->suspects.count &&
        !session_search_versions(&analysis->session, &check->search, error))
        return false;
    check->any_version = session_lacks_version(&analysis->session, flags);
    audit_init(&check->audit, analysis->inspectors, flags_get(flags, "infer"),
               session_audit_input(&analysis->session));
    const struct engine *engine = analysis->inspectors->settings->engine;
    if (check->audit.seeded && engine && engine->note)
        session_warn(&analysis->session, "%s", engine->note);
    impossible_begin(&check->listing, &analysis->page);
    return true;
}

static bool prepare(struct check *check, const struct arguments *arguments, struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct analysis *analysis = &check->analysis;
    struct flags opening = {0};
    bool ok = flags_integer(flags, "list", -1, INT64_MAX, &check->most_listed, error) &&
              check_input_plan(&check->input, flags, &opening, error) &&
              analysis_open(analysis, &opening, arguments->files.at, arguments->files.count, false,
                            error) &&
              check_input_open(&check->input, &analysis->session, error);
    flags_free(&opening);
    if (!ok)
        return false;
    /* Where no usable token was recorded, the history follows a drawn one. */
    struct settings *settings = &analysis->session.config.settings;
    if (!settings_given(settings, PARAM_SEED))
        settings->seed = DEFAULT_SEED;
    session_allow_lacks(&analysis->session);
    return analysis_start(analysis, error) &&
           (!flags_get(flags, "suspects") || prepare_suspects(check, error)) &&
           (check->input.processed ? prepare_processed : prepare_tokens)(check, flags, error);
}

/* Goes to the first of --rows. Suspects and processed rows need the tokens before it, as they were
 * recorded. */
static bool seek(struct check *check, struct error *error) {
    struct session *session = &check->analysis.session;
    struct inspector *inspector = check->analysis.inspectors;
    if (!(check->input.processed || check->suspects.count) ||
        !inspector->sampler->chain->reads_history)
        return session_seek_versions(session, inspector->sampler, &check->search, error);
    struct row_buffer buffer = {0};
    bool ok = true;
    while (ok && session->next_row < session->first_row) {
        struct choice unused;
        const struct row *row = &buffer.row;
        ok = session_next(session, &buffer, error) == INPUT_ROW &&
             suspects_accept(&check->suspects, row->recorded, error) &&
             (check->input.processed ? row_audit_accept(&check->row_audit, row->recorded, error)
                                     : sampler_next(inspector->sampler, inspector->workspace, row,
                                                    false, &unused, error) ||
                                           session->keep_going || session_blame(&buffer, error));
    }
    row_buffer_free(&buffer);
    return ok;
}

static bool check_sequence(struct check *check, uint64_t sequence, struct error *error) {
    struct check_input *input = &check->input;
    struct analysis *analysis = &check->analysis;
    if (input->size) {
        check->sequence = (int64_t)sequence;
        if (!check_input_choose(input, sequence, error) ||
            (sequence > input->first &&
             !(sampler_reset(analysis->inspectors->sampler, DEFAULT_SEED, &input->prompt, NULL,
                             error) &&
               suspects_restart(&check->suspects, &input->prompt, error))))
            return false;
        if (analysis->session.end_row <= analysis->session.first_row)
            return true;
    }
    bool ok =
        seek(check, error) &&
        analysis_rows(analysis, input->processed ? check_processed : check_token, check, error);
    if (check->stopped)
        *error = check->fatal;
    if (!ok && !check->stopped && input->size > 1)
        return fail_in(error, "sequence %" PRIu64, sequence);
    return ok && !check->stopped && check_input_end(input, error);
}

/* An honest engine fails too when the input does not say all that the engine saw. */
static void warn_of_input(const struct check *check, const struct audit *audit, bool failed) {
    const struct session *session = &check->analysis.session;
    if (failed || audit->infers)
        analysis_warn_of_prompt(&check->analysis);
    if (failed && audit->unrecorded && settings_use_history(audit->inspector->settings))
        session_warn(session, "the chain depends on earlier tokens, and some rows have no recorded "
                              "token: the rows after them may have had another history");
    if (failed && !check->input.size)
        analysis_warn_of_padding(&check->analysis, audit);
}

/* `audit` is a zeroed one with --processed. */
struct summary {
    const struct audit *audit;
    const char *version;
    enum verdict verdict;
};

static bool print_json(struct check *check, struct summary summary, struct error *error) {
    const struct analysis *analysis = &check->analysis;
    const struct check_input *input = &check->input;
    struct json_writer json = json_begin(stdout, analysis->page.texts);
    json_string(&json, "type", "summary");
    if (summary.verdict == VERDICT_CANNOT_TELL)
        json_null(&json, "ok");
    else
        json_bool(&json, "ok", summary.verdict == VERDICT_OK);
    if (input->processed)
        row_audit_print_json(&json, &check->row_audit, analysis->bad_rows);
    else
        audit_print_json(&json, summary.audit, analysis->bad_rows, summary.version);
    if (input->size) {
        json_uint(&json, "sequences", input->end - input->first);
        json_uint(&json, "padding", input->left_out);
    }
    bool ok = !check->suspects.count ||
              suspects_print_json(&json, &check->suspects, check->shared_flags, error);
    json_end(&json);
    return ok;
}

static void print_text(struct check *check, struct summary summary) {
    struct page *page = &check->analysis.page;
    const struct check_input *input = &check->input;
    if (input->processed)
        row_audit_print(page, &check->row_audit);
    else
        audit_print(page, summary.audit, summary.version);
    if (input->size)
        batch_print(input->end - input->first, input->left_out,
                    check->analysis.session.config.settings.stop.count);
    if (check->suspects.count)
        suspects_print(page, &check->suspects, summary.verdict, check->shared_flags);
}

static struct summary finish_tokens(struct check *check) {
    struct audit *audit = &check->audit;
    struct tried_version *found = version_search_result(&check->search);
    bool adopted = found && check->any_version;
    if (adopted) {
        audit = &found->audit;
        check->held.count = 0;
    }
    audit_finish(audit);
    for (size_t i = 0; !audit->bad_lists && i < check->held.count; i++)
        list_impossible(check, &check->held.at[i]);
    bool names = found && !audit->bad_lists && (adopted || audit->mismatches);
    return (struct summary){audit, names ? found->settings.engine->name : NULL,
                            check->suspects.outbid ? VERDICT_FAILED : audit->verdict};
}

static enum status check_all(struct check *check, struct error *error) {
    bool ok = true, processed = check->input.processed;
    for (uint64_t sequence = check->input.first; ok && sequence < check->input.end; sequence++)
        ok = check_sequence(check, sequence, error);
    struct summary summary = {&check->audit, NULL, row_audit_verdict(&check->row_audit)};
    if (!processed)
        summary = finish_tokens(check);
    if (check->suspects.count)
        suspects_finish(&check->suspects);
    aligned_end(&check->listing);
    if (ok && !processed && summary.audit->tokens + audit_unjudged(summary.audit) == 0)
        ok = check->input.size
                 ? fail(error,
                        "no row is left to check: all may be padding, or outside --rows; give "
                        "the id that ends a text with --stop-token")
                 : fail(error, "no row has a recorded token to check; give the engine's ids with "
                               "--recorded FILE");
    if (!ok || (check->analysis.json && !print_json(check, summary, error)))
        return STATUS_ERROR;
    if (!check->analysis.json)
        print_text(check, summary);
    warn_of_input(check, summary.audit, summary.verdict == VERDICT_FAILED);
    if (summary.verdict != VERDICT_CANNOT_TELL)
        return summary.verdict == VERDICT_FAILED ? STATUS_DIFFERENT : STATUS_OK;
    (void)fail(error, "cannot tell: %s could be judged; the report says why",
               check->row_audit.rows ? "not every row" : "no row");
    return STATUS_ERROR;
}

static enum status run_check(const struct arguments *arguments, struct error *error) {
    struct check check = {.most_listed = -1, .sequence = NO_SEQUENCE};
    enum status status =
        prepare(&check, arguments, error) ? check_all(&check, error) : STATUS_ERROR;
    audit_free(&check.audit);
    row_audit_free(&check.row_audit);
    suspects_close(&check.suspects);
    version_search_close(&check.search);
    check_input_close(&check.input);
    free(check.shared_flags);
    free(check.held.at);
    return analysis_close(&check.analysis, status, error);
}

static const struct option_info options[] = {
    {"processed", 0, "FILE", "the rows after the engine's chain, to compare with ours"},
    {"processed-tensor", 0, "NAME", "the tensor to read from that file"},
    {"suspects", 0, NULL, "try the usual mistakes, and name those that fit"},
    {"sequences", 0, "FILE", "a batch's prompts and tokens, for --batch all"},
    {"skip-padding", 0, "ID", "leave this id out of the start of their prompts"},
    {"infer", 0, NULL, "estimate the temperature, top-k, top-p and min-p"},
    {"list", 0, "N", "impossible tokens or differing rows to list (-1: all)"},
    {"format", 0, ANALYSIS_FORMATS, "a report for people or for programs (default: text)"},
    {0},
};

const struct command command_check = {
    .name = "check",
    .usage = "[OPTION]... [FILE]...",
    .summary = "test whether recorded tokens came from the chain that is claimed",
    .sets = ANALYSIS_OPTIONS,
    .options = options,
    .run = run_check,
};
