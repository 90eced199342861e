/* Reads the rows of a session that --rows asks for. */
#include "cli/session.h"

#include "cli/runner.h"
#include "io/interrupt.h"

#include <inttypes.h>

bool session_blame(const struct row_buffer *buffer, struct error *error) {
    return row_buffer_intact(buffer, error) &&
           fail_in(error, "%s: row %" PRIu64, buffer->file, buffer->row.number);
}

static enum input_status read_row(struct session *session, struct row_buffer *buffer, bool mapped,
                                  struct error *error) {
    if (interrupt_signal) {
        error_set(error, "interrupted");
        return INPUT_ERROR;
    }
    enum input_status status =
        (mapped ? input_next_mapped : input_next)(session->input, buffer, error);
    session->runner_ended = status != INPUT_ROW && !interrupt_signal;
    if (session->runner)
        status = runner_check_answer(session, status,
                                     session->next_row - session->header->first_row, error);
    if (status == INPUT_ROW)
        session->next_row = buffer->row.number + 1;
    return status;
}

static bool feed(const struct session *session, struct sample_sampler *const *samplers,
                 size_t count, const struct row_buffer *buffer, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        struct choice choice;
        if (samplers[i]->chain->sequential &&
            !sampler_next(samplers[i], session->workspace, &buffer->row, false, &choice, error) &&
            !session->keep_going)
            return session_blame(buffer, error);
    }
    return row_buffer_intact(buffer, error);
}

bool session_seek(struct session *session, struct sample_sampler *const *samplers, size_t count,
                  struct error *error) {
    bool sequential = false;
    for (size_t i = 0; i < count; i++)
        sequential |= samplers[i]->chain->sequential;
    if (session->next_row >= session->first_row)
        return true;
    if (!sequential) {
        session->next_row = session->first_row;
        return input_skip_to(session->input, session->first_row, error);
    }
    if (!session_workspace(session, error))
        return false;
    struct row_buffer buffer = {0};
    enum input_status status = INPUT_ROW;
    while (session->next_row < session->first_row &&
           (status = read_row(session, &buffer, true, error)) == INPUT_ROW) {
        if (!feed(session, samplers, count, &buffer, error)) {
            status = INPUT_ERROR;
            break;
        }
    }
    row_buffer_free(&buffer);
    return status != INPUT_ERROR;
}

static enum input_status next_row(struct session *session, struct row_buffer *buffer, bool mapped,
                                  struct error *error) {
    const struct header *header = session->header;
    const char *rows = flags_get(&session->flags, "rows");
    bool none_yet =
        session->next_row <= session->first_row || session->next_row == header->first_row;
    enum input_status status =
        session->next_row < session->end_row ? read_row(session, buffer, mapped, error) : INPUT_END;
    if (status != INPUT_END || !none_yet || !rows)
        return status;
    if (header->rows > 0)
        error_set(error, "--rows %s: the input has rows %" PRIu64 " to %" PRIu64, rows,
                  header->first_row, header->first_row + (uint64_t)header->rows - 1);
    else if (session->end_row <= header->first_row)
        error_set(error, "--rows %s: the input has no such row; its first is row %" PRIu64, rows,
                  header->first_row);
    else
        error_set(error, "--rows %s: the input has no such row; it ends before row %" PRIu64, rows,
                  input_position(session->input));
    return INPUT_ERROR;
}

enum input_status session_next(struct session *session, struct row_buffer *buffer,
                               struct error *error) {
    return next_row(session, buffer, false, error);
}

enum input_status session_next_mapped(struct session *session, struct row_buffer *buffer,
                                      struct error *error) {
    return next_row(session, buffer, true, error);
}
