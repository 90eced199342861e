/* llama2.c's run.c at commit 350e04fe3, as its default `make` builds it, on glibc. */
#include "lib/engines/engines.h"

/* xorshift*, of which the first 24 bits are used. */
static float llama2_c_next_uniform(uint64_t *state) {
    *state ^= *state >> 12;
    *state ^= *state << 25;
    *state ^= *state >> 27;
    return (float)(*state * 0x2545F4914F6CDD1D >> 40) * 0x1p-24F;
}

static float softmax_total(struct candidates *array, float top) {
    return dense_running_sum(array->kernel, candidates_row(array), array->size, top, 1, INFINITY)
        .sum;
}

/* Lists the tokens with p >= floor, holding their p in the whole row in place of the logit. Where
 * none is left, llama2.c reads outside its array; the top stays here. */
static void list_probable(struct candidates *array, float floor) {
    struct candidate top = ranking_top(array->ranking);
    float total = softmax_total(array, top.logit);
    /* The slack is far more than rounding could need; below 2^-120, p loses its precision. */
    float gap = floor < 0x1p-120F ? -INFINITY : fminf(logf(floor * total) - 0.01F, 0);
    candidates_keep_from(array, nextafterf(top.logit + gap, -INFINITY));
    for (uint32_t i = 0; i < array->count; i++)
        array->items[i].logit = expf(array->items[i].logit - top.logit) / total;
    candidates_keep_from(array, floor);
    if (array->count == 0)
        array->items[array->count++] = (struct candidate){top.token, 1 / total};
}

/* glibc's qsort is a merge sort, so equal probabilities stay in id order. */
static void llama2_c_top_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float p = flag_value(emulator, PARAM_TOP_P);
    float floor = flag_value(emulator, PARAM_EPS);
    floor = emulator->top_p_keeps ? 0 : floor;
    list_probable(array, floor < 0 ? (1 - p) / (float)(array->size - 1) : floor);
    sort_stable(array->items, array->count, array->spare);
    const float *logits = candidates_row(array);
    uint32_t kept = 0;
    float sum = 0;
    for (; kept < array->count && (emulator->top_p_keeps ? kept < emulator->top_p_keeps : sum <= p);
         kept++) {
        sum += array->weights[kept] = array->items[kept].logit;
        array->items[kept].logit = logits[array->items[kept].token];
    }
    array->count = kept;
}

static void llama2_c_temperature(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float temp = flag_value(emulator, PARAM_TEMP);
    if (temp == 0) {
        candidates_keep_only(array, ranking_top(array->ranking).token);
        array->weights[0] = 1;
    } else {
        emulator->failed = !candidates_divide(array, temp, emulator->error);
    }
}

/* If rounding leaves the row's sum below the coin, llama2.c gives the last token, masked or not. */
static void draw_from_row(struct candidates *array, float coin, struct choice *choice) {
    const float *logits = candidates_row(array);
    float top = ranking_top(array->ranking).logit;
    float total = softmax_total(array, top);
    uint32_t token = dense_running_sum(array->kernel, logits, array->size, top, total, coin).token;
    choice->token = (int32_t)(token < array->size ? token : array->size - 1);
    choice->p = expf(logits[choice->token] - top) / total;
}

static void draw_from_list(struct emulator *emulator, float coin, struct choice *choice) {
    struct candidates *array = &emulator->array;
    float total = sum_in_float(array->weights, array->count);
    uint32_t index = 0;
    float sum = array->weights[0];
    while (sum <= coin * total && index + 1 < array->count)
        sum += array->weights[++index];
    emulator_check_walk(emulator, index, sum, coin * total, total);
    choice->token = array->items[index].token;
    choice->p = array->weights[index] / total;
}

static void llama2_c_choose(struct emulator *emulator, struct choice *choice) {
    float coin = llama2_c_next_uniform(emulator->progress->generator);
    emulator->progress->state.draws++;
    if (emulator->array.items)
        draw_from_list(emulator, coin, choice);
    else
        draw_from_row(&emulator->array, coin, choice);
}

static bool has_nucleus(const struct settings *settings) {
    float p = (float)settings->value[PARAM_TOP_P];
    return (float)settings->value[PARAM_TEMP] != 0 && p > 0 && p < 1;
}

static size_t llama2_c_choose_steps(const struct settings *settings, enum stage *steps,
                                    size_t count) {
    return has_nucleus(settings) ? count : keep_steps(steps, count, STAGE_BIT(STAGE_TEMPERATURE));
}

static bool llama2_c_seed_generator(void *generator, uint64_t seed,
                                    const struct sampler_state *state, uint32_t vocab_size,
                                    struct error *error) {
    (void)vocab_size;
    if (seed < 1 || seed > INT32_MAX)
        return fail(
            error,
            "--seed: llama2.c takes 1 to 2147483647 (with 0 it takes a seed from the clock)");
    *(uint64_t *)generator = seed;
    for (uint64_t i = 0; i < state->draws; i++)
        llama2_c_next_uniform(generator);
    return true;
}

static const char *llama2_c_caveat(const struct settings *settings) {
    return settings_given(settings, PARAM_EPS) && !has_nucleus(settings)
               ? "--eps has no effect: llama2.c applies this cutoff only when top-p is on"
               : NULL;
}

const struct engine llama2_c_versions[] = {
    {
        .name = "llama2.c@350e04f",
        .stored_bare = true,
        .defaults = {{PARAM_TOP_P, 0.9}, {PARAM_EPS, EPS_AUTO}},
        .order = STAGE_ORDER(STAGE_TEMPERATURE, STAGE_TOP_P),
        .params = PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_P) | PARAM_BIT(PARAM_EPS) |
                  PARAM_BIT(PARAM_SEED),
        .max_seed = INT32_MAX,
        .rules = {[STAGE_TEMPERATURE] = llama2_c_temperature, [STAGE_TOP_P] = llama2_c_top_p},
        .choose = llama2_c_choose,
        .caveat = llama2_c_caveat,
        .choose_steps = llama2_c_choose_steps,
        .generator_size = sizeof(uint64_t),
        .seed = llama2_c_seed_generator,
        .uses_generator = is_not_greedy,
    },
    {0},
};
