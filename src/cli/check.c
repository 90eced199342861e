/* sample check: tests whether recorded tokens came from a chain. */
#include "report/check.h"
#include "cli/analysis.h"
#include "engine/engine.h"

#include <inttypes.h>

struct check {
    struct analysis analysis;
    struct audit audit;
    int64_t most_listed; /* -1 for all */
    struct aligned_table listing;
};

static bool check_row(void *context, const struct row_buffer *slot, struct error *error) {
    struct check *check = context;
    struct audit *audit = &check->audit;
    struct removal removal;
    if (!audit_row(audit, &removal, error) || !row_buffer_intact(slot, error))
        return false;
    if (removal.fate == TOKEN_KEPT || audit->impossible > (uint64_t)check->most_listed)
        return true;
    if (check->analysis.json)
        impossible_print_json(check->analysis.page.texts, &slot->row, &removal);
    else
        impossible_add(&check->listing, audit->probe->settings, &slot->row, &removal);
    return true;
}

static bool prepare(struct check *check, const struct arguments *arguments, struct error *error) {
    const struct flags *flags = &arguments->flags;
    struct analysis *analysis = &check->analysis;
    if (!flags_integer(flags, "list", -1, INT64_MAX, &check->most_listed, error) ||
        !analysis_open(analysis, flags, arguments->files.at, arguments->files.count, false, error))
        return false;
    /* Where no usable token was recorded, the history follows a drawn one. */
    struct settings *settings = &analysis->session.recipe.settings;
    if (!settings_given(settings, PARAM_SEED))
        settings->seed = DEFAULT_SEED;
    if (!analysis_start(analysis, error))
        return false;
    audit_init(&check->audit, analysis->probes, flags_get(flags, "infer"),
               analysis->session.header->partial);
    const struct engine *engine = settings->engine;
    if (check->audit.seeded && engine && engine->note)
        session_warn(&analysis->session, "%s", engine->note);
    impossible_begin(&check->listing, &analysis->page);
    return true;
}

/* An honest engine fails too when the input does not say all that the engine saw. */
static void warn_of_input(const struct check *check) {
    const struct session *session = &check->analysis.session;
    const struct audit *audit = &check->audit;
    const struct token_run *run = &audit->last_run;
    bool failed = audit_failed(audit);
    if (failed || audit->infers)
        analysis_warn_of_prompt(&check->analysis);
    if (failed && audit->unrecorded && settings_use_history(audit->probe->settings))
        session_warn(session, "the chain depends on earlier tokens, and some rows have no recorded "
                              "token: the rows after them may have had another history");
    if (failed && audit_ends_in_padding(audit))
        session_warn(session,
                     "the last %" PRIu64 " tokens are all %d, which may be padding after the end "
                     "of the text; to leave it out, give the id that ends the text to "
                     "--stop-token, or use --rows %" PRIu64 ":%" PRIu64,
                     run->length, run->token, session->first_row, run->first_row);
}

static enum status check_all(struct check *check, struct error *error) {
    struct analysis *analysis = &check->analysis;
    const struct audit *audit = &check->audit;
    bool ok = analysis_rows(analysis, check_row, check, error);
    aligned_end(&check->listing);
    if (ok && audit->tokens + audit->unlisted == 0)
        ok = fail(error, "no row has a recorded token to check; give the engine's ids with "
                         "--recorded FILE");
    if (!ok)
        return STATUS_ERROR;
    if (analysis->json)
        audit_print_json(analysis->page.texts, audit, analysis->bad_rows);
    else
        audit_print(&analysis->page, audit);
    warn_of_input(check);
    return audit_failed(audit) ? STATUS_DIFFERENT : STATUS_OK;
}

static enum status run_check(const struct arguments *arguments, struct error *error) {
    struct check check = {.most_listed = -1};
    enum status status =
        prepare(&check, arguments, error) ? check_all(&check, error) : STATUS_ERROR;
    return analysis_close(&check.analysis, status, error);
}

static const struct option_info options[] = {
    {"infer", 0, NULL, "estimate the temperature, top-k, top-p and min-p"},
    {"list", 0, "N", "impossible tokens to list (-1: all)"},
    {"format", 0, ANALYSIS_FORMATS, "a report for people or for programs (text)"},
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
