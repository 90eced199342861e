#include "cli/cut.h"

#include <math.h>

/* Half of what a header may hold, and eight times the longest window of any stage. */
#define MAX_HISTORY ((size_t)1 << 20)

static void trim_history(struct cut *cut, size_t slack) {
    struct ids *history = &cut->history;
    if (history->count <= MAX_HISTORY + slack)
        return;
    memmove(history->at, history->at + history->count - MAX_HISTORY,
            MAX_HISTORY * sizeof *history->at);
    history->count = MAX_HISTORY;
    cut->too_long = true;
}

/* A bad row adds its recorded token or nothing, as under --keep-going. */
static bool add_row(struct cut *cut, const struct row_buffer *buffer, struct error *error) {
    struct sample_sampler *sampler = cut->sampler;
    struct choice choice = {.token = NO_TOKEN};
    int32_t token = buffer->row.recorded;
    bool draws = token == NO_TOKEN && sampler && cut->repeatable;
    if (sampler && (sampler->chain->sequential || draws) &&
        !sampler_next(sampler, cut->session->workspace, &buffer->row, false, &choice, error)) {
        if (!cut->pass_bad_rows)
            return session_blame(buffer, error);
        choice.token = NO_TOKEN;
    }
    cut->has_gaps |= token == NO_TOKEN && !draws;
    token = draws ? choice.token : token;
    cut->generated += token != NO_TOKEN;
    trim_history(cut, MAX_HISTORY);
    return row_buffer_intact(buffer, error) &&
           (token == NO_TOKEN || ids_push(&cut->history, token, error));
}

static bool read_earlier_rows(struct cut *cut, struct error *error) {
    struct session *session = cut->session;
    if (!(cut->sampler && cut->repeatable) && !session->header->tokens) {
        cut->has_gaps = session->first_row > session->next_row;
        return session_seek(session, NULL, 0, error);
    }
    struct row_buffer buffer = {0};
    bool ok = !cut->sampler || session_workspace(session, error);
    while (ok && session->next_row < session->first_row)
        ok = session_next_mapped(session, &buffer, error) == INPUT_ROW &&
             add_row(cut, &buffer, error);
    row_buffer_free(&buffer);
    return ok;
}

/* Our own draw depends only on the row's number, so most chains have no state but the history. */
static void take_state(struct cut *cut) {
    const struct session *session = cut->session;
    const struct sample_sampler *sampler = cut->sampler;
    bool moved = session->next_row > session->header->first_row;
    uint64_t generated = session->state.generated + cut->generated;
    cut->state = sampler ? sampler->now.state : session->state;
    cut->state.generated = generated;
    cut->has_state = sampler ? (moved || session->header->has_state) &&
                                   (sampler->settings.engine || sampler->chain->learner)
                             : !moved && session->header->has_state;
    if (cut->has_state && !isfinite(cut->state.mu + cut->state.adaptive_sum)) {
        cut->has_state = false;
        session_warn(session,
                     "the sampler's state at the first selected row is not finite and cannot be "
                     "stored, so the new dump may give different tokens than the whole run");
    }
    if (sampler &&
        (sampler->history_unknown || sampler->now.state_unknown || sampler->now.generator_unknown))
        session_warn(session, "the sampler's state is uncertain, because rows before the selected "
                              "ones list only their top tokens; the new dump does not record this");
}

bool cut_seek(struct cut *cut, struct error *error) {
    const struct session *session = cut->session;
    const struct ids *prompt = session->context.prompt;
    for (size_t i = 0; i < prompt->count; i++)
        if (!ids_push(&cut->history, prompt->at[i], error))
            return false;
    if (!read_earlier_rows(cut, error))
        return false;
    trim_history(cut, 0);
    if (cut->has_gaps)
        session_warn(
            session,
            "rows before the selected ones have no recorded token, so the history for penalties "
            "and DRY is incomplete; give the run's flags and seed, or --recorded");
    if (cut->too_long)
        session_warn(session,
                     "only the last %zu tokens before the selected rows are kept as history",
                     MAX_HISTORY);
    take_state(cut);
    return true;
}

struct header cut_header(const struct cut *cut) {
    struct header header = *cut->session->header;
    header.first_row = cut->session->next_row;
    header.prompt = cut->history;
    header.has_state = cut->has_state;
    header.state = cut->state;
    return header;
}

void cut_free(struct cut *cut) {
    ids_free(&cut->history);
}
