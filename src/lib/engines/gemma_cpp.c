/* gemma.cpp at commit 3ed403e, under --deterministic, on a CPU with AVX2. */
#include "lib/engines/engines.h"

enum { LANES = 8 };

/* Its argmax keeps the first top in each lane of two vectors. The lowest lane wins, and within a
 * lane the second vector. */
static int tie_place(int32_t token) {
    return token % LANES * 2 + (token / LANES % 2 == 0);
}

static void argmax(struct candidates *array) {
    candidates_keep_from(array, ranking_top(array->ranking).logit);
    for (uint32_t i = 1; i < array->count; i++)
        if (tie_place(array->items[i].token) < tie_place(array->items[0].token))
            array->items[0] = array->items[i];
    array->count = 1;
}

/* The id is stored in the low half of the logit as a double, which leaves 21 significant bits. */
static struct candidate packed(struct candidate item) {
    double wide = item.logit;
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    bits &= ~(uint64_t)UINT32_MAX;
    memcpy(&wide, &bits, sizeof wide);
    return (struct candidate){item.token, (float)wide};
}

/* The id adds to the magnitude: ties go to the higher id if positive, to the lower if negative. */
static void keep_best(struct candidates *array, uint32_t k) {
    float edge = rank_logit(ranking_nth(array->ranking, k));
    candidates_keep_from(array, edge - fabsf(edge) * 0x1p-19F);
    uint32_t count = 0;
    for (uint32_t i = array->count; i-- > 0;)
        if (!signbit(array->items[i].logit))
            array->ranked[count++] = packed(array->items[i]);
    for (uint32_t i = 0; i < array->count; i++)
        if (signbit(array->items[i].logit))
            array->ranked[count++] = packed(array->items[i]);
    array->items = array->ranked;
    sort_stable(array->items, count, array->spare);
    array->count = k < count ? k : count;
}

static float inverse_temperature(const struct emulator *emulator) {
    return 1 / flag_value(emulator, PARAM_TEMP);
}

static void mask(struct emulator *emulator) {
    candidates_open(&emulator->array);
    emulator_mask(emulator);
    emulator_close(emulator);
}

static void top_k(struct emulator *emulator) {
    uint32_t k = emulator_top_k(emulator);
    if (k == 1 && !emulator_runs(emulator, STAGE_BIAS))
        argmax(&emulator->array);
    else
        keep_best(&emulator->array, k);
}

/* Normalising cancels the factor 1/T, unless it is infinite. */
static double real_temperature(double asked) {
    return isinf(1 / (float)asked) ? 0 : 1;
}

static void temperature(struct emulator *emulator) {
    if (real_temperature(flag_value(emulator, PARAM_TEMP)) == 0)
        emulator->array.count = 1;
}

/* 1/T scales the exponentials, not the logits, so it changes only how they round. */
static void softmax(struct candidates *array, float factor) {
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[i].logit - array->items[0].logit;
    highway_exp(array->weights, array->count);
    dense_multiply(array->weights, array->count, factor);
    dense_multiply(array->weights, array->count,
                   1 / (float)sum_in_double(array->weights, array->count));
}

/* Each position in the sequence has a stream of its own. An unknown prompt counts as one token. */
static void choose(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    uint64_t prompt = emulator->sampler->prompt_length;
    uint64_t bits =
        aes_counter_first(emulator->progress->generator, (prompt ? prompt : 1) + array->row.number);
    softmax(array, inverse_temperature(emulator));
    uint32_t index = cxx_discrete(array->weights, array->count, cxx_uniform(bits));
    choice->token = array->items[index].token;
    choice->p = array->weights[index];
}

static bool seed_generator(void *generator, uint64_t seed, const struct sampler_state *state,
                           uint32_t vocab_size, struct error *error) {
    (void)seed, (void)state, (void)vocab_size, (void)error;
    aes_counter_init(generator);
    return true;
}

static bool check(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    double k = settings->value[PARAM_TOP_K];
    return (k >= 1 && k <= vocab_size) ||
           fail(error, "--top-k: gemma.cpp takes 1 to the size of the vocabulary, %u", vocab_size);
}

static void preset(struct settings *settings) {
    settings->value[PARAM_TOP_K] = 1;
    preset_order(settings, (const enum stage[]){STAGE_TOP_K, STAGE_TEMPERATURE, STAGE_COUNT});
}

static const char *caveat(const struct settings *settings) {
    double temp = settings->value[PARAM_TEMP];
    return temp != 0 && temp != 1
               ? "--temp has no effect: gemma.cpp divides by it after the exponential"
               : NULL;
}

const struct engine gemma_cpp_engine = {
    .name = "gemma.cpp",
    .params = PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_ALLOW) |
              PARAM_BIT(PARAM_BAN),
    .preset = preset,
    .draw = emulator_draw,
    .kept = emulator_kept,
    .rules = {[STAGE_BIAS] = mask, [STAGE_TOP_K] = top_k, [STAGE_TEMPERATURE] = temperature},
    .choose = choose,
    .check = check,
    .counts_prompt = true,
    .caveat = caveat,
    .temperature = real_temperature,
    .generator_size = sizeof(struct aes_counter),
    .seed = seed_generator,
};
