#include "cli/cut.h"

#include "base/array.h"

#include <inttypes.h>
#include <math.h>

/* Half of what a header may hold, and eight times the longest window of any stage. */
#define MAX_HISTORY ((size_t)1 << 20)

static bool drops_context(const struct session *session) {
    return flags_get(&session->flags, "rows") && !flags_get(&session->flags, "keep-context");
}

static void keep_last(struct cut *cut, size_t count) {
    struct ids *history = &cut->history;
    if (history->count <= count)
        return;
    memmove(history->at, history->at + history->count - count, count * sizeof *history->at);
    cut->omitted += history->count - count;
    history->count = count;
}

/* The history can only start after rows whose tokens are not known. */
static void add_unknown_rows(struct cut *cut, uint64_t count) {
    if (count)
        keep_last(cut, 0);
    cut->omitted += count;
    cut->state.generated += count;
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
    add_unknown_rows(cut, token == NO_TOKEN && !draws);
    token = draws ? choice.token : token;
    cut->state.generated += token != NO_TOKEN;
    if (cut->history.count > 2 * MAX_HISTORY)
        keep_last(cut, MAX_HISTORY);
    return row_buffer_intact(buffer, error) &&
           (token == NO_TOKEN || ids_push(&cut->history, token, error));
}

static bool read_earlier_rows(struct cut *cut, struct error *error) {
    struct session *session = cut->session;
    bool has_tokens = session->header->tokens || (cut->sampler && cut->repeatable);
    if (!(cut->sampler && cut->sampler->chain->sequential) &&
        (drops_context(session) || !has_tokens)) {
        uint64_t start = session->next_row;
        bool ok = session_seek(session, NULL, 0, error);
        add_unknown_rows(cut, session->next_row - start);
        return ok;
    }
    struct row_buffer buffer = {0};
    bool ok = !cut->sampler || session_workspace(session, error);
    while (ok && session->next_row < session->first_row)
        ok = session_next_mapped(session, &buffer, error) == INPUT_ROW &&
             add_row(cut, &buffer, error);
    row_buffer_free(&buffer);
    return ok;
}

static bool take_state(struct cut *cut, struct error *error) {
    const struct session *session = cut->session;
    const struct sample_sampler *sampler = cut->sampler;
    uint64_t generated = cut->state.generated;
    cut->has_state = session->header->has_state || session->next_row > session->header->first_row;
    cut->state = session->header->state;
    if (sampler) {
        cut->state = sampler->now.state;
        cut->state.history_unknown = sampler->history_unknown;
        cut->state.state_unknown = sampler->now.state_unknown;
        cut->state.generator_unknown = sampler->now.generator_unknown;
    }
    cut->state.generated = generated;
    return isfinite(cut->state.mu + cut->state.adaptive_sum) ||
           fail(error, "--rows: the sampler's state at the first of them is not finite and cannot "
                       "be stored; start at an earlier row");
}

static bool choose_history(struct cut *cut, struct error *error) {
    const struct session *session = cut->session;
    keep_last(cut, MAX_HISTORY);
    uint64_t length = cut->omitted + cut->history.count;
    uint64_t needed =
        cut->sampler ? chain_history_needed(cut->sampler->chain, length, cut->state.generated) : 0;
    if (needed > cut->history.count)
        return fail(error, "--rows: the chain needs %" PRIu64 " earlier tokens, %s", needed,
                    needed > MAX_HISTORY
                        ? "which is past the limit of 2^20"
                        : "and the input does not have them; give the run's --seed, or --recorded");
    if (!drops_context(session))
        return cut->omitted == session->context.omitted || cut->history.count == MAX_HISTORY ||
               fail(error, "--keep-context: earlier rows have no recorded token; give the run's "
                           "flags and --seed, or --recorded");
    keep_last(cut, needed);
    if (needed)
        session_warn(session,
                     "the cut holds the last %" PRIu64 " of the %" PRIu64
                     " tokens before it, which its "
                     "chain needs; whoever gets the file can read them",
                     needed, length);
    if (session->header->note && !flags_get(&session->flags, "note"))
        session_note(session, "the cut leaves out the input's note; --note stores one");
    return true;
}

bool cut_seek(struct cut *cut, struct error *error) {
    const struct context *context = &cut->session->context;
    /* The new dump has one prompt, so a later one would be lost. */
    if (!flags_get(&cut->session->flags, "prompt-ids"))
        input_refuse_prompts(cut->session->input);
    cut->omitted = context->omitted;
    cut->state.generated = context->generated;
    return array_copy(&cut->history, context->prompt, error) && read_earlier_rows(cut, error) &&
           choose_history(cut, error) && take_state(cut, error);
}

struct header cut_header(const struct cut *cut) {
    struct header header = *cut->session->header;
    header.first_row = cut->session->next_row;
    header.prompt = cut->history;
    header.omitted = cut->omitted;
    header.has_state = cut->has_state;
    header.state = cut->state;
    if (drops_context(cut->session)) {
        header.meta = header.note = NULL;
        header.model = header.model ? "" : NULL; /* it still marks a sequence of its own */
    }
    return header;
}

void cut_free(struct cut *cut) {
    ids_free(&cut->history);
}
