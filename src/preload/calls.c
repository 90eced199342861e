/* llama.cpp's calls that draw and accept tokens. Nothing is held while a real one runs, since it
 * may throw an exception. */
#include "base/array.h"
#include "preload/chain.h"
#include "preload/model.h"
#include "preload/process.h"
#include "preload/version.h"

/* The chain that this thread is applying, whose members come next. It is only ever looked up. */
static _Thread_local sampler_p applying;
static _Thread_local unsigned long chains_applied;

static struct floats row;

/* Whether the array is a whole row in the order of its ids, which is then copied to `row`. */
static bool take_row(const struct token_array *array) {
    const struct model *model = model_in_use();
    return !(model && array->size < model->vocab_size) && row_of_array(array, &row);
}

static void apply_chain(struct watched_chain *chain, struct token_array *array) {
    struct sequence *sequence = &chain->sequence;
    bool records = process_records() && !model_drafts(&chain->members);
    if (records && take_row(array))
        sequence_row(sequence, chain, &row);
    else if (records)
        sequence_miss(sequence);
    process.tally->tokens++;
    if (process.fast)
        shortcut_start(&chain->shortcut, chain);
    sampler_p sampler = applying = chain->sampler;
    chains_applied++;
    chains_leave();
    real()->sampler_apply(sampler, array);
    applying = NULL;
    chains_enter();
    if (process.fast)
        shortcut_finish(&chain->shortcut);
    if (array->selected >= 0 && (size_t)array->selected < array->size)
        sequence_drew(sequence, array->data[array->selected].id);
}

void llama_sampler_apply(sampler_p sampler, struct token_array *array) {
    const struct llama *llama = real();
    bool done = false;
    if (sampler && !version_probing() && chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        if ((done = chain != NULL))
            apply_chain(chain, array);
        else if (process.fast && applying && (chain = chain_of(applying)))
            done = shortcut_stage(&chain->shortcut, &chain->members, sampler, array);
        chains_leave();
    }
    if (!done)
        llama->sampler_apply(sampler, array);
}

void llama_sampler_accept(sampler_p sampler, int32_t token) {
    real()->sampler_accept(sampler, token);
    if (process.folder && chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        if (chain)
            sequence_accept(&chain->sequence, token);
        chains_leave();
    }
}

void llama_sampler_reset(sampler_p sampler) {
    real()->sampler_reset(sampler);
    if (process.folder && chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        if (chain)
            sequence_end(&chain->sequence);
        chains_leave();
    }
}

static void record_afterwards(struct watched_chain *chain, const float *logits, size_t count,
                              int32_t token) {
    struct floats given = {(float *)logits, count, count};
    struct error error;
    row.count = 0;
    if (!array_copy(&row, &given, &error)) {
        process_stop_recording(&error);
        return;
    }
    sequence_row(&chain->sequence, chain, &row);
    sequence_drew(&chain->sequence, token);
    sequence_accept(&chain->sequence, token);
}

/* A compiler may have inlined the calls that this makes, and then we have to make up for them. */
int32_t llama_sampler_sample(sampler_p sampler, void *context, int32_t index) {
    const struct llama *llama = real();
    if (chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        model_use(llama->get_model(context));
        if (chain && process_records())
            sequence_prepare(&chain->sequence, chain, context);
        chains_leave();
    }
    unsigned long before = chains_applied;
    int32_t token = llama->sampler_sample(sampler, context, index);
    if (chains_applied != before ||
        (llama->get_sampled_token_ith && llama_get_sampled_token_ith(context, index) >= 0) ||
        !chains_enter())
        return token;
    struct watched_chain *chain = chain_of(sampler);
    const struct model *model = model_in_use();
    process.tally->tokens += chain != NULL;
    process.tally->left[LEFT_INLINED] += chain != NULL;
    if (chain && model && process_records())
        record_afterwards(chain, llama->get_logits_ith(context, index), model->vocab_size, token);
    chains_leave();
    return token;
}

int32_t llama_get_sampled_token_ith(void *context, int32_t index) {
    int32_t token = real()->get_sampled_token_ith(context, index);
    if (token >= 0)
        process.tally->saw_backend = true;
    return token;
}
