/* generate(do_sample=True) of transformers 5.27 on the CPU, after torch.manual_seed. */
#include "lib/engines/engines.h"

/* Its generator takes two words for each token of each row. Stepping over more takes minutes. */
#define MAX_SKIPPED_WORDS (UINT64_C(1) << 37)

/* Stepping over the rest of a larger batch would take seconds for each row. */
#define MAX_BATCH_LOGITS (UINT64_C(1) << 30)

/* Far more than the rounding of a score in float. */
#define SCORE_MARGIN 0.999

static void transformers_penalties(struct emulator *emulator) {
    const struct token_table *seen = &emulator->sampler->history.counts;
    float penalty = flag_value(emulator, PARAM_REPEAT_PENALTY);
    candidates_open(&emulator->array);
    for (size_t i = 0; i < seen->count; i++) {
        float *logit = candidates_find(&emulator->array, seen->at[i].token);
        *logit = *logit < 0 ? *logit * penalty : *logit / penalty;
    }
    emulator_close(emulator);
}

/* NaN for a p of 0, as in PyTorch. */
static float entropy_term(float p) {
    return -p * (float)log((double)p);
}

/* The entropy comes from the normalised logits, and its running sum from the logarithm of their
 * softmax. At an `h` of 1, their rounding decides the boundary. PyTorch takes exp and log from MKL,
 * whose results are nearly always the nearest float. */
static uint32_t top_h_count(const struct kernel *kernel, const struct candidate *head,
                            uint32_t count, float h) {
    float log_p[TOP_H_HEAD] = {0}, p[TOP_H_HEAD] = {0}, terms[TOP_H_HEAD] = {0};
    for (uint32_t i = 0; i < count; i++)
        terms[i] = (float)exp((double)(head[i].logit - head[0].logit));
    float log_total = (float)log((double)torch_sum(terms, count)) + head[0].logit;
    for (uint32_t i = 0; i < count; i++)
        p[i] = log_p[i] = head[i].logit - log_total;
    torch_softmax_run(kernel, p, count, 0, count, log_p[0]);
    for (uint32_t i = 0; i < count; i++)
        terms[i] = p[i] > 0 ? -log_p[i] * p[i] : 0;
    float most = torch_sum(terms, count) * h;
    uint32_t kept = 1;
    for (double sum = entropy_term(p[0]); kept < count; kept++)
        if (!((float)(sum += entropy_term(p[kept])) <= most))
            break;
    return kept;
}

/* No truncation comes before it, so the array is still the row. */
static void transformers_top_h(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    uint32_t count = array->size < TOP_H_HEAD ? array->size : TOP_H_HEAD;
    const struct candidate *head = candidates_rank(array, count);
    uint32_t kept = top_h_count(array->kernel, head, count, flag_value(emulator, PARAM_TOP_H));
    float edge = head[kept - 1].logit;
    if (head[kept].logit == edge) {
        head = torch_top_ranked(array, count);
        candidates_open(array);
        dense_fill(array->logits, array->size, -INFINITY);
        for (uint32_t i = 0; i < kept; i++)
            array->logits[head[i].token] = head[i].logit;
        emulator_close(emulator);
    }
    candidates_keep_from(array, edge);
    emulator->top_k_edge = edge;
}

static void transformers_top_k(struct emulator *emulator) {
    emulator->top_k_edge =
        fmaxf(emulator->top_k_edge, torch_top_k(&emulator->array, emulator_top_k(emulator)));
}

static void transformers_top_p(struct emulator *emulator) {
    torch_top_p(emulator, (float)(1 - emulator->sampler->settings.value[PARAM_TOP_P]),
                emulator->top_k_edge);
}

/* Keeps the candidates whose weight is at least `least`, and all that have the top logit. */
static void keep_probable(struct candidates *array, float least) {
    float top = candidates_top(array);
    for (uint32_t i = 0; i < array->count; i++)
        if (array->weights[i] < least && array->items[i].logit < top)
            array->items[i].logit = -INFINITY;
    candidates_keep_from(array, -INFINITY);
}

static void transformers_min_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    torch_softmax(array);
    float most = 0;
    for (uint32_t i = 0; i < array->count; i++)
        most = array->weights[i] > most ? array->weights[i] : most;
    keep_probable(array, flag_value(emulator, PARAM_MIN_P) * most);
}

static void transformers_epsilon(struct emulator *emulator) {
    torch_softmax(&emulator->array);
    keep_probable(&emulator->array, flag_value(emulator, PARAM_EPSILON));
}

/* Leaves ln p in the weights. PyTorch takes these exponentials from MKL, whose last bit is its
 * own, so its entropy too may differ in the last bit. */
static float entropy_of(struct candidates *array) {
    torch_log_softmax(array);
    double sum = 0;
    for (uint32_t i = 0; i < array->count; i++)
        sum -= array->weights[i] > -INFINITY ? array->weights[i] * expf(array->weights[i]) : 0;
    return (float)sum;
}

static void transformers_eta(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float cutoff = flag_value(emulator, PARAM_ETA);
    float least = fminf(cutoff, sqrtf(cutoff) * expf(-entropy_of(array)));
    torch_softmax(array);
    keep_probable(array, least);
}

/* `order` holds indexes of the list, by rising distance from the entropy. */
static void transformers_typical(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float p = flag_value(emulator, PARAM_TYPICAL);
    float entropy = entropy_of(array);
    struct candidate *order = array->ranked;
    for (uint32_t i = 0; i < array->count; i++)
        order[i] = (struct candidate){(int32_t)i, -fabsf(-array->weights[i] - entropy)};
    sort_stable(order, array->count, array->spare);
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[order[i].token].logit;
    torch_softmax_run(array->kernel, array->weights, array->count, 0, array->size,
                      candidates_top(array));

    uint32_t last = 0;
    double mass = array->weights[0];
    while ((float)mass < p && last + 1 < array->count)
        mass += array->weights[++last];
    for (uint32_t i = last + 1; i < array->count; i++)
        if (order[i].logit < order[last].logit)
            array->items[order[i].token].logit = -INFINITY;
    candidates_keep_from(array, -INFINITY);
}

static double transformers_next_uniform(struct mt19937 *generator) {
    uint64_t high = mt19937_next(generator) & 0x1FFFFF;
    return (double)(high << 32 | mt19937_next(generator)) * 0x1p-53;
}

/* torch.multinomial gives every token of the vocabulary an exponential q, and takes the greatest
 * p / q. As q is at least the uniform number that it comes from, most need no logarithm. */
static uint32_t multinomial(const struct candidates *array, struct mt19937 *generator) {
    uint32_t winner = 0;
    uint32_t served = 0;
    float best = -1;
    for (uint32_t i = 0; i < array->count; i++) {
        uint32_t token = (uint32_t)array->items[i].token;
        mt19937_skip(generator, 2 * (token - served));
        served = token + 1;
        double uniform = transformers_next_uniform(generator);
        if (array->weights[i] < best * uniform * SCORE_MARGIN)
            continue;
        float score = array->weights[i] / (float)-log1p(-uniform);
        if (score > best) {
            best = score;
            winner = i;
        }
    }
    mt19937_skip(generator, 2 * (array->size - served));
    return winner;
}

static void transformers_choose(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    uint32_t index = 0;
    torch_softmax(array);
    if (is_not_greedy(&emulator->sampler->settings)) {
        index = multinomial(array, emulator->progress->generator);
        struct sampler_state *state = &emulator->progress->state;
        mt19937_skip(emulator->progress->generator, 2 * state->other_draws * array->size);
        state->draws += 1 + state->other_draws;
    }
    choice->token = array->items[index].token;
    choice->p = array->weights[index];
}

static bool transformers_seed_generator(void *generator, uint64_t seed,
                                        const struct sampler_state *state, uint32_t vocab_size,
                                        struct error *error) {
    if (state->other_draws > MAX_BATCH_LOGITS / vocab_size)
        return fail(error, "the stored size of the batch is too large");
    uint64_t words = 2 * state->draws * vocab_size;
    if (words > MAX_SKIPPED_WORDS)
        return fail(error, "the stored position of the random generator is too large to skip to");
    mt19937_seed(generator, (uint32_t)seed);
    mt19937_skip(generator, words);
    return true;
}

static bool transformers_check(const struct settings *settings, uint32_t vocab_size,
                               struct error *error) {
    (void)vocab_size;
    if (settings->value[PARAM_TOP_K] < 0)
        return fail(error, "--top-k: transformers does not take a negative value; 0 turns it off");
    return settings->value[PARAM_TYPICAL] > 0 ||
           fail(error, "--typical: transformers takes only values above 0");
}

/* An epsilon or eta cutoff of 1 is off. */
static size_t transformers_choose_steps(const struct settings *settings, enum stage *steps,
                                        size_t count) {
    uint64_t idle = (settings->value[PARAM_EPSILON] >= 1 ? STAGE_BIT(STAGE_EPSILON) : 0) |
                    (settings->value[PARAM_ETA] >= 1 ? STAGE_BIT(STAGE_ETA) : 0);
    return torch_steps(settings, steps, keep_steps(steps, count, ~idle));
}

const struct engine transformers_versions[] = {
    {
        .name = "transformers@5.27",
        .first = "5.27.1",
        .last = "5.27.1",
        .stored_bare = true,
        .defaults = {{PARAM_TOP_K, 50}, {PARAM_REPEAT_LAST_N, -1}},
        .order = STAGE_ORDER(STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_TOP_H, STAGE_TOP_K,
                             STAGE_TOP_P, STAGE_MIN_P, STAGE_TYPICAL, STAGE_EPSILON, STAGE_ETA),
        .params = TORCH_PARAMS | PARAM_BIT(PARAM_NO_REPEAT_NGRAM) | PARAM_BIT(PARAM_TOP_H) |
                  PARAM_BIT(PARAM_TYPICAL) | PARAM_BIT(PARAM_EPSILON) | PARAM_BIT(PARAM_ETA),
        .max_seed = UINT32_MAX,
        .rules = {TORCH_RULES, [STAGE_NO_REPEAT_NGRAM] = emulator_ban,
                  [STAGE_PENALTIES] = transformers_penalties, [STAGE_TOP_H] = transformers_top_h,
                  [STAGE_TOP_K] = transformers_top_k, [STAGE_TOP_P] = transformers_top_p,
                  [STAGE_MIN_P] = transformers_min_p, [STAGE_TYPICAL] = transformers_typical,
                  [STAGE_EPSILON] = transformers_epsilon, [STAGE_ETA] = transformers_eta},
        .choose = transformers_choose,
        .check = transformers_check,
        .choose_steps = transformers_choose_steps,
        .generator_size = sizeof(struct mt19937),
        .seed = transformers_seed_generator,
        .uses_generator = is_not_greedy,
        .keeps_ties = true,
        .spares_stop_ids = true,
    },
    {0},
};
