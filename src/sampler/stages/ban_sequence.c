/* Bans the last token of a sequence when the history ends with its other tokens. */
#include "sampler/pass.h"

static bool is_on(const struct settings *settings) {
    return settings->sequences.count;
}

static uint32_t length_of(const int32_t *sequence) {
    uint32_t length = 0;
    while (sequence[length] != NO_TOKEN)
        length++;
    return length;
}

static bool prepare(struct chain *chain, const struct context *context, struct error *error) {
    const struct ids *all = &chain->settings->sequences;
    (void)context, (void)error;
    for (size_t first = 0; first < all->count; first += length_of(all->at + first) + 1)
        chain_look_back(chain, length_of(all->at + first) - 1);
    return true;
}

static bool applies(const struct sample_sampler *sampler, const int32_t *sequence,
                    uint32_t length) {
    const struct history *history = &sampler->history;
    const struct engine *engine = sampler->settings.engine;
    if (length == 1)
        return !(engine && engine->spares_stop_ids && id_set_has(&sampler->chain->stop, *sequence));
    if (length - 1 >
        history->length - (engine && engine->ignores_prompt ? history->prompt_length : 0))
        return false;
    for (uint32_t back = 0; back < length - 1; back++)
        if (history_back(history, back) != sequence[length - 2 - back])
            return false;
    return true;
}

static void edit(const struct pass *pass) {
    const struct ids *all = &pass->sampler->settings.sequences;
    for (size_t first = 0; first < all->count;) {
        uint32_t length = length_of(all->at + first);
        if (applies(pass->sampler, all->at + first, length))
            pass_ban(pass, all->at[first + length - 1]);
        first += length + 1;
    }
}

static bool add_sequence(struct settings *settings, const char *text, struct error *error) {
    struct ids *all = &settings->sequences;
    struct id_set ranges = {0};
    size_t before = all->count;
    bool ok = id_set_parse(&ranges, text, error) && ids_push_ranges(all, &ranges, error) &&
              (all->count > before || fail(error, "'%s' lists no token", text)) &&
              (all->count - before <= HISTORY_LIMIT ||
               fail(error, "a sequence may have %d tokens at most", HISTORY_LIMIT)) &&
              ids_push(all, NO_TOKEN, error);
    all->count = ok ? all->count : before;
    id_set_free(&ranges);
    return ok;
}

static const struct param_info params[] = {
    {PARAM_BAN_SEQUENCE, "ban-sequence", "IDS", "ban this sequence of tokens",
     .parse = add_sequence, .adds_up = true},
};

const struct stage_info ban_sequence_stage = {
    .name = "ban_sequence",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .reads_history = true,
    .params = params,
    .is_on = is_on,
    .reference = edit,
    .fast = edit,
    .partial = edit,
    .prepare = prepare,
};
