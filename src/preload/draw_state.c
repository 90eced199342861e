/* --fast: reads and writes the generator of llama.cpp's draw, and mirostat's mu.
 *
 * It has no function for that, so we look for their first values in a new sampler's memory. Nothing
 * is written until a row has shown that the engine moves them on as we do. */
#include "lib/engines/engines.h"
#include "preload/preload.h"

enum { PROBE_SEED = 7, PROBE_ROWS = 64, SEARCHED_BYTES = 256 };
#define PROBE_TAU 3.25F
#define PROBE_ETA 0.1F

/* libstdc++'s std::mt19937 has 64-bit words. The last is the count of those used. */
static uint64_t *word_at(sampler_p sampler, size_t offset) {
    return (uint64_t *)((char *)sampler->ctx + offset);
}

static float *float_at(sampler_p sampler, size_t offset) {
    return (float *)((char *)sampler->ctx + offset);
}

static bool holds(const uint64_t *words, const struct mt19937 *twister) {
    for (size_t i = 0; i < MT19937_WORDS; i++)
        if (words[i] != twister->state[i])
            return false;
    return words[MT19937_WORDS] == twister->used;
}

/* A build that fuses the multiplication rounds mu otherwise, though only in some rows. */
static bool learns_as_we_do(sampler_p sampler, const float *mu) {
    for (int row = 0; row < PROBE_ROWS; row++) {
        struct token_data data[3];
        struct token_array array = array_of_row((float[]){1, 0.01F * (float)row, 0}, 3, data);
        float before = *mu;
        real()->sampler_apply(sampler, &array);
        if (*mu != before - PROBE_ETA * (-log2f(array.data[array.selected].p) - PROBE_TAU))
            return false;
    }
    return true;
}

static bool search(sampler_p sampler, bool has_mu, struct draw_layout *layout) {
    struct mt19937 seeded;
    mt19937_seed(&seeded, PROBE_SEED);
    while (!holds(word_at(sampler, layout->generator), &seeded))
        if ((layout->generator += sizeof(uint64_t)) == SEARCHED_BYTES)
            return false;
    for (size_t at = 0; has_mu && at < layout->generator; at += sizeof(float))
        layout->mu = *float_at(sampler, at) == 2 * PROBE_TAU ? at : layout->mu;
    return !has_mu || (layout->mu && learns_as_we_do(sampler, float_at(sampler, layout->mu)));
}

const struct draw_layout *draw_layout(const struct member *member) {
    static struct {
        bool tried, found;
        struct draw_layout layout;
    } known[3];
    const struct llama *llama = real();
    int mirostat = member->kind == KIND_MIROSTAT ? (int)member->value[0] : 0;
    if (member->kind != KIND_DIST && member->kind != KIND_MIROSTAT)
        return NULL;
    if (!known[mirostat].tried) {
        sampler_p made =
            mirostat == 0   ? llama->sampler_init_dist(PROBE_SEED)
            : mirostat == 1 ? llama->sampler_init_mirostat(3, PROBE_SEED, PROBE_TAU, PROBE_ETA, 100)
                            : llama->sampler_init_mirostat_v2(PROBE_SEED, PROBE_TAU, PROBE_ETA);
        known[mirostat].tried = true;
        known[mirostat].found = made->ctx && search(made, mirostat, &known[mirostat].layout);
        llama->sampler_free(made);
    }
    return known[mirostat].found ? &known[mirostat].layout : NULL;
}

/* The generator of --as llama.cpp starts with that of the draw. */
void draw_state_read(sampler_p sampler, const struct draw_layout *layout,
                     struct draw_state *state) {
    const uint64_t *words = word_at(sampler, layout->generator);
    struct mt19937 *twister = state->generator;
    for (size_t i = 0; i < MT19937_WORDS; i++)
        twister->state[i] = (uint32_t)words[i];
    twister->used = (uint32_t)words[MT19937_WORDS];
    if (layout->mu)
        state->state.mu = *float_at(sampler, layout->mu);
}

void draw_state_write(sampler_p sampler, const struct draw_layout *layout,
                      const struct draw_state *state) {
    uint64_t *words = word_at(sampler, layout->generator);
    const struct mt19937 *twister = state->generator;
    for (size_t i = 0; i < MT19937_WORDS; i++)
        words[i] = twister->state[i];
    words[MT19937_WORDS] = twister->used;
    if (layout->mu)
        *float_at(sampler, layout->mu) = (float)state->state.mu;
}

bool draw_state_is(sampler_p sampler, const struct draw_layout *layout,
                   const struct draw_state *state) {
    float ours = (float)state->state.mu, mu = layout->mu ? *float_at(sampler, layout->mu) : ours;
    return holds(word_at(sampler, layout->generator), state->generator) &&
           (mu == ours || (isnan(mu) && isnan(ours)));
}
