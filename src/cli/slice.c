#include "cli/write.h"

#include <inttypes.h>
#include <math.h>

/* Half of what a header may hold, and eight times the longest window of any stage. */
#define MAX_HISTORY ((size_t)1 << 20)

static bool drops_context(const struct session *session) {
    return flags_get(&session->flags, "rows") && !flags_get(&session->flags, "keep-context");
}

static void keep_last(struct slice *slice, size_t count) {
    struct ids *history = &slice->history;
    if (history->count <= count)
        return;
    memmove(history->at, history->at + history->count - count, count * sizeof *history->at);
    slice->omitted += history->count - count;
    history->count = count;
}

/* The history can only start after rows whose tokens are not known. */
static void add_unknown_rows(struct slice *slice, uint64_t count) {
    if (count)
        keep_last(slice, 0);
    slice->omitted += count;
    slice->state.generated += count;
}

/* A bad row adds its recorded token or nothing, as under --keep-going. */
static bool add_row(struct slice *slice, const struct row_buffer *buffer, struct error *error) {
    struct sample_sampler *sampler = slice->sampler;
    struct choice choice = {.token = NO_TOKEN};
    int32_t token = buffer->row.recorded;
    bool draws = token == NO_TOKEN && sampler && slice->repeatable;
    if (sampler && (sampler->chain->sequential || draws) &&
        !sampler_next(sampler, slice->session->workspace, &buffer->row, false, &choice, error)) {
        if (!slice->pass_bad_rows)
            return session_blame(buffer, error);
        choice.token = NO_TOKEN;
    }
    add_unknown_rows(slice, token == NO_TOKEN && !draws);
    token = draws ? choice.token : token;
    slice->state.generated += token != NO_TOKEN;
    if (slice->history.count > 2 * MAX_HISTORY)
        keep_last(slice, MAX_HISTORY);
    return row_buffer_intact(buffer, error) &&
           (token == NO_TOKEN || ids_push(&slice->history, token, error));
}

static bool read_earlier_rows(struct slice *slice, struct error *error) {
    struct session *session = slice->session;
    bool has_tokens = session->header->tokens || (slice->sampler && slice->repeatable);
    if (!(slice->sampler && slice->sampler->chain->sequential) &&
        (drops_context(session) || !has_tokens)) {
        uint64_t start = session->next_row;
        bool ok = session_seek(session, NULL, 0, error);
        add_unknown_rows(slice, session->next_row - start);
        return ok;
    }
    struct row_buffer buffer = {0};
    bool ok = !slice->sampler || session_workspace(session, error);
    while (ok && session->next_row < session->first_row)
        ok = session_next_mapped(session, &buffer, error) == INPUT_ROW &&
             add_row(slice, &buffer, error);
    row_buffer_free(&buffer);
    return ok;
}

static bool take_state(struct slice *slice, struct error *error) {
    const struct session *session = slice->session;
    const struct sample_sampler *sampler = slice->sampler;
    uint64_t generated = slice->state.generated;
    slice->has_state = session->header->has_state || session->next_row > session->header->first_row;
    slice->state = session->header->state;
    if (sampler) {
        slice->state = sampler->now.state;
        slice->state.history_unknown = sampler->history_unknown;
        slice->state.state_unknown = sampler->now.state_unknown;
        slice->state.generator_unknown = sampler->now.generator_unknown;
    }
    slice->state.generated = generated;
    return isfinite(slice->state.mu + slice->state.adaptive_sum) ||
           fail(error, "--rows: the sampler's state at the first of them is not finite and cannot "
                       "be stored; start at an earlier row");
}

static bool choose_history(struct slice *slice, struct error *error) {
    const struct session *session = slice->session;
    keep_last(slice, MAX_HISTORY);
    uint64_t length = slice->omitted + slice->history.count;
    uint64_t needed =
        slice->sampler ? chain_history_needed(slice->sampler->chain, length, slice->state.generated)
                       : 0;
    if (needed > slice->history.count)
        return fail(error, "--rows: the chain needs %" PRIu64 " earlier tokens, %s", needed,
                    needed > MAX_HISTORY
                        ? "which is past the limit of 2^20"
                        : "and the input does not have them; give the run's --seed, or --recorded");
    if (!drops_context(session))
        return slice->omitted == session->context.omitted || slice->history.count == MAX_HISTORY ||
               fail(error, "--keep-context: earlier rows have no recorded token; give the run's "
                           "flags and --seed, or --recorded");
    keep_last(slice, needed);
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

bool slice_seek(struct slice *slice, struct error *error) {
    const struct context *context = &slice->session->context;
    /* The new dump has one prompt, so a later one would be lost. */
    if (!flags_get(&slice->session->flags, "prompt-ids"))
        input_refuse_prompts(slice->session->input);
    slice->omitted = context->omitted;
    slice->state.generated = context->generated;
    return array_copy(&slice->history, context->prompt, error) && read_earlier_rows(slice, error) &&
           choose_history(slice, error) && take_state(slice, error);
}

struct header slice_header(const struct slice *slice) {
    struct header header = *slice->session->header;
    header.first_row = slice->session->next_row;
    header.prompt = slice->history;
    header.omitted = slice->omitted;
    header.has_state = slice->has_state;
    header.state = slice->state;
    if (drops_context(slice->session)) {
        header.meta = header.note = NULL;
        header.model = header.model ? "" : NULL; /* it still marks a sequence of its own */
    }
    return header;
}

void slice_free(struct slice *slice) {
    ids_free(&slice->history);
}

bool recording_check_flags(const struct flags *flags, struct error *error) {
    const char *path = flags_get(flags, "record");
    if (path && strcmp(path, "-") == 0)
        return fail(error, "--record: standard output has the tokens; name a file");
    if (!path && (flags_get(flags, "top") || flags_get(flags, "note")))
        return fail(error, "%s",
                    flags_get(flags, "top")
                        ? "--top is for --record FILE; did you mean --top-k or --top-p?"
                        : "--note is for --record FILE");
    return top_read_flags(&(struct top_options){0}, flags, error);
}

bool recording_start(struct recording *recording, struct session *session,
                     struct sample_sampler *sampler, const struct follow *follow, const char *path,
                     struct error *error) {
    /* A replay gives the same tokens only from the same history. So if the input's own tokens are
     * the history, those are stored. */
    *recording = (struct recording){
        .session = session,
        .keeps_input_tokens = !session->runner && settings_use_history(&session->config.settings)};
    struct slice slice = {.session = session,
                          .sampler = sampler,
                          .repeatable = true,
                          .pass_bad_rows = session->keep_going};
    struct words args = {0};
    if (top_read_flags(&recording->top, &session->flags, error) && slice_seek(&slice, error) &&
        config_words(&session->config, true, &args, error)) {
        struct header header = slice_header(&slice);
        header.compressed = name_has_format(path, ".zst");
        header.tokens = true;
        header.args = args.at;
        header.arg_count = follow->tokens.count ? 0 : args.count; /* no chain drew those tokens */
        if (!recording->keeps_input_tokens)
            header.unreplayable = NULL;
        header.first_row += follow->first_row;
        bool ok = top_start(&recording->top, session, sampler, true, &header, error);
        header.texts &= session->context.pieces != NULL; /* else a replay's DRY would differ */
        header.planes = header.compressed || header.top;
        recording->writer = ok ? writer_open(path, &header, WRITER_RECORD, error) : NULL;
    }
    words_free(&args);
    slice_free(&slice);
    return recording->writer;
}

bool recording_add(struct recording *recording, const struct row_buffer *buffer, int32_t token,
                   struct error *error) {
    bool has_own = buffer->row.recorded != NO_TOKEN && !recording->session->runner;
    if (has_own && !recording->told_of_tokens) {
        recording->told_of_tokens = true;
        session_note(recording->session, "--record: %s",
                     recording->keeps_input_tokens
                         ? "the chain uses the input's recorded tokens as its history, so the "
                           "recording keeps them, not the printed tokens"
                         : "the recording holds the printed tokens, not the input's recorded "
                           "tokens; to keep those, use `sample pack`");
    }
    token = has_own && recording->keeps_input_tokens ? buffer->row.recorded : token;
    return (buffer = top_row(&recording->top, buffer, token, error)) &&
           writer_row(recording->writer, buffer, token, error);
}

bool recording_finish(struct recording *recording, bool whole, struct error *error) {
    struct writer *writer = recording->writer;
    top_free(&recording->top);
    if (!writer)
        return true;
    recording->writer = NULL;
    const struct session *session = recording->session;
    /* A runner is ended before any file is replaced. */
    if (!session->runner && !input_is_stored(session->input) && !session->runner_ended)
        writer_note_unread_pipe(writer);
    if (whole)
        return writer_finish(writer, error);
    writer_abandon(writer);
    return true;
}
