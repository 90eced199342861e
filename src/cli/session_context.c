/* What a session's input tells a chain before the first row, and what it lacks. */
#include "cli/session.h"

#include "format/vocab.h"

#include <unistd.h>

static bool choose_vocab(struct session *session, struct error *error) {
    const struct header *header = session->header;
    if (session->own_vocab && header->invented_ids)
        return fail(error, "--vocab: the server gave no ids, so no vocabulary fits these rows; "
                           "they bring their own texts, for --format text");
    if (!session->own_vocab && !header->vocab && header->model &&
        access(header->model, F_OK) == 0 &&
        !(session->own_vocab = vocab_load_named(header->model, header->vocab_size)))
        session_note(session, "no token texts from the dump's model: that file is not surely its "
                              "vocabulary; give --vocab");
    session->vocab = session->own_vocab ? session->own_vocab : header->vocab;
    return true;
}

/* Partial rows need no signs: a result that depends on them is marked as uncertain. */
static unsigned find_lacks(const struct session *session) {
    const struct header *header = session->header;
    bool has_signs =
        !header->log_probs || header->partial || session->input_options.values == VALUES_LOGITS;
    bool has_prompt = flags_get(&session->flags, "prompt-ids") ||
                      (session->runner && (header->takes_prompt || header->takes_text));
    bool has_state =
        !header->has_state || !header->first_row || flags_get(&session->flags, "fresh-state");
    return (has_signs ? 0 : LACKS_SIGNS) | (session->vocab ? 0 : LACKS_TEXTS) |
           (has_prompt ? 0 : LACKS_PROMPT) | (has_state ? 0 : LACKS_STATE);
}

bool session_make_context(struct session *session, struct error *error) {
    const struct header *header = session->header;
    const struct ids *prompt =
        flags_get(&session->flags, "prompt-ids") ? &session->prompt : &header->prompt;
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->at[i] >= (int32_t)header->vocab_size)
            return fail(error, "%s: there is no token %d in a row of %u",
                        prompt == &header->prompt ? "the input's prompt" : "--prompt-ids",
                        prompt->at[i], header->vocab_size);
    if (!choose_vocab(session, error))
        return false;
    struct context *context = &session->context;
    context->vocab_size = header->vocab_size;
    context->prompt = prompt;
    context->stop = &header->stop;
    context->pieces = session->vocab ? vocab_pieces(session->vocab) : NULL;
    context->omitted = prompt == &header->prompt ? header->omitted : 0;
    /* --prompt-ids of the right length gives back the history that a cut left out. */
    if (context->omitted + prompt->count == header->omitted + header->prompt.count)
        context->generated = header->state.generated;
    context->lacks = find_lacks(session);
    session->timings.prompt_tokens = prompt->count;

    /* The recorded chain ran on just this input, but it may have had --vocab. */
    struct error unreported;
    session->has_recorded =
        header->args && session_recorded_chain(session, &session->recorded, &unreported);
    session->resumed = *context;
    session->resumed.lacks &= LACKS_TEXTS;
    if (header->has_state && !flags_get(&session->flags, "fresh-state"))
        session->resumed.state = &header->state;
    return true;
}

static bool is_same_chain(const struct settings *a, const struct settings *b) {
    enum stage a_steps[STAGE_COUNT], b_steps[STAGE_COUNT];
    size_t count = settings_steps(a, a_steps);
    for (enum param param = 0; param < PARAM_COUNT; param++)
        if (a->value[param] != b->value[param])
            return false;
    /* Without --min-tokens, --stop-token only ends the run. */
    struct settings lists = *a;
    if (!settings_stage_on(a, STAGE_MIN_TOKENS))
        lists.stop = b->stop;
    return a->engine == b->engine && count == settings_steps(b, b_steps) &&
           memcmp(a_steps, b_steps, count * sizeof *a_steps) == 0 &&
           settings_compare_lists(&lists, b) == 0;
}

const struct context *session_context(const struct session *session,
                                      const struct settings *settings) {
    return session->has_recorded && is_same_chain(settings, &session->recorded.settings)
               ? &session->resumed
               : &session->context;
}

void session_allow_lacks(struct session *session) {
    const struct settings *settings = &session->config.settings;
    struct error lack;
    if (!context_suffices(session_context(session, settings), settings, &lack))
        session_warn(session, "%s", lack.text);
    session->context.lacks = session->resumed.lacks = 0;
}
