#include "sampler/chain.h"

#include "sampler/ranking_state.h"
#include "sampler/rules.h"

#include <stdlib.h>
#include <strings.h>

static bool has_step(const struct chain *chain, enum stage stage) {
    for (size_t i = 0; i < chain->sampler.step_count; i++)
        if (chain->sampler.steps[i] == stage)
            return true;
    return false;
}

enum stage chain_learner(const struct chain *chain) {
    size_t count = chain->sampler.step_count;
    enum stage last = count ? chain->sampler.steps[count - 1] : STAGE_COUNT;
    return last >= STAGE_MIROSTAT ? last : STAGE_COUNT;
}

double chain_adaptive_target(const struct chain *chain) {
    double target = chain->settings->value[PARAM_ADAPTIVE_TARGET];
    return fmin(fmax(2 * target - chain->recent_p / chain->recent_weight, 0), 1);
}

static void remember(struct chain *chain, int32_t token) {
    if (token == NO_TOKEN)
        return;
    tally_push(&chain->tally, token);
    if (chain->dry)
        dry_push(chain->dry, token);
}

static void learn(struct chain *chain, double feedback) {
    const double *value = chain->settings->value;
    if (chain_learner(chain) == STAGE_MIROSTAT) {
        chain->mu -= value[PARAM_MIROSTAT_LR] * (feedback - value[PARAM_MIROSTAT_ENT]);
    } else if (chain_learner(chain) == STAGE_ADAPTIVE) {
        chain->recent_p = feedback + value[PARAM_ADAPTIVE_DECAY] * chain->recent_p;
        chain->recent_weight = 1 + value[PARAM_ADAPTIVE_DECAY] * chain->recent_weight;
    }
}

static bool choose(struct chain *chain, const struct row *row, bool detail, struct outcome *outcome,
                   struct error *error) {
    if (!chain->reference_only) {
        if (!fast_choose(chain, row, detail ? EFFORT_DETAIL : EFFORT_APPROXIMATE, outcome, error))
            return false;
        if (chain->ranking->needs_reference && !detail &&
            !fast_choose(chain, row, EFFORT_EXACT, outcome, error))
            return false;
        if (!chain->ranking->needs_reference)
            return true;
        chain->doubts++;
    }
    return reference_choose(chain, row, outcome, error);
}

static bool next(struct sampler *sampler, const struct row *row, bool detail, struct choice *choice,
                 struct error *error) {
    struct chain *chain = (struct chain *)sampler;
    struct outcome outcome = {0};
    if (!choose(chain, row, detail, &outcome, error)) {
        remember(chain, row->recorded);
        return false;
    }
    *choice = outcome.choice;
    remember(chain, row->recorded != NO_TOKEN ? row->recorded : choice->token);
    learn(chain, outcome.feedback);
    return true;
}

/* Adaptive-p drops nothing, but gives every candidate a new logit. */
static void adapt(struct chain *chain) {
    struct ranking *ranking = chain->ranking;
    double target = chain_adaptive_target(chain);
    double total = ranking_weight_to(ranking, RANK_LAST);
    uint32_t count = ranking_collect(ranking, ranking_window(ranking));
    ranking->kernel->weights(ranking->logits, count, ranking_scale(ranking), ranking->weights);
    for (uint32_t i = 0; i < count; i++)
        ranking_patch(ranking, ranking->tokens[i],
                      (float)adaptive_logit(ranking->weights[i] / total, target));
    ranking_patched(ranking);
    ranking_set_temperature(ranking, 1);
}

static struct ranking *kept(struct sampler *sampler, const struct row *row, size_t steps,
                            struct error *error) {
    struct chain *chain = (struct chain *)sampler;
    if (!chain->reference_only && !fast_keep(chain, row, steps, error))
        return NULL;
    if ((chain->reference_only || chain->ranking->needs_reference) &&
        !reference_keep(chain, row, steps, error))
        return NULL;
    if (steps > 0 && sampler->steps[steps - 1] == STAGE_ADAPTIVE)
        adapt(chain);
    return chain->ranking;
}

static void destroy(struct sampler *sampler) {
    struct chain *chain = (struct chain *)sampler;
    free(chain->biases);
    tally_free(&chain->tally);
    dry_free(chain->dry);
    ranking_free(chain->ranking);
    reference_free(chain->reference);
    free(chain);
}

static int by_token(const void *a, const void *b) {
    const struct bias *left = a, *right = b;
    if (left->token != right->token)
        return left->token < right->token ? -1 : 1;
    return (left->amount > right->amount) - (left->amount < right->amount);
}

static bool merge_biases(struct chain *chain, struct error *error) {
    size_t count = chain->settings->biases.count;
    if (count == 0)
        return true;
    struct bias *biases = chain->biases = calloc(count, sizeof *biases);
    if (!biases)
        return fail_memory(error);
    memcpy(biases, chain->settings->biases.at, count * sizeof *biases);
    qsort(biases, count, sizeof *biases, by_token);
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        if (biases[i].token == biases[last].token)
            biases[last].amount += biases[i].amount;
        else
            biases[++last] = biases[i];
    }
    chain->bias_count = last + 1;
    return true;
}

static bool equip(struct chain *chain, const struct context *context, struct error *error) {
    const struct settings *settings = chain->settings;
    if (!settings_fit(settings, context->vocab_size, error) || !merge_biases(chain, error))
        return false;
    if (has_step(chain, STAGE_PENALTIES) &&
        !tally_init(&chain->tally, context->vocab_size,
                    (int64_t)settings->value[PARAM_REPEAT_LAST_N], error))
        return false;
    if (has_step(chain, STAGE_DRY) && !(chain->dry = dry_new(settings, context, error)))
        return false;
    if (context->borrows)
        return true;
    if (!(chain->ranking = ranking_new(context->vocab_size, context->kernel, error)))
        return false;
    if (settings->allow.count || settings->ban.count)
        ranking_mask(chain->ranking, settings->allow.count ? &settings->allow : NULL,
                     &settings->ban);
    return (chain->reference = reference_new(context->vocab_size)) || fail_memory(error);
}

struct sampler *chain_new(const struct settings *settings, const struct context *context,
                          struct error *error) {
    static const struct sampler_ops ops = {.next = next, .kept = kept, .free = destroy};
    struct chain *chain = malloc(sizeof *chain);
    if (!chain) {
        error_set(error, "out of memory");
        return NULL;
    }
    double horizon = 1 / (1 - settings->value[PARAM_ADAPTIVE_DECAY]);
    *chain = (struct chain){
        .sampler.ops = &ops,
        .settings = settings,
        .vocab_size = context->vocab_size,
        .mu = 2 * settings->value[PARAM_MIROSTAT_ENT],
        .recent_p = settings->value[PARAM_ADAPTIVE_TARGET] * horizon,
        .recent_weight = horizon,
        .reference_only = context->kernel && strcasecmp(context->kernel, "reference") == 0,
    };
    chain->sampler.step_count = settings_steps(settings, chain->sampler.steps);
    chain->sampler.sequential = has_step(chain, STAGE_PENALTIES) || has_step(chain, STAGE_DRY) ||
                                chain_learner(chain) != STAGE_COUNT;
    if (!equip(chain, context, error)) {
        destroy(&chain->sampler);
        return NULL;
    }
    for (size_t i = 0; i < context->prompt->count; i++)
        remember(chain, context->prompt->at[i]);
    return &chain->sampler;
}
