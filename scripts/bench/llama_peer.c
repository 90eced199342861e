#include "peers.h"

#include "lib/rules.h"

#include <llama.h>
#include <math.h>
#include <stdlib.h>

/* Arguments that only one of the two versions takes. */
#ifdef NEWEST_LLAMA
#define IN_NEWEST(argument) argument,
#define IN_B9222(argument)
#else
#define IN_NEWEST(argument)
#define IN_B9222(argument) argument,
#endif

struct llama_peer {
    struct peer peer;
    struct llama_sampler *chain;
    llama_token_data *candidates;
    uint32_t size;
};

/* What llama_sampler_sample does once it has the logits. */
static int32_t sample(struct peer *peer, const void *row) {
    const float *logits = row;
    struct llama_peer *llama = (struct llama_peer *)peer;
    for (uint32_t token = 0; token < llama->size; token++)
        llama->candidates[token] = (llama_token_data){(llama_token)token, logits[token], 0};
    llama_token_data_array array = {llama->candidates, llama->size, -1, false};
    llama_sampler_apply(llama->chain, &array);
    llama_token token = array.data[array.selected].id;
    llama_sampler_accept(llama->chain, token);
    return token;
}

static void destroy(struct peer *peer) {
    struct llama_peer *llama = (struct llama_peer *)peer;
    llama_sampler_free(llama->chain);
    free(llama->candidates);
    free(llama);
}

/* libllama has no masks: a banned token is one with a bias of -inf. */
static struct llama_sampler *biases(const struct settings *settings, uint32_t size) {
    llama_logit_bias *list = calloc(size + settings->biases.count, sizeof *list);
    if (!list)
        abort();
    int32_t count = 0;
    for (int32_t token = 0; token < (int32_t)size; token++)
        if (id_set_has(&settings->ban, token) ||
            (settings->allow.count && !id_set_has(&settings->allow, token)))
            list[count++] = (llama_logit_bias){token, -INFINITY};
    for (size_t i = 0; i < settings->biases.count; i++)
        list[count++] =
            (llama_logit_bias){settings->biases.at[i].token, (float)settings->biases.at[i].amount};
    struct llama_sampler *sampler = llama_sampler_init_logit_bias((int32_t)size, count, list);
    free(list);
    return sampler;
}

/* NULL for a stage that libllama lacks. */
static struct llama_sampler *stage_sampler(const struct settings *settings, enum stage stage,
                                           uint32_t size) {
    float value[PARAM_COUNT];
    for (int i = 0; i < PARAM_COUNT; i++)
        value[i] = (float)settings->value[i];
    uint32_t seed = (uint32_t)settings->seed;
    size_t min_keep = (size_t)value[PARAM_MIN_KEEP];
    switch (stage) {
    case STAGE_BIAS:
        return biases(settings, size);
    case STAGE_PENALTIES:
        return llama_sampler_init_penalties(
            IN_NEWEST((int32_t)size)(int32_t) value[PARAM_REPEAT_LAST_N],
            value[PARAM_REPEAT_PENALTY], value[PARAM_FREQUENCY_PENALTY],
            value[PARAM_PRESENCE_PENALTY]);
    case STAGE_DRY: /* the vocabulary is only read for sequence breakers, and there are none */
        return llama_sampler_init_dry(
            NULL, IN_B9222(HISTORY_LIMIT) value[PARAM_DRY_MULTIPLIER], value[PARAM_DRY_BASE],
            (int32_t)value[PARAM_DRY_ALLOWED_LENGTH], (int32_t)value[PARAM_DRY_LAST_N], NULL, 0);
    case STAGE_TOP_N_SIGMA:
        return llama_sampler_init_top_n_sigma(value[PARAM_TOP_N_SIGMA]);
    case STAGE_TOP_K:
        return llama_sampler_init_top_k((int32_t)value[PARAM_TOP_K]);
    case STAGE_TYPICAL:
        return llama_sampler_init_typical(value[PARAM_TYPICAL], min_keep);
    case STAGE_TOP_P:
        return llama_sampler_init_top_p(value[PARAM_TOP_P], min_keep);
    case STAGE_MIN_P:
        return llama_sampler_init_min_p(value[PARAM_MIN_P], min_keep);
    case STAGE_XTC:
        return llama_sampler_init_xtc(value[PARAM_XTC_PROBABILITY], value[PARAM_XTC_THRESHOLD],
                                      min_keep, seed);
    case STAGE_TEMPERATURE:
        return llama_sampler_init_temp_ext(value[PARAM_TEMP], value[PARAM_DYNATEMP_RANGE],
                                           value[PARAM_DYNATEMP_EXP]);
    case STAGE_MIROSTAT:
        if (value[PARAM_MIROSTAT] == 2)
            return llama_sampler_init_mirostat_v2(seed, value[PARAM_MIROSTAT_ENT],
                                                  value[PARAM_MIROSTAT_LR]);
        return llama_sampler_init_mirostat((int32_t)size, seed, value[PARAM_MIROSTAT_ENT],
                                           value[PARAM_MIROSTAT_LR], 100);
    case STAGE_ADAPTIVE:
        return llama_sampler_init_adaptive_p(value[PARAM_ADAPTIVE_TARGET],
                                             value[PARAM_ADAPTIVE_DECAY], seed);
    default:
        return NULL;
    }
}

struct peer *engine_peer(const struct settings *settings, const struct context *context) {
    struct llama_peer *llama = malloc(sizeof *llama);
    llama_token_data *candidates = calloc(context->vocab_size, sizeof *candidates);
    if (!llama || !candidates)
        abort();
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    *llama = (struct llama_peer){{sample, destroy}, chain, candidates, context->vocab_size};
    enum stage steps[STAGE_COUNT];
    size_t count = settings_steps(settings, steps);
    for (size_t i = 0; i < count; i++) {
        struct llama_sampler *sampler = stage_sampler(settings, steps[i], context->vocab_size);
        if (sampler)
            llama_sampler_chain_add(chain, sampler);
    }
    if (count == 0 || stage_info(steps[count - 1])->place != PLACE_LAST)
        llama_sampler_chain_add(chain, llama_sampler_init_dist((uint32_t)settings->seed));
    for (size_t i = 0; i < context->prompt->count; i++)
        llama_sampler_accept(chain, context->prompt->at[i]);
    return &llama->peer;
}
