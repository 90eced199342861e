#include "check/check.h"
#include "input/source.h"

#include <inttypes.h>
#include <unistd.h>

bool analysis_open(struct analysis *analysis, const struct flags *flags, char *const *files,
                   size_t file_count, bool announce, struct error *error) {
    struct session *session = &analysis->session;
    int format = 0;
    if (!flags_choice(flags, "format", analysis->formats ? analysis->formats : ANALYSIS_FORMATS,
                      &format, error) ||
        !session_open(session, flags, files, file_count, announce, error))
        return false;
    analysis->json = format == 1;
    analysis->svg = format == 2;
    analysis->page = (struct page){.texts = session->vocab ? vocab_pieces(session->vocab) : NULL,
                                   .terminal = isatty(STDOUT_FILENO),
                                   .colour = use_colour(stdout)};
    if (!flags_get(flags, "timings"))
        session->timings.style = TIMINGS_NONE;

    return true;
}

bool analysis_start(struct analysis *analysis, struct error *error) {
    const struct session *session = &analysis->session;
    return inspector_open(analysis->inspectors, &session->config.settings,
                          session_context(session, &session->config.settings), error);
}

bool analysis_bad_row(struct analysis *analysis, const struct row_buffer *buffer,
                      struct error *error) {
    session_blame(buffer, error);
    if (!analysis->session.keep_going)
        return false;
    analysis->bad_rows++;
    report("%s", error->text);
    return true;
}

bool analysis_rows(struct analysis *analysis,
                   bool (*visit)(void *context, const struct row_buffer *buffer,
                                 struct error *error),
                   void *context, struct error *error) {
    struct session *session = &analysis->session;
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ERROR;
    bool ok = session_seek(session, &analysis->inspectors->sampler, 1, error), stopped = false;
    analysis->inspectors->row = &buffer.row;
    for (uint64_t asked = clock_ns();
         ok && !stopped && (status = session_next(session, &buffer, error)) == INPUT_ROW;) {
        row_buffer_fetch(&buffer);
        uint64_t arrived = clock_ns();
        bool good = visit(context, &buffer, error);
        ok = (good ||
              (row_buffer_intact(&buffer, error) && analysis_bad_row(analysis, &buffer, error))) &&
             stdout_ok(error);
        stopped = id_set_has(&session->config.settings.stop, buffer.row.recorded);
        uint64_t done = clock_ns();
        timings_add_row(&session->timings, arrived - asked, done - arrived);
        asked = done;
    }
    analysis->inspectors->row = NULL;
    row_buffer_free(&buffer);
    return ok && status != INPUT_ERROR;
}

bool analysis_lacks_prompt(const struct analysis *analysis) {
    const struct session *session = &analysis->session;
    return analysis->inspectors->sampler->chain->reads_history && !session->context.prompt->count &&
           !flags_get(&session->flags, "prompt-ids");
}

void analysis_warn_of_prompt(const struct analysis *analysis) {
    if (analysis_lacks_prompt(analysis))
        session_warn(&analysis->session,
                     "the prompt is missing: the input has none, and the chain's penalties depend "
                     "on it; if the engine had a prompt, give it with --prompt-ids");
}

void analysis_warn_of_padding(const struct analysis *analysis, const struct audit *audit) {
    const struct token_run *run = &audit->last_run;
    if (audit_ends_in_padding(audit))
        session_warn(&analysis->session,
                     "the last %" PRIu64 " tokens are all %d, which may be padding after the end "
                     "of the text; to leave it out, give the id that ends the text to "
                     "--stop-token, or use --rows %" PRIu64 ":%" PRIu64,
                     run->length, run->token, analysis->session.first_row, run->first_row);
}

enum status analysis_close(struct analysis *analysis, enum status status, struct error *error) {
    fflush(stdout);
    if (status != STATUS_ERROR && !stdout_ok(error))
        status = STATUS_ERROR;
    if (status == STATUS_ERROR && !interrupt_signal)
        report("%s", error->text);
    *error->text = 0;
    if (analysis->inspectors->sampler)
        timings_print(&analysis->session.timings);
    inspector_close(&analysis->inspectors[0]);
    inspector_close(&analysis->inspectors[1]);
    session_close(&analysis->session);
    return analysis->bad_rows ? STATUS_ERROR : status;
}
