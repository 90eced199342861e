/* sample explain: its options, its loop over the rows, and what it says of a bad row. */
#include "explain/explain.h"

#include <inttypes.h>

struct explain explain = {.leading = 8, .asked = NO_TOKEN};

static bool transcript;
static const char *unlikely = "0.001";

/* Which ids of a bad row hold NaN, +inf, -inf and finite logits. The ranges often point to the
 * cause: a shard, a tile or the padding. */

enum logit_kind { KIND_NAN, KIND_PLUS_INF, KIND_MINUS_INF, KIND_FINITE, KIND_COUNT };
enum { LISTED_RUNS = 16, SHOWN_RUNS = 4 };

struct id_runs {
    uint32_t tokens, count;
    struct id_range first[LISTED_RUNS];
};

static enum logit_kind kind_of(float logit) {
    if (isinf(logit))
        return logit > 0 ? KIND_PLUS_INF : KIND_MINUS_INF;
    return isnan(logit) ? KIND_NAN : KIND_FINITE;
}

/* A partial row has no such ranges. */
static void find_runs(const struct row *row, struct id_runs *kinds) {
    enum logit_kind previous = KIND_COUNT;
    for (int32_t token = 0; !row->list && token < (int32_t)row->size; token++) {
        enum logit_kind kind = kind_of(row_logit(row, (uint32_t)token));
        struct id_runs *runs = &kinds[kind];
        runs->tokens++;
        if (kind != previous && runs->count++ < LISTED_RUNS)
            runs->first[runs->count - 1].first = token;
        if (runs->count <= LISTED_RUNS)
            runs->first[runs->count - 1].last = token;
        previous = kind;
    }
}

static struct phrase runs_phrase(const struct id_runs *runs) {
    struct phrase list = {""};
    for (uint32_t i = 0; i < runs->count && i < SHOWN_RUNS; i++) {
        struct id_range run = runs->first[i];
        list = phrase_of("%s%s%d", list.text, i ? "," : "", run.first);
        if (run.last != run.first)
            list = phrase_of("%s-%d", list.text, run.last);
    }
    return runs->count > SHOWN_RUNS ? phrase_of("%s,...", list.text) : list;
}

static void print_bad_row(uint64_t row, const struct id_runs *kinds) {
    static const char *const names[KIND_COUNT] = {"NaN", "+inf", "-inf", "finite"};
    page_paragraph(&explain.page);
    page_say(&explain.page, TONE_BAD, "Row %" PRIu64 " is bad.\n", row);
    struct aligned_table table;
    aligned_begin(&table, &explain.page, "lrl", "logits|tokens|ids");
    for (enum logit_kind kind = 0; kind < KIND_COUNT; kind++) {
        if (kinds[kind].tokens == 0)
            continue;
        aligned_add(&table, "%s", names[kind]);
        aligned_add(&table, "%u", kinds[kind].tokens);
        aligned_add(&table, "%s", runs_phrase(&kinds[kind]).text);
    }
    aligned_end(&table);
}

static void print_bad_row_json(uint64_t row, const struct id_runs *kinds) {
    static const char *const keys[KIND_COUNT] = {"nan", "plus_inf", "minus_inf", "finite"};
    struct json_writer json = json_begin(stdout, NULL);
    json_uint(&json, "row", row);
    json_sequence(&json, &explain.cursor.sequence);
    json_string(&json, "error", failure.text);
    for (enum logit_kind kind = 0; kind < KIND_COUNT; kind++) {
        json_object(&json, keys[kind]);
        json_uint(&json, "tokens", kinds[kind].tokens);
        json_array(&json, "runs");
        for (uint32_t i = 0; i < kinds[kind].count && i < LISTED_RUNS; i++) {
            json_array(&json, NULL);
            json_int(&json, NULL, kinds[kind].first[i].first);
            json_int(&json, NULL, kinds[kind].first[i].last);
            json_end(&json);
        }
        json_end(&json);
        json_end(&json);
    }
    json_end(&json);
}

static void explain_rows(void) {
    struct cursor *cursor = &explain.cursor;
    bool json = explain.format == FORMAT_JSONL, recorded_removed = false, named = json;
    cursor_seek_samplers(cursor, &explain.inspector.sampler, 1);
    for (const struct row *row; (row = explain.inspector.row = cursor_next(cursor));) {
        struct trace trace;
        if (!named)
            page_sequence(&explain.page, &cursor->sequence);
        named = true;
        if (trace_row(&trace)) {
            recorded_removed |= trace.recorded.removal.fate == TOKEN_REMOVED;
            (json ? trace_print_json : trace_print)(&trace);
        } else {
            struct id_runs kinds[KIND_COUNT] = {0};
            find_runs(row, kinds);
            (json ? print_bad_row_json : print_bad_row)(row->number, kinds);
            cursor_bad_row(cursor);
        }
    }
    if (recorded_removed)
        warn_of_prompt(cursor, explain.inspector.sampler);
}

static void check_options(void) {
    const char *for_rows = option_given(&explain.asked);
    if (transcript && (for_rows || (for_rows = option_given(&explain.leading))))
        die("--transcript shows only the recorded tokens, so it takes no --%s", for_rows);
    if (!transcript && explain.format == FORMAT_SVG)
        die("--format svg needs --transcript");
    if (!transcript && option_given(&unlikely))
        die("--unlikely needs --transcript");
}

static enum status run_explain(void) {
    struct cursor *cursor = &explain.cursor;
    const struct sequence *sequence = &cursor->sequence;
    const struct settings *settings = &sequence->config.settings;
    double threshold;
    timings_start(TIMINGS_NONE);
    check_options();
    must_in(parse_real(unlikely, &threshold, &failure), "--unlikely");
    if (!(threshold >= 0 && threshold <= 1))
        die("--unlikely: %s is not a probability from 0 to 1", unlikely);

    options.cursor.announce = !transcript;
    options.cursor.fixed_seed = transcript;
    options.cursor.ends_at_stop = true;
    cursor_open(cursor, &options.cursor);
    explain.page = page_of(cursor);
    bool has_tokens = !transcript;
    do {
        if (explain.asked >= sequence->context.vocab_size)
            die("--token: there is no token %d in a row of %u", (int)explain.asked,
                sequence->context.vocab_size);
        must_in_sequence(
            inspector_reopen(&explain.inspector, settings, sequence_context(sequence, settings)),
            sequence);
        explain.page.texts = sequence->context.pieces;
        timings.started = true;
        if (transcript)
            has_tokens |= transcribe(threshold);
        else
            explain_rows();
    } while (cursor_next_sequence(cursor));
    cursor_check(cursor);
    if (!has_tokens)
        die("no row has a recorded token to show; give the engine's ids with --recorded FILE");
    return cursor->bad_rows ? STATUS_ERROR : STATUS_OK;
}

static const struct option_info own_options[] = {
    {"token", 0, "ID", "show which stage removes this token, and what would keep it",
     .integer = &explain.asked, .high = MAX_VOCAB_SIZE - 1},
    {"n-probs", 0, "N", "list the top N tokens (default: 8)", .integer = &explain.leading,
     .high = MAX_VOCAB_SIZE},
    {"transcript", 0, NULL, "print the recorded text, and mark its symptoms and impossible tokens",
     .on = &transcript},
    {"unlikely", 0, "P", "with --transcript, mark tokens with p < P (default: 0.001)",
     .text = &unlikely},
    {"format", 0, "text|jsonl|svg",
     "the format of the report (default: text); svg draws a transcript", .choice = &explain.format},
    {0},
};

const struct command command_explain = {
    .name = "explain",
    .usage = "[OPTION]... [FILE]...",
    .summary = "show what each stage does to a row, and why a token was drawn",
    .sets = OPTIONS_ALL,
    .options = own_options,
    .run = run_explain,
};
