#include "sampler/chain.h"

#include "base/array.h"

#include <stdlib.h>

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
    return true;
}

struct chain *chain_new(const struct settings *settings, const struct context *context,
                        struct error *error) {
    struct chain *chain = malloc(sizeof *chain);
    if (chain)
        *chain = (struct chain){
            .settings = settings, .pieces = context->pieces, .vocab_size = context->vocab_size};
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
