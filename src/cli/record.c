#include "cli/record.h"

#include "cli/cut.h"
#include "format/writer.h"
#include "io/outfile.h"

bool recording_check_flags(const struct flags *flags, struct error *error) {
    const char *path = flags_get(flags, "record");
    if (path && strcmp(path, "-") == 0)
        return fail(error, "--record: standard output has the tokens; name a file");
    if (!path && (flags_get(flags, "top") || flags_get(flags, "note")))
        return fail(error, "%s",
                    flags_get(flags, "top")
                        ? "--top is for --record FILE; did you mean --top-k or --top-p?"
                        : "--note is for --record FILE");
    return top_read_flags(&(struct top_n_recorder){0}, flags, error);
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
