/* --allow, --ban and --logit-bias. The two masks are applied as a row is loaded. */
#include "base/array.h"
#include "base/number.h"
#include "sampler/partial.h"
#include "sampler/rules.h"

#include <ctype.h>
#include <stdlib.h>

static bool is_on(const struct settings *settings) {
    return settings->allow.count || settings->ban.count || settings->biases.count;
}

/* A token's amounts are added in rising order, so the order of the flags does not matter. */
static bool prepare(struct chain *chain, const struct context *context, struct error *error) {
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

static void edit(const struct pass *pass) {
    const struct chain *chain = pass->sampler->chain;
    const struct engine *engine = chain->settings->engine;
    double most = engine && engine->max_bias ? engine->max_bias : INFINITY;
    for (size_t i = 0; i < chain->biases.count; i++)
        pass->edit(pass, chain->biases.at[i].token, biased_logit,
                   fmin(fmax(chain->biases.at[i].amount, -most), most));
}

/* Engines differ on a token that is given twice. */
static void partial(const struct pass *pass) {
    const struct chain *chain = pass->sampler->chain;
    if (chain->settings->engine && chain->biases.count < chain->settings->biases.count)
        partial_give_up(pass);
    else
        edit(pass);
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

static const struct param_info params[] = {
    {PARAM_ALLOW, "allow", "IDS", "allow only these tokens: 1,5,10-20,300- or @FILE",
     .parse = add_allowed, .adds_up = true},
    {PARAM_BAN, "ban", "IDS", "ban these tokens", .parse = add_banned, .adds_up = true},
    {PARAM_LOGIT_BIAS, "logit-bias", "ID+B|ID-B", "add B to the logit of token ID, or subtract it",
     .parse = add_bias, .adds_up = true},
};

const struct stage_info bias_stage = {
    .name = "logit_bias",
    .place = PLACE_FIRST,
    .effect = EDITS_LOGITS,
    .params = params,
    .is_on = is_on,
    .reference = edit,
    .fast = edit,
    .partial = partial,
    .prepare = prepare,
};
