/* Bans every token that would repeat an n-gram of the history. */
#include "sampler/pass.h"

static bool is_on(const struct settings *settings) {
    return settings->value[PARAM_NO_REPEAT_NGRAM] > 0;
}

static bool prepare(struct chain *chain, const struct context *context, struct error *error) {
    uint32_t before = (uint32_t)chain->settings->value[PARAM_NO_REPEAT_NGRAM] - 1;
    (void)context, (void)error;
    chain->plan.rules[REPEATS_NGRAM] = (struct repeat_rule){HISTORY_LIMIT, before, before, true};
    chain_look_back(chain, HISTORY_LIMIT);
    return true;
}

static void edit(const struct pass *pass) {
    const struct token_table *found = &pass->sampler->history.repeats[REPEATS_NGRAM].found;
    for (size_t i = 0; i < found->count; i++)
        pass_ban(pass, found->at[i].token);
}

static const struct param_info params[] = {
    {PARAM_NO_REPEAT_NGRAM, "no-repeat-ngram", "N", "never repeat a sequence of N tokens (0: off)",
     .high = HISTORY_LIMIT, .whole = true},
};

const struct stage_info no_repeat_ngram_stage = {
    .name = "no_repeat_ngram",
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
