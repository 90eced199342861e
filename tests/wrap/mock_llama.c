/* A small libllama: a chain, top-p, min-p and the draw of b9222. MOCK_FAULT=draw changes the draw,
 * and MOCK_FAULT=top-p changes top-p for rows that are as long as the model's. */
#include "mock_llama.h"

#include "lib/engines/engines.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(misc-no-recursion): a chain passes each call on to its members */

enum kind { CHAIN, TOP_P, MIN_P, DIST, NOVEL };

struct state {
    struct llama_sampler sampler;
    enum kind kind;
    float p, growth;
    uint32_t seed, chosen_seed;
    struct mt19937 generator;
    sampler_p members[8];
    int count;
};

static struct state *state_of(sampler_p sampler) {
    return (struct state *)sampler;
}

static bool has_fault(const char *name) {
    const char *fault = getenv("MOCK_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static void reset(struct state *state) {
    static uint32_t resets;
    state->chosen_seed = state->seed == RANDOM_SEED ? (uint32_t)getpid() + ++resets : state->seed;
    mt19937_seed(&state->generator, state->chosen_seed);
    for (int i = 0; i < state->count; i++)
        llama_sampler_reset(state->members[i]);
}

static sampler_p make(struct state first) {
    struct state *state = malloc(sizeof *state);
    if (!state)
        abort();
    *state = first;
    if (!first.chosen_seed)
        reset(state);
    return &state->sampler;
}

sampler_p llama_sampler_chain_init(intptr_t params) {
    (void)params;
    return make((struct state){.kind = CHAIN});
}

sampler_p llama_sampler_init_top_p(float p, size_t keep) {
    (void)keep;
    return make((struct state){.kind = TOP_P, .p = p});
}

sampler_p llama_sampler_init_min_p(float p, size_t keep) {
    (void)keep;
    return make((struct state){.kind = MIN_P, .p = p});
}

sampler_p llama_sampler_init_dist(uint32_t seed) {
    return make((struct state){.kind = DIST, .seed = seed});
}

sampler_p llama_sampler_init_novel(float bias, float growth) {
    return make((struct state){.kind = NOVEL, .p = bias, .growth = growth});
}

void llama_sampler_chain_add(sampler_p chain, sampler_p member) {
    state_of(chain)->members[state_of(chain)->count++] = member;
}

sampler_p llama_sampler_chain_get(sampler_p chain, int32_t index) {
    return state_of(chain)->members[index];
}

const char *llama_sampler_name(sampler_p sampler) {
    (void)sampler;
    return "src/llama-sampler.cpp"; /* by which a static build is known */
}

uint32_t llama_sampler_get_seed(sampler_p sampler) {
    return state_of(sampler)->chosen_seed;
}

void llama_sampler_reset(sampler_p sampler) {
    reset(state_of(sampler));
}

void llama_sampler_accept(sampler_p sampler, int32_t token) {
    (void)sampler, (void)token;
}

sampler_p llama_sampler_clone(sampler_p sampler) {
    struct state copy = *state_of(sampler);
    for (int i = 0; i < copy.count; i++)
        copy.members[i] = llama_sampler_clone(copy.members[i]);
    copy.chosen_seed += !copy.chosen_seed;
    return make(copy);
}

void llama_sampler_free(sampler_p sampler) {
    for (int i = 0; i < state_of(sampler)->count; i++)
        llama_sampler_free(state_of(sampler)->members[i]);
    free(sampler);
}

static int by_logit(const void *a, const void *b) {
    float left = ((const struct token_data *)a)->logit,
          right = ((const struct token_data *)b)->logit;
    return (left < right) - (left > right);
}

/* Sets each p to its weight, and returns the greatest logit. */
static float weigh(struct token_array *array) {
    float top = -INFINITY;
    for (size_t i = 0; i < array->size; i++)
        top = fmaxf(top, array->data[i].logit);
    for (size_t i = 0; i < array->size; i++)
        array->data[i].p = expf(array->data[i].logit - top);
    return top;
}

static void top_p(struct token_array *array, float p) {
    float total = 0, mass = 0;
    size_t kept = 0;
    weigh(array);
    for (size_t i = 0; i < array->size; i++)
        total += array->data[i].p;
    qsort(array->data, array->size, sizeof *array->data, by_logit);
    while (kept < array->size && mass < p)
        mass += array->data[kept++].p / total;
    array->size = array->size == MOCK_TOKENS && has_fault("top-p") ? (kept + 9) / 10 : kept;
    array->sorted = true;
}

static void min_p(struct token_array *array, float p) {
    float least = weigh(array) + logf(p);
    size_t kept = 0;
    for (size_t i = 0; i < array->size; i++)
        if (array->data[i].logit >= least)
            array->data[kept++] = array->data[i];
    array->size = kept;
}

static void draw(struct token_array *array, struct mt19937 *generator) {
    double total = 0, reached = 0;
    array->selected = 0;
    if (array->size == 1)
        return;
    weigh(array);
    for (size_t i = 0; i < array->size; i++)
        total += array->data[i].p;
    uint64_t low = mt19937_next(generator), high = mt19937_next(generator);
    double goal = total * cxx_uniform(has_fault("draw") ? low << 32 : high << 32 | low);
    while ((reached += array->data[array->selected].p) < goal)
        array->selected++;
}

static void novel(struct state *state, struct token_array *array) {
    array->data[0].logit += state->p;
    for (size_t i = 1; state->p == 0 && i < array->size; i += 2)
        array->data[i].logit = -INFINITY;
    state->p += state->growth;
}

static void apply(struct state *state, struct token_array *array) {
    for (int i = 0; i < state->count; i++)
        llama_sampler_apply(state->members[i], array);
    if (state->kind == TOP_P)
        top_p(array, state->p);
    else if (state->kind == MIN_P)
        min_p(array, state->p);
    else if (state->kind == DIST)
        draw(array, &state->generator);
    else if (state->kind == NOVEL)
        novel(state, array);
}

void llama_sampler_apply(sampler_p sampler, struct token_array *array) {
    apply(state_of(sampler), array);
}

/* NOLINTEND(misc-no-recursion) */

/* The model: row `index` is made up, and has no ties. Token 2 ends a text. */

void *llama_model_load_from_file(const char *path, struct model_params params) {
    static char model;
    (void)path, (void)params;
    return &model;
}

const void *llama_get_model(const void *context) {
    return context;
}

const void *llama_model_get_vocab(const void *model) {
    return model;
}

int32_t llama_vocab_n_tokens(const void *vocab) {
    (void)vocab;
    return MOCK_TOKENS;
}

bool llama_vocab_is_eog(const void *vocab, int32_t token) {
    (void)vocab;
    return token == 2;
}

const float *llama_get_logits_ith(void *context, int32_t index) {
    static _Thread_local float logits[MOCK_TOKENS];
    (void)context;
    for (int token = 0; token < MOCK_TOKENS; token++)
        logits[token] = -sqrtf((float)((token * 389 + index % 1009 * 101) % 1009));
    return logits;
}

/* As where the compiler has inlined the chain's calls. */
int32_t llama_sampler_sample(sampler_p sampler, void *context, int32_t index) {
    struct token_data data[MOCK_TOKENS];
    struct token_array array = {data, MOCK_TOKENS, -1, false};
    const float *logits = llama_get_logits_ith(context, index);
    for (int token = 0; token < MOCK_TOKENS; token++)
        data[token] = (struct token_data){token, logits[token], 0};
    apply(state_of(sampler), &array);
    return data[array.selected].id;
}
