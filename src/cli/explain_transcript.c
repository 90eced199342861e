#include "cli/explain_transcript.h"

#include "base/number.h"
#include "cli/session_version.h"
#include "report/explain_transcript.h"

#define DEFAULT_UNLIKELY 0.001

/* A later row can change the marks of earlier ones, so about 150 bytes of each are kept. */
enum { MOST_ROWS = 1 << 20 };

struct transcription {
    struct analysis analysis;
    struct transcript transcript;
    struct version_search search; /* only for an answer that names no version of its engine */
};

static bool transcribe_row(void *context, const struct row_buffer *buffer, struct error *error) {
    struct transcription *job = context;
    version_search_row(&job->search, &buffer->row);
    bool ok = transcript_add(&job->transcript, error);
    if (row_buffer_intact(buffer, error))
        return ok;
    job->transcript.count--;
    return false;
}

/* What the engine may have seen, and the input does not have. */
static enum doubt_cause find_doubt(const struct analysis *analysis, size_t file_count) {
    const struct session *session = &analysis->session;
    const struct settings *settings = &session->config.settings;
    const struct chain *chain = analysis->inspectors->sampler->chain;
    if (analysis_lacks_prompt(analysis))
        return CAUSE_NO_PROMPT;
    bool lacks_state = chain->learner && session->header->first_row > 0 &&
                       !session_context(session, settings)->state;
    /* Each file may be a text of its own. */
    return lacks_state || (file_count > 1 && (chain->reads_history || chain->learner))
               ? CAUSE_LOST_HISTORY
               : CAUSE_NONE;
}

static bool read_flags(const struct flags *flags, double *unlikely, struct error *error) {
    const char *given = flags_get(flags, "unlikely");
    *unlikely = DEFAULT_UNLIKELY;
    if (flags_get(flags, "token") || flags_get(flags, "n-probs"))
        return fail(error, "--transcript shows only the recorded tokens, so it takes no --%s",
                    flags_get(flags, "token") ? "token" : "n-probs");
    if (given && !parse_real(given, unlikely, error))
        return fail_in(error, "--unlikely");
    return (*unlikely >= 0 && *unlikely <= 1) ||
           fail(error, "--unlikely: %s is not a probability from 0 to 1", given);
}

static bool is_in_limit(uint64_t rows, struct error *error) {
    return rows <= MOST_ROWS ||
           fail(error, "--transcript shows at most %d rows; choose a part with --rows", MOST_ROWS);
}

/* Refuses at once if the header tells. Otherwise reading ends one row past the limit. */
static bool limit_rows(struct session *session, struct error *error) {
    const struct header *header = session->header;
    uint64_t first =
        session->first_row > header->first_row ? session->first_row : header->first_row;
    if (session->end_row <= first || session->end_row - first <= MOST_ROWS)
        return true;
    session->end_row = first + MOST_ROWS + 1;
    bool may_end_sooner = header->rows < 0 || session->config.settings.stop.count;
    uint64_t end = header->first_row + (uint64_t)header->rows;
    return may_end_sooner || end <= first || is_in_limit(end - first, error);
}

static bool prepare(struct transcription *job, const struct arguments *arguments,
                    struct error *error) {
    struct analysis *analysis = &job->analysis;
    struct session *session = &analysis->session;
    struct transcript *transcript = &job->transcript;
    const struct flags *flags = &arguments->flags;
    if (!read_flags(flags, &transcript->unlikely, error) ||
        !analysis_open(analysis, flags, arguments->files.at, arguments->files.count, false, error))
        return false;
    if (!settings_given(&session->config.settings, PARAM_SEED))
        session->config.settings.seed = DEFAULT_SEED;
    if (!limit_rows(session, error) || !analysis_start(analysis, error) ||
        (session_lacks_version(session, flags) &&
         !session_search_versions(session, &job->search, error)))
        return false;
    audit_init(&transcript->audit, analysis->inspectors, false, session_audit_input(session));
    transcript->cause = find_doubt(analysis, arguments->files.count);
    transcript->unreplayable_from =
        session->header->unreplayable ? session->header->unreplayable_from : UINT64_MAX;
    if (analysis->inspectors->sampler->step_count == 0 && !flags_get(flags, "replay"))
        session_note(session,
                     "no sampling stage is on, so no token is removed; give %sthe engine's flags",
                     session->header->args && !session->header->unreplayable ? "--replay or " : "");
    return session_seek_versions(session, analysis->inspectors->sampler, &job->search, error);
}

/* After an error in the input, it prints the rows before it. */
static bool transcribe(struct transcription *job, struct error *error) {
    struct analysis *analysis = &job->analysis;
    struct transcript *transcript = &job->transcript;
    bool ok = analysis_rows(analysis, transcribe_row, job, error);
    if (!is_in_limit(transcript->count, error))
        return false;
    transcript_finish(transcript, version_search_result(&job->search));
    if (transcript->recorded == 0)
        return ok && fail(error, "no row has a recorded token to show; give the engine's ids with "
                                 "--recorded FILE");
    if (analysis->json)
        transcript_print_json(analysis->page.texts, transcript);
    else if (!(analysis->svg ? transcript_print_svg(analysis->page.texts, transcript, error)
                             : transcript_print(&analysis->page, transcript, error)))
        return false;
    if (transcript->marks[MARK_IMPOSSIBLE])
        analysis_warn_of_padding(analysis, &transcript->audit);
    return ok;
}

enum status run_transcript(const struct arguments *arguments, struct error *error) {
    struct transcription job = {.analysis.formats = EXPLAIN_FORMATS};
    bool ok = prepare(&job, arguments, error) && transcribe(&job, error);
    transcript_free(&job.transcript);
    version_search_close(&job.search);
    return analysis_close(&job.analysis, ok ? STATUS_OK : STATUS_ERROR, error);
}
