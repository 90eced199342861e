/* --fast: spares the engine its array of all tokens.
 *
 * Before llama.cpp fills that array, it asks whether the backend has cut the row short. We answer
 * that two tokens are left. They only stand in for the row: the first sampler that is applied to
 * them gets either the candidates that it would have left, or the whole row after all. */
#include "preload/preload.h"

#include <math.h>
#include <pthread.h>

enum { STAND_IN_SIZE = 2 };

_Thread_local struct call call;

/* This is the real row, and the engine's own list of ids goes with it. So the array is right even
 * if the engine does not come to us for the count. */
const float *llama_get_sampled_logits_ith(void *context, int32_t index) {
    const struct llama *llama = real();
    const float *logits = llama->get_sampled_logits_ith(context, index);
    if (!logits && call.is_open && process_records())
        call.untouched = llama->get_logits_ith(context, index);
    bool first = call.chain && call.step == CALL_STARTED;
    call.step = CALL_WHOLE; /* a second try follows a grammar, which needs the whole row */
    if (logits || !first || !llama->get_sampled_candidates_ith(context, index))
        return logits;
    call.size = llama->get_sampled_logits_count_ith(context, index); /* 0 with backend sampling */
    struct watched_chain *chain = chain_enter(call.chain);
    if (!chain)
        return NULL;
    call.room = shortcut_wants_row(chain, call.size) ? chain->kept.array.at : NULL;
    chains_leave();
    call.logits = call.room ? (float *)llama->get_logits_ith(context, index) : NULL;
    call.step = call.logits ? CALL_OFFERED : CALL_WHOLE;
    return call.logits;
}

uint32_t llama_get_sampled_logits_count_ith(void *context, int32_t index) {
    if (call.step != CALL_OFFERED)
        return real()->get_sampled_logits_count_ith(context, index);
    call.step = CALL_STAND_IN;
    return STAND_IN_SIZE;
}

struct token_array array_of_row(const float *logits, size_t size, struct token_data *room) {
    for (size_t i = 0; i < size; i++)
        room[i] = (struct token_data){(int32_t)i, logits[i], 0};
    return (struct token_array){room, size, -1, false};
}

void stand_in_expand(struct token_array *array) {
    if (call.step != CALL_STAND_IN)
        return;
    *array = array_of_row(call.logits, call.size, call.room);
    call.step = CALL_WHOLE;
}

enum budget budget_of(sampler_p sampler) {
    struct token_data two[] = {{0, 0, 0}, {1, 0, 0}};
    /* The first function of its interface gives the name, and may be NULL. */
    if (!sampler->iface || !*(void *const *)sampler->iface ||
        strcmp(real()->sampler_name(sampler), "reasoning-budget") != 0)
        return NO_BUDGET;
    real()->sampler_apply(sampler, &(struct token_array){two, COUNT_OF(two), -1, false});
    return two[0].logit == 0 && two[1].logit == 0 ? BUDGET_PASSES : BUDGET_FORCES;
}

/* llama.cpp's own programs sample through these functions of its library "common", which is C++. */

#define COMMON_SAMPLE "_Z21common_sampler_sampleP14common_samplerP13llama_contextib"
#define COMMON_CANDIDATES "_Z29common_sampler_get_candidatesP14common_samplerb"
#define COMMON_CHAIN "_Z18common_sampler_getPK14common_sampler"

__attribute__((visibility("default"))) int32_t
common_sample(void *sampler, void *context, int index, bool grammar_first) __asm__(COMMON_SAMPLE);
__attribute__((visibility("default"))) struct token_array *
common_candidates(void *sampler, bool sort) __asm__(COMMON_CANDIDATES);

static struct {
    __typeof__(common_sample) *sample;
    __typeof__(common_candidates) *candidates;
    sampler_p (*chain)(const void *sampler);
} common;

static void find_common(void) {
    common.sample = (__typeof__(common.sample))real_function(COMMON_SAMPLE);
    common.candidates = (__typeof__(common.candidates))real_function(COMMON_CANDIDATES);
    common.chain = (__typeof__(common.chain))real_function(COMMON_CHAIN);
}

/* NULL unless --fast may act on it. */
static sampler_p chain_in(const void *sampler) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_common);
    return process.shows_members && common.chain && common.candidates ? common.chain(sampler)
                                                                      : NULL;
}

int32_t common_sample(void *sampler, void *context, int index, bool grammar_first) {
    struct call outer = call;
    call = (struct call){.chain = chain_in(sampler), .is_open = true};
    int32_t token = common.sample(sampler, context, index, grammar_first);
    call = outer;
    return token;
}

struct token_array *common_candidates(void *sampler, bool sort) {
    struct watched_chain *chain = chain_enter(chain_in(sampler));
    if (chain) {
        shortcut_show_candidates(chain, common.candidates(sampler, false));
        chains_leave();
    }
    return common.candidates(sampler, sort);
}
