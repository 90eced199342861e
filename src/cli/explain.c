/* sample explain: shows what each stage does to a row. */
#include "report/explain.h"
#include "cli/explain_transcript.h"

enum { DEFAULT_LEADING = 8 };

struct explain {
    struct analysis analysis;
    struct tracer tracer;
    bool recorded_removed; /* in some row */
};

static bool explain_row(void *context, const struct row_buffer *buffer, struct error *error) {
    struct explain *explain = context;
    struct analysis *analysis = &explain->analysis;
    struct page *page = &analysis->page;
    struct trace trace;
    if (!trace_row(&explain->tracer, analysis->inspectors, &trace, error)) {
        struct bad_row bad = bad_row_of(&buffer->row);
        if (!row_buffer_intact(buffer, error))
            return false;
        if (analysis->json)
            bad_row_print_json(&bad, error->text);
        else
            bad_row_print(page, &bad);
        return false;
    }
    if (!row_buffer_intact(buffer, error))
        return false;
    explain->recorded_removed |= trace.recorded.removal.fate == TOKEN_REMOVED;
    if (analysis->json)
        trace_print_json(page->texts, &trace);
    else
        trace_print(page, &trace,
                    buffer->row.list && buffer->row.size_unknown ? 0 : buffer->row.size);
    return true;
}

static bool explain_all(struct explain *explain, const struct arguments *arguments,
                        struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct analysis *analysis = &explain->analysis;
    const struct context *context = &analysis->session.context;
    int64_t leading = DEFAULT_LEADING, token = NO_TOKEN;
    if (!flags_integer(flags, "n-probs", 0, MAX_VOCAB_SIZE, &leading, error) ||
        !flags_integer(flags, "token", 0, MAX_VOCAB_SIZE - 1, &token, error) ||
        !analysis_open(analysis, flags, arguments->files.at, arguments->files.count, true, error))
        return false;
    if (analysis->svg || flags_get(flags, "unlikely"))
        return fail(error, "%s needs --transcript", analysis->svg ? "--format svg" : "--unlikely");
    if (token >= context->vocab_size)
        return fail(error, "--token: there is no token %d in a row of %u", (int)token,
                    context->vocab_size);
    return analysis_start(analysis, error) &&
           tracer_init(&explain->tracer, context, (uint32_t)leading, (int32_t)token, error) &&
           analysis_rows(analysis, explain_row, explain, error);
}

static enum status run_explain(const struct arguments *arguments, struct error *error) {
    if (flags_get(&arguments->flags, "transcript"))
        return run_transcript(arguments, error);
    struct explain explain = {.analysis.formats = EXPLAIN_FORMATS};
    bool ok = explain_all(&explain, arguments, error);
    if (explain.recorded_removed)
        analysis_warn_of_prompt(&explain.analysis);
    tracer_free(&explain.tracer);
    return analysis_close(&explain.analysis, ok ? STATUS_OK : STATUS_ERROR, error);
}

static const struct option_info options[] = {
    {"token", 0, "ID", "show which stage removes this token, and what would keep it"},
    {"n-probs", 0, "N", "list the top N tokens (default: 8)"},
    {"transcript", 0, NULL, "print the recorded text, and mark impossible and unlikely tokens"},
    {"unlikely", 0, "P", "with --transcript, mark tokens with p < P (default: 0.001)"},
    {"format", 0, EXPLAIN_FORMATS,
     "the format of the report (default: text); svg draws a transcript"},
    {0},
};

const struct command command_explain = {
    .name = "explain",
    .usage = "[OPTION]... [FILE]...",
    .summary = "show what each stage does to a row, and why a token was drawn",
    .sets = ANALYSIS_OPTIONS,
    .options = options,
    .run = run_explain,
};
