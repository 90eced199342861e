/* The repeat, frequency and presence penalties. */
#include "sampler/pass.h"
#include "sampler/rules.h"

static bool is_on(const struct settings *settings) {
    const double *value = settings->value;
    return value[PARAM_REPEAT_LAST_N] != 0 &&
           (value[PARAM_REPEAT_PENALTY] != 1 || value[PARAM_FREQUENCY_PENALTY] != 0 ||
            value[PARAM_PRESENCE_PENALTY] != 0);
}

static bool prepare(struct chain *chain, const struct context *context, struct error *error) {
    const struct settings *settings = chain->settings;
    (void)context, (void)error;
    chain->plan.count_window = (int64_t)settings->value[PARAM_REPEAT_LAST_N];
    chain->plan.counts_output = settings->engine && settings->engine->ignores_prompt;
    chain->needs_raw_logits = settings->value[PARAM_REPEAT_PENALTY] != 1;
    chain_look_back(chain, (uint32_t)fmax(settings->value[PARAM_REPEAT_LAST_N], 0));
    return true;
}

static float penalized_logit(const struct pass *pass, float logit, double times,
                             double temperature) {
    const double *value = pass->value;
    double repeat = value[PARAM_REPEAT_PENALTY];
    double amount = times * value[PARAM_FREQUENCY_PENALTY] + value[PARAM_PRESENCE_PENALTY];
    return saturated((logit > 0 ? logit / repeat : logit * repeat) -
                     (times > 0 ? amount * temperature : 0));
}

static void edit(const struct pass *pass) {
    const struct history *history = &pass->sampler->history;
    for (size_t i = 0; i < history->counts.count; i++) {
        struct token_entry seen = history->counts.at[i];
        if (pass->sampler->chain->plan.counts_output)
            seen.value = token_table_get(&history->output_counts, seen.token);
        pass->edit(pass, seen.token, penalized_logit, (double)seen.value);
    }
}

static const struct param_info params[] = {
    {PARAM_REPEAT_PENALTY, "repeat-penalty", "R", "scale the logits of tokens seen before (1: off)",
     .initial = 1, .low = FLT_MIN, .high = HUGE_VALUE},
    {PARAM_FREQUENCY_PENALTY, "frequency-penalty", "F",
     "subtract F from a logit for each time its token was seen", .low = -HUGE_VALUE,
     .high = HUGE_VALUE},
    {PARAM_PRESENCE_PENALTY, "presence-penalty", "P",
     "subtract P from the logit of each token seen before", .low = -HUGE_VALUE, .high = HUGE_VALUE},
    {PARAM_REPEAT_LAST_N, "repeat-last-n", "N",
     "the penalties look at the last N tokens (default: 64; -1: all)", .initial = 64, .low = -1,
     .high = HISTORY_LIMIT, .whole = true},
};

const struct stage_info penalties_stage = {
    .name = "penalties",
    .letter = 'e',
    .place = PLACE_LISTED,
    .effect = EDITS_LOGITS,
    .reads_history = true,
    .params = params,
    .is_on = is_on,
    .reference = edit,
    .fast = edit,
    .partial = edit,
    .prepare = prepare,
};
