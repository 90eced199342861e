/* sample explain: why this token? */
#include "cli/explain/trace.h"

enum { USUAL_LEADING = 8 };

struct explanation {
    struct inquiry inquiry;
    struct tracer tracer;
};

static bool explain_row(void *context, const struct slot *slot, struct error *error) {
    struct explanation *explanation = context;
    struct inquiry *inquiry = &explanation->inquiry;
    struct probe probe = probe_of(inquiry->sampler, &inquiry->session.recipe, &slot->row);
    struct trace trace;
    if (!trace_row(&explanation->tracer, &probe, &trace, error)) {
        bad_row_print(inquiry, &slot->row, error);
        return false;
    }
    if (inquiry->json)
        trace_print_json(inquiry, &trace);
    else
        trace_print(inquiry, &trace);
    return true;
}

static bool explain(struct explanation *explanation, const struct arguments *arguments,
                    struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct inquiry *inquiry = &explanation->inquiry;
    const struct context *context = &inquiry->session.context;
    int64_t leading = USUAL_LEADING, token = NO_TOKEN;
    if (!flags_integer(flags, "n-probs", 0, MAX_VOCAB_SIZE, &leading, error) ||
        !flags_integer(flags, "token", 0, MAX_VOCAB_SIZE - 1, &token, error) ||
        !inquiry_open(inquiry, flags, arguments->files.at, arguments->files.count, true, error))
        return false;
    if (token >= context->vocab_size)
        return fail(error, "--token: there is no token %d in a row of %u", (int)token,
                    context->vocab_size);
    return inquiry_start(inquiry, error) &&
           tracer_init(&explanation->tracer, context, (uint32_t)leading, (int32_t)token, error) &&
           inquiry_rows(inquiry, explain_row, explanation, error);
}

static enum status run_explain(const struct arguments *arguments, struct error *error) {
    struct explanation explanation = {0};
    bool ok = explain(&explanation, arguments, error);
    tracer_free(&explanation.tracer);
    return inquiry_close(&explanation.inquiry, ok ? STATUS_OK : STATUS_ERROR, error);
}

static const struct option_info options[] = {
    {"token", 0, "ID", "say what removes this token, and what would keep it"},
    {"n-probs", 0, "N", "leading tokens to list (8)"},
    {"format", 0, INQUIRY_FORMATS, "a report for people or for programs (text)"},
    {0},
};

const struct command command_explain = {
    .name = "explain",
    .usage = "[OPTION]... [FILE]...",
    .summary = "show what each stage does to a row, and why a token was drawn",
    .sets = INQUIRY_OPTIONS,
    .options = options,
    .run = run_explain,
};
