/* Stages that change single logits: biases, masks and penalties. */
#include "lib/rules.h"

#include <ctype.h>
#include <stdlib.h>

/* --allow, --ban and --logit-bias. The two masks are applied as a row is loaded. */

static void mask_set_bits(uint64_t *blocks, uint32_t count, const struct id_set *set,
                          bool allowed) {
    for (size_t i = 0; i < set->count; i++) {
        uint32_t first = (uint32_t)set->at[i].first, last = (uint32_t)set->at[i].last;
        for (uint32_t block = first / BLOCK; block <= last / BLOCK && block < count; block++) {
            uint64_t bits = UINT64_MAX;
            if (block == first / BLOCK)
                bits &= UINT64_MAX << first % BLOCK;
            if (block == last / BLOCK)
                bits &= UINT64_MAX >> (BLOCK - 1 - last % BLOCK);
            blocks[block] = allowed ? blocks[block] | bits : blocks[block] & ~bits;
        }
    }
}

static bool mask_add_block(struct mask *mask, uint32_t block, uint64_t allowed,
                           struct error *error) {
    struct mask_run *last = mask->count ? &mask->at[mask->count - 1] : NULL;
    if (last && last->end == block && last->allowed == allowed)
        last->end++;
    else if (array_grow(mask, 1, error))
        mask->at[mask->count++] = (struct mask_run){block, block + 1, allowed};
    else
        return false;
    return true;
}

/* An empty `allow` allows all. */
static bool mask_build(struct mask *mask, const struct id_set *allow, const struct id_set *ban,
                       uint32_t vocab_size, struct error *error) {
    if (allow->count == 0 && ban->count == 0)
        return true;
    uint32_t count = (vocab_size + BLOCK - 1) / BLOCK;
    uint64_t *blocks = malloc(count * sizeof *blocks);
    if (!blocks)
        return fail_memory(error);
    memset(blocks, allow->count ? 0 : 0xFF, count * sizeof *blocks);
    mask_set_bits(blocks, count, allow, true);
    mask_set_bits(blocks, count, ban, false);
    bool ok = true;
    for (uint32_t block = 0; ok && block < count; block++) {
        uint32_t past_row = block + 1 < count ? 0 : count * BLOCK - vocab_size;
        mask->banned += (uint32_t)__builtin_popcountll(~blocks[block] << past_row);
        ok = blocks[block] == UINT64_MAX || mask_add_block(mask, block, blocks[block], error);
    }
    free(blocks);
    return ok;
}

static int by_block(const void *block, const void *element) {
    const struct mask_run *run = element;
    return (*(const uint32_t *)block >= run->end) - (*(const uint32_t *)block < run->first);
}

bool mask_allows(const struct mask *mask, int32_t token) {
    uint32_t block = (uint32_t)token / BLOCK;
    const struct mask_run *run =
        mask->count ? bsearch(&block, mask->at, mask->count, sizeof *mask->at, by_block) : NULL;
    return !run || run->allowed >> token % BLOCK & 1;
}

static bool bias_is_on(const struct settings *settings) {
    return settings->allow.count || settings->ban.count || settings->biases.count;
}

/* A token's amounts are added in rising order, so the order of the flags does not matter. */
static bool bias_prepare(struct chain *chain, const struct context *context, struct error *error) {
    const struct settings *settings = chain->settings;
    if (!mask_build(&chain->mask, &settings->allow, &settings->ban, context->vocab_size, error) ||
        !array_copy(&chain->biases, &settings->biases, error))
        return false;
    if (chain->biases.count == 0)
        return true;
    struct bias *biases = chain->biases.at;
    qsort(biases, chain->biases.count, sizeof *biases, compare_biases);
    size_t last = 0;
    for (size_t i = 1; i < chain->biases.count; i++) {
        if (biases[i].token == biases[last].token)
            biases[last].amount += biases[i].amount;
        else
            biases[++last] = biases[i];
    }
    chain->biases.count = last + 1;
    return true;
}

static float biased_logit(const struct pass *pass, float logit, double bias, double temperature) {
    (void)pass, (void)temperature;
    return bias == -INFINITY ? -INFINITY : saturated(logit + bias);
}

static void bias_edit(const struct pass *pass) {
    const struct chain *chain = pass->sampler->chain;
    const struct engine *engine = chain->settings->engine;
    double most = engine && engine->max_bias ? engine->max_bias : INFINITY;
    for (size_t i = 0; i < chain->biases.count; i++)
        pass->edit(pass, chain->biases.at[i].token, biased_logit,
                   fmin(fmax(chain->biases.at[i].amount, -most), most));
}

/* Engines differ on a token that is given twice. */
static void bias_partial(const struct pass *pass) {
    const struct chain *chain = pass->sampler->chain;
    if (chain->settings->engine && chain->biases.count < chain->settings->biases.count)
        partial_give_up(pass);
    else
        bias_edit(pass);
}

static bool add_allowed(struct settings *settings, const char *text, struct error *error) {
    return id_set_parse(&settings->allow, text, error) &&
           (settings->allow.count || fail(error, "'%s' lists no token", text));
}

static bool add_banned(struct settings *settings, const char *text, struct error *error) {
    return id_set_parse(&settings->ban, text, error);
}

static bool add_bias(struct settings *settings, const char *text, struct error *error) {
    char *sign;
    unsigned long token = strtoul(text, &sign, 10);
    double amount;
    if (!isdigit((unsigned char)*text) || (*sign != '+' && *sign != '-'))
        return fail(error, "'%s' is not an id, a sign and a number, such as 15043+1 or 13-inf",
                    text);
    if (strchr(text, ','))
        return fail(error,
                    "'%s' has a comma; give the flag again for each token, and decimals a point",
                    text);
    if (token >= MAX_VOCAB_SIZE)
        return fail(error, "'%s' is past the limit of 2^24 tokens", text);
    if (!parse_real(sign, &amount, error))
        return false;
    if (fabs(amount) > FLT_MAX && amount != -INFINITY)
        return fail(error, "'%s' is too large for a logit; --allow forces a token", text);
    if (!array_grow(&settings->biases, 1, error))
        return false;
    settings->biases.at[settings->biases.count++] = (struct bias){(int32_t)token, amount};
    return true;
}

const struct stage_info bias_stage = {
    .name = "logit_bias",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .params = {{PARAM_ALLOW, "allow", "IDS", "allow only these tokens: 1,5,10-20,300- or @FILE",
                .parse = add_allowed, .adds_up = true},
               {PARAM_BAN, "ban", "IDS", "ban these tokens", .parse = add_banned, .adds_up = true},
               {PARAM_LOGIT_BIAS, "logit-bias", "ID+B|ID-B",
                "add B to the logit of token ID, or subtract it", .parse = add_bias,
                .adds_up = true}},
    .is_on = bias_is_on,
    .reference = bias_edit,
    .fast = bias_edit,
    .partial = bias_partial,
    .prepare = bias_prepare,
};

/* Bans the stop ids in the first rows. */

static bool min_tokens_prepare(struct chain *chain, const struct context *context,
                               struct error *error) {
    (void)context;
    return chain->stop.count ||
           fail(error, "--min-tokens: the config or input names no stop ids; set --stop-token");
}

static void min_tokens_edit(const struct pass *pass) {
    const struct id_set *stop = &pass->sampler->chain->stop;
    if (row_position(pass->row) >= (uint64_t)pass->value[PARAM_MIN_TOKENS])
        return;
    for (size_t i = 0; i < stop->count; i++)
        for (int32_t token = stop->at[i].first;
             token <= stop->at[i].last && token < (int32_t)pass->row->size; token++)
            pass_ban(pass, token);
}

static bool add_stop_ids(struct settings *settings, const char *text, struct error *error) {
    return id_set_parse(&settings->stop, text, error);
}

const struct stage_info min_tokens_stage = {
    .name = "min_tokens",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .params = {{PARAM_MIN_TOKENS, "min-tokens", "N", "ban the stop tokens for the first N tokens",
                .high = INT32_MAX, .whole = true},
               {PARAM_STOP, "stop-token", "IDS",
                "more stop tokens, besides those in the input's header", .parse = add_stop_ids,
                .adds_up = true}},
    SAME_RULES(min_tokens_edit),
    .prepare = min_tokens_prepare,
};

/* The repeat, frequency and presence penalties. */

static bool penalties_is_on(const struct settings *settings) {
    const double *value = settings->value;
    return value[PARAM_REPEAT_LAST_N] != 0 &&
           (value[PARAM_REPEAT_PENALTY] != 1 || value[PARAM_FREQUENCY_PENALTY] != 0 ||
            value[PARAM_PRESENCE_PENALTY] != 0);
}

static bool penalties_prepare(struct chain *chain, const struct context *context,
                              struct error *error) {
    const struct settings *settings = chain->settings;
    (void)context;
    for (enum param param = PARAM_REPEAT_LAST_N; param <= PARAM_PRESENCE_LAST_N; param++) {
        int64_t window = (int64_t)settings->value[param];
        if (window && param != PARAM_REPEAT_LAST_N && !settings->engine)
            return fail(error, "--%s needs --as mlx-lm", param_info(param)->name);
        if ((uint64_t)window > (uint64_t)chain->plan.count_window) /* -1 is the widest */
            chain->plan.count_window = window;
        chain_look_back(chain, window > 0 ? (uint32_t)window : 0);
    }
    chain->plan.counts_output = settings->engine && settings->engine->ignores_prompt;
    chain->needs_raw_logits = settings->value[PARAM_REPEAT_PENALTY] != 1;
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

static void penalties_edit(const struct pass *pass) {
    const struct history *history = &pass->sampler->history;
    for (size_t i = 0; i < history->counts.count; i++) {
        struct token_entry seen = history->counts.at[i];
        if (pass->sampler->chain->plan.counts_output)
            seen.value = token_table_get(&history->output_counts, seen.token);
        pass->edit(pass, seen.token, penalized_logit, (double)seen.value);
    }
}

const struct stage_info penalties_stage = {
    .name = "penalties",
    .letter = 'e',
    .place = PLACE_LISTED,
    .effect = EDITS_LOGITS,
    .reads_history = true,
    .params = {{PARAM_REPEAT_PENALTY, "repeat-penalty", "R",
                "scale the logits of tokens seen before (1: off)", .initial = 1, .low = FLT_MIN,
                .high = HUGE_VALUE},
               {PARAM_FREQUENCY_PENALTY, "frequency-penalty", "F",
                "subtract F from a logit for each time its token was seen", .low = -HUGE_VALUE,
                .high = HUGE_VALUE},
               {PARAM_PRESENCE_PENALTY, "presence-penalty", "P",
                "subtract P from the logit of each token seen before", .low = -HUGE_VALUE,
                .high = HUGE_VALUE},
               {PARAM_REPEAT_LAST_N, "repeat-last-n", "N",
                "the penalties look at the last N tokens (default: 64; -1: all)", .initial = 64,
                .low = -1, .high = HISTORY_LIMIT, .whole = true},
               {PARAM_FREQUENCY_LAST_N, "frequency-last-n", "N",
                "with --as mlx-lm: another window for the frequency penalty", .low = -1,
                .high = HISTORY_LIMIT, .whole = true},
               {PARAM_PRESENCE_LAST_N, "presence-last-n", "N",
                "with --as mlx-lm: another window for the presence penalty", .low = -1,
                .high = HISTORY_LIMIT, .whole = true}},
    .is_on = penalties_is_on,
    SAME_RULES(penalties_edit),
    .prepare = penalties_prepare,
};
