/* ollama's Go sampler, at commit f63eea3d2. */
#include "lib/engines/ollama.h"

#define OLLAMA_MIN_TEMP 1e-7F

__extension__ typedef unsigned __int128 uint128;

/* Go's PCG with DXSM output, and the 24 bits of it that Float32 takes. */
static float ollama_next_uniform(uint128 *state) {
    *state = *state * ((uint128)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645) +
             ((uint128)0x5851F42D4C957F2D << 64 | 0x14057B7EF767814F);
    uint64_t bits = (uint64_t)(*state >> 64);
    bits = (bits ^ bits >> 32) * 0xDA942042E4DD58B5;
    bits = (bits ^ bits >> 48) * ((uint64_t)*state | 1);
    return (float)(bits >> 32 & 0xFFFFFF) * 0x1p-24F;
}

static void ollama_order_row(struct candidates *array, uint32_t k, struct interval wanted) {
    if (k < array->size) {
        go_heap_select(candidates_row(array), array->size, k, array->ranked);
    } else {
        dense_list(candidates_row(array), array->size, array->ranked);
        go_sort(array->ranked, array->size, wanted);
    }
}

/* The row is sorted whether or not top-k is on. */
void ollama_sort(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (array->items)
        return;
    uint32_t k = emulator_top_k(emulator), count = k;
    /* All its sums start at the top, and its draw ends where one of them still grows. */
    if (emulator->only_token && k == array->size)
        count = candidates_count_weighty(
            array, (float)ollama_real_temperature(flag_value(emulator, PARAM_TEMP)));
    candidates_rank(array, count);
    candidates_list_ranked(array, count, ollama_order_row, k);
}

static void ollama_weigh(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (emulator->weighed)
        return;
    emulator->weighed = true;
    ollama_sort(emulator);
    float sum = 0;
    for (uint32_t i = 0; i < array->count; i++)
        sum += array->weights[i] =
            (float)exp((double)(array->items[i].logit - array->items[0].logit));
    dense_divide(array->weights, array->count, sum, array->weights);
}

double ollama_real_temperature(double asked) {
    return (float)asked == 0 ? 0 : fmaxf((float)asked, OLLAMA_MIN_TEMP);
}

void ollama_temperature(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float temp = (float)ollama_real_temperature(flag_value(emulator, PARAM_TEMP));
    if (temp == 0) {
        candidates_keep_only(array, ranking_top(array->ranking).token);
        return;
    }
    ollama_sort(emulator);
    emulator->failed =
        !candidates_divide(array, temp, emulator->error) ||
        !(isfinite(array->items[0].logit) ||
          fail(emulator->error,
               "the logits overflow float32 at this --temp, which ollama refuses too"));
}

void ollama_top_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float p = flag_value(emulator, PARAM_TOP_P), sum = 0;
    uint32_t kept = 0;
    ollama_weigh(emulator);
    while (kept < array->count &&
           (emulator->top_p_keeps ? kept < emulator->top_p_keeps : p == 1 || sum <= p))
        sum += array->weights[kept++];
    array->count = kept;
}

void ollama_min_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    uint32_t kept = 1;
    ollama_weigh(emulator);
    while (kept < array->count &&
           array->weights[kept] >= array->weights[0] * flag_value(emulator, PARAM_MIN_P))
        kept++;
    array->count = kept;
}

void ollama_choose(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    ollama_weigh(emulator);
    float total = sum_in_float(array->weights, array->count);
    float goal = ollama_next_uniform(emulator->progress->generator) * total;
    emulator->progress->state.draws++;
    uint32_t index = 0;
    float sum = array->weights[0];
    while (sum < goal)
        sum += array->weights[++index];
    emulator_check_walk(emulator, index, sum, goal, total);
    choice->p = array->weights[index] / total;
    choice->token = candidates_take(array, index);
}

size_t ollama_choose_steps(const struct settings *settings, enum stage *steps, size_t count) {
    return is_not_greedy(settings) ? count : keep_steps(steps, count, STAGE_BIT(STAGE_TEMPERATURE));
}

bool ollama_seed_generator(void *generator, uint64_t seed, const struct sampler_state *state,
                           uint32_t vocab_size, struct error *error) {
    (void)vocab_size;
    *(uint128 *)generator = (uint128)seed << 64 | (seed ^ 0x9E3779B9);
    for (uint64_t i = 0; i < state->draws; i++)
        ollama_next_uniform(generator);
    return seed <= INT64_MAX || fail(error, "--seed: ollama takes 0 to 2^63-1");
}

const char *ollama_caveat(const struct settings *settings) {
    float temp = (float)settings->value[PARAM_TEMP];
    return temp > 0 && temp < OLLAMA_MIN_TEMP ? "ollama raises a --temp below 1e-7 to 1e-7" : NULL;
}
