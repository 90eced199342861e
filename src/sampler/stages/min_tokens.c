/* Bans the stop ids in the first rows. */
#include "sampler/pass.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_MIN_TOKENS] > 0;
}

static bool prepare(struct chain *chain, const struct context *context, struct error *error) {
    (void)context;
    return chain->stop.count ||
           fail(error, "--min-tokens: the config or input names no stop ids; set --stop-token");
}

static void edit(const struct pass *pass) {
    const struct id_set *stop = &pass->sampler->chain->stop;
    if (pass->row->number >= (uint64_t)pass->value[PARAM_MIN_TOKENS])
        return;
    for (size_t i = 0; i < stop->count; i++)
        for (int32_t token = stop->at[i].first;
             token <= stop->at[i].last && token < (int32_t)pass->row->size; token++)
            pass_ban(pass, token);
}

static bool add_stop_ids(struct settings *settings, const char *text, struct error *error) {
    return id_set_parse(&settings->stop, text, error);
}

static const struct param_info params[] = {
    {PARAM_MIN_TOKENS, "min-tokens", "N", "ban the stop tokens for the first N tokens",
     .high = INT32_MAX, .whole = true},
    {PARAM_STOP, "stop-token", "IDS", "more stop tokens, besides those in the input's header",
     .parse = add_stop_ids, .adds_up = true},
};

const struct stage_info min_tokens_stage = {
    .name = "min_tokens",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .params = params,
    .is_on = is_on,
    .reference = edit,
    .fast = edit,
    .partial = edit,
    .prepare = prepare,
};
