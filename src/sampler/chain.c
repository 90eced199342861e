#include "sampler/chain.h"

#include "base/array.h"

#include <inttypes.h>
#include <stdlib.h>

/* Without a seed, any random numbers are as good as the engine's. */
static bool repeats_a_draw(const struct settings *settings) {
    return settings_given(settings, PARAM_SEED) || !settings->engine->max_seed;
}

bool context_suffices(const struct context *context, const struct settings *settings,
                      struct error *error) {
    const struct engine *engine = settings->engine;
    bool draws = settings->value[PARAM_TEMP] != 0 || settings_stage_on(settings, STAGE_XTC);
    if (context->lacks & LACKS_SIGNS && settings_stage_on(settings, STAGE_PENALTIES) &&
        settings->value[PARAM_REPEAT_PENALTY] != 1)
        return fail(error, "--repeat-penalty depends on the sign of a logit, and these rows are "
                           "log-probabilities; --values logits applies it to them as they are");
    if (context->lacks & LACKS_TEXTS && settings_stage_on(settings, STAGE_DRY) &&
        !settings_given(settings, PARAM_DRY_BREAKER))
        return fail(error, "DRY has no sequence breakers without --vocab; give it, or "
                           "--dry-sequence-breaker none");
    if (context->lacks & LACKS_PROMPT &&
        context->omitted + context->prompt->count <= context->generated && engine &&
        engine->counts_prompt && draws && settings->value[PARAM_TOP_K] != 1 &&
        repeats_a_draw(settings))
        return fail(error,
                    "the draw of %s depends on the prompt's length; give --prompt-ids "
                    "(--prompt-ids '' counts as one token)",
                    engine->name);
    bool has_state = engine && engine->uses_generator && engine->uses_generator(settings) &&
                     draws && repeats_a_draw(settings);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        has_state |= stage_info(stage)->learn && settings_stage_on(settings, stage);
    return !(context->lacks & LACKS_STATE && has_state) ||
           fail(error, "these rows were cut from a longer run, and do not hold the state of this "
                       "chain; use the whole dump, or --fresh-state to start it at the cut");
}

uint64_t chain_history_needed(const struct chain *chain, uint64_t length, uint64_t generated) {
    uint64_t counted = (uint64_t)chain->plan.count_window; /* -1 becomes the most */
    if (chain->plan.counts_output && !chain->needs_raw_logits && generated < counted)
        counted = generated; /* only the repeat penalty counts the prompt */
    uint64_t needed = counted > chain->plan.reach ? counted : chain->plan.reach;
    return needed < length ? needed : length;
}

static bool check_history(const struct chain *chain, size_t kept, struct error *error) {
    uint64_t needed = chain_history_needed(chain, chain->omitted + kept, chain->generated);
    return needed <= kept ||
           fail(error,
                "this chain needs %" PRIu64 " earlier tokens, and the cut holds %zu; use the whole "
                "dump or a cut made with --keep-context, or give them to --prompt-ids",
                needed, kept);
}

static bool prepare(struct chain *chain, const struct context *context, struct error *error) {
    const struct settings *settings = chain->settings;
    const struct engine *engine = settings->engine;
    if (!settings_check(settings, error) || !settings_fit(settings, chain->vocab_size, error) ||
        (engine && engine->check && !engine->check(settings, chain->vocab_size, error)) ||
        !array_copy(&chain->stop, &settings->stop, error))
        return false;
    for (size_t i = 0; context->stop && i < context->stop->count; i++) {
        int32_t token = context->stop->at[i];
        if (!id_set_push(&chain->stop, (struct id_range){token, token}, error))
            return false;
    }
    chain->step_count = settings_steps(settings, chain->steps);
    chain->sequential = settings_use_history(settings) ||
                        (engine && engine->uses_generator && engine->uses_generator(settings));
    for (size_t i = 0; i < chain->step_count; i++) {
        const struct stage_info *stage = stage_info(chain->steps[i]);
        chain->reads_history |= stage->reads_history;
        chain->learner = stage->place == PLACE_LAST ? stage : NULL;
        if (stage->prepare && !stage->prepare(chain, context, error))
            return false;
    }
    return check_history(chain, context->prompt->count, error) &&
           context_suffices(context, settings, error);
}

struct chain *chain_new(const struct settings *settings, const struct context *context,
                        struct error *error) {
    struct chain *chain = malloc(sizeof *chain);
    if (chain)
        *chain = (struct chain){.settings = settings,
                                .pieces = context->pieces,
                                .vocab_size = context->vocab_size,
                                .omitted = context->omitted,
                                .generated = context->generated};
    if (chain ? prepare(chain, context, error) : fail_memory(error))
        return chain;
    chain_free(chain);
    return NULL;
}

void chain_free(struct chain *chain) {
    if (!chain)
        return;
    id_set_free(&chain->stop);
    free(chain->mask.at);
    free(chain->biases.at);
    free(chain->breakers.at);
    free(chain);
}
