/* sample check: tests whether recorded tokens came from a chain. */
#include "report/check.h"
#include "base/array.h"
#include "cli/analysis.h"
#include "cli/session_version.h"

#include <inttypes.h>
#include <stdlib.h>

struct check {
    struct analysis analysis;
    struct audit audit;
    struct version_search search;
    bool any_version;    /* the input names none, so the report is on the one that fits */
    int64_t most_listed; /* -1 for all */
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
        impossible_add(&check->listing, check->audit.probe->settings, found);
}

static bool check_row(void *context, const struct row_buffer *buffer, struct error *error) {
    struct check *check = context;
    struct audit *audit = &check->audit;
    struct impossible found = {.row = buffer->row.number, .token = buffer->row.recorded};
    version_search_row(&check->search, &buffer->row);
    if (!audit_row(audit, &found.removal, error) || !row_buffer_intact(buffer, error))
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
    if (!analysis_start(analysis, error) ||
        !session_search_versions(&analysis->session, &check->search, error))
        return false;
    check->any_version = session_lacks_version(&analysis->session, flags);
    audit_init(&check->audit, analysis->probes, flags_get(flags, "infer"),
               session_audit_input(&analysis->session));
    const struct engine *engine = settings->engine;
    if (check->audit.seeded && engine && engine->note)
        session_warn(&analysis->session, "%s", engine->note);
    impossible_begin(&check->listing, &analysis->page);
    return true;
}

/* An honest engine fails too when the input does not say all that the engine saw. */
static void warn_of_input(const struct check *check, const struct audit *audit) {
    const struct session *session = &check->analysis.session;
    const struct token_run *run = &audit->last_run;
    bool failed = audit->verdict == VERDICT_FAILED;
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
    struct audit *audit = &check->audit;
    bool ok =
        session_seek_versions(&analysis->session, audit->probe->sampler, &check->search, error) &&
        analysis_rows(analysis, check_row, check, error);
    struct tried_version *found = version_search_result(&check->search);
    bool adopted = found && check->any_version;
    if (adopted) {
        audit = &found->audit;
        check->held.count = 0;
    }
    audit_finish(audit);
    const char *version = found && !audit->bad_lists && (adopted || audit->mismatches)
                              ? found->settings.engine->name
                              : NULL;
    for (size_t i = 0; !audit->bad_lists && i < check->held.count; i++)
        list_impossible(check, &check->held.at[i]);
    aligned_end(&check->listing);
    if (ok && audit->tokens + audit_unjudged(audit) == 0)
        ok = fail(error, "no row has a recorded token to check; give the engine's ids with "
                         "--recorded FILE");
    if (!ok)
        return STATUS_ERROR;
    if (analysis->json)
        audit_print_json(analysis->page.texts, audit, analysis->bad_rows, version);
    else
        audit_print(&analysis->page, audit, version);
    warn_of_input(check, audit);
    if (audit->verdict != VERDICT_CANNOT_TELL)
        return audit->verdict == VERDICT_FAILED ? STATUS_DIFFERENT : STATUS_OK;
    (void)fail(error, "cannot tell: no row could be judged; the report says why");
    return STATUS_ERROR;
}

static enum status run_check(const struct arguments *arguments, struct error *error) {
    struct check check = {.most_listed = -1};
    enum status status =
        prepare(&check, arguments, error) ? check_all(&check, error) : STATUS_ERROR;
    audit_free(&check.audit);
    version_search_close(&check.search);
    free(check.held.at);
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
