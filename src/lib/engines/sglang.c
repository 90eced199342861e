/* SGLang 1.0.1, for a request that has a seed and is alone in its batch.
 *
 * It measures top-k, top-p and min-p all on the full distribution. Each keeps a prefix, and only
 * top-p depends on what else is kept. So running top-p first gives the same result. */
#include "lib/engines/engines.h"

#define SGLANG_MAX_BIAS 1e30
#define SGLANG_MIN_TEMP 1e-6
#define TOP_K_ALL (1 << 30)

/* PyTorch's sort is stable with CUDA, and not on a CPU. */
enum { STABLE_SORT = 1 };

static void sglang_penalties(struct emulator *emulator) {
    const struct token_table *seen = &emulator->sampler->history.output_counts;
    float repeat = flag_value(emulator, PARAM_REPEAT_PENALTY);
    candidates_open(&emulator->array);
    for (size_t i = 0; i < seen->count; i++) {
        float *logit = candidates_find(&emulator->array, seen->at[i].token);
        *logit -= (float)seen->at[i].value * flag_value(emulator, PARAM_FREQUENCY_PENALTY) +
                  flag_value(emulator, PARAM_PRESENCE_PENALTY);
        *logit = *logit < 0 ? *logit * repeat : *logit / repeat;
    }
    emulator_close(emulator);
}

static double sglang_real_temperature(double asked) {
    return asked < SGLANG_MIN_TEMP ? 0 : (float)asked;
}

static bool sglang_is_greedy(const struct settings *settings) {
    return settings->value[PARAM_TEMP] < SGLANG_MIN_TEMP || settings->value[PARAM_TOP_K] == 1;
}

static void sglang_temperature(struct emulator *emulator) {
    (sglang_is_greedy(&emulator->sampler->settings) ? gpu_keep_top : torch_temperature)(emulator);
}

/* The softmax of the row, by id, in `array->weights`. */
static const float *sglang_probabilities(struct candidates *array) {
    memcpy(array->weights, candidates_row(array), array->size * sizeof *array->weights);
    torch_softmax_run(array->kernel, array->weights, array->size, 0, array->size,
                      ranking_top(array->ranking).logit);
    return array->weights;
}

static void sort_on_cpu(struct candidates *array, uint32_t k, struct interval wanted) {
    (void)k;
    dense_list(sglang_probabilities(array), array->size, array->spare);
    cxx_sort(array->spare, array->size, wanted);
    for (uint32_t place = wanted.first; place < wanted.end; place++)
        array->ranked[place].token = array->spare[place].token;
}

/* The ranking already has ties by rising id. */
static void sort_stably(struct candidates *array, uint32_t k, struct interval wanted) {
    (void)array, (void)k, (void)wanted;
}

static void keep_first(struct emulator *emulator, uint32_t count) {
    struct candidates *array = &emulator->array;
    uint32_t live = candidates_count_live(array);
    bool stable = emulator->sampler->settings.engine->revision == STABLE_SORT;
    count = count < live ? count : live;
    gpu_head(emulator, count);
    candidates_list_ranked(array, count, stable ? sort_stably : sort_on_cpu, count);
}

static void sglang_top_k(struct emulator *emulator) {
    uint32_t k = (uint32_t)emulator->sampler->settings.value[PARAM_TOP_K];
    if (k == 1) {
        gpu_keep_top(emulator);
        return;
    }
    rank_t last = ranking_nth(emulator->array.ranking, k);
    gpu_note_range(emulator, last, last);
    keep_first(emulator, k);
}

/* Drops a token if the mass before it is above p. The CPU keeps its running sum in a double. */
static void sglang_top_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (emulator->top_p_keeps) {
        keep_first(emulator, emulator->top_p_keeps);
        return;
    }
    float p = flag_value(emulator, PARAM_TOP_P);
    const float *probability = sglang_probabilities(array);
    double total = ranking_weight_to(array->ranking, RANK_LAST);
    double cpu_error = fabs(probability[ranking_top(array->ranking).token] * total - 1);
    double slack = total * (GPU_SUM_ERROR + cpu_error + p * (1 - p) * gpu_logit_error(emulator));
    uint32_t count = gpu_count_past(emulator, p * total + slack);
    /* A draw has no use for what top-k is about to drop. */
    if (emulator->progress && emulator_top_k(emulator) < count)
        count = emulator_top_k(emulator) + 1;
    const struct candidate *head = gpu_head(emulator, count);
    uint32_t kept = 1;
    for (double sum = probability[head[0].token]; kept < count; kept++) {
        float own = probability[head[kept].token];
        if ((float)(sum += own) - own > p)
            break;
    }
    gpu_note_range(emulator,
                   rank_of(head[gpu_count_reaching(emulator, count, p * total - slack) - 1]),
                   rank_of(head[gpu_count_reaching(emulator, count, p * total + slack) - 1]));
    keep_first(emulator, kept);
}

static void sglang_min_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float edge = ranking_top(array->ranking).logit + logf(flag_value(emulator, PARAM_MIN_P));
    gpu_note_edge(emulator, edge, gpu_logit_error(emulator));
    keep_first(emulator, ranking_count_to(array->ranking, rank_through(edge)));
}

/* It adds the noise to ln p, which differs from the logit by a constant and by rounding. */
static double sglang_score(float logit, uint32_t hash) {
    return logit - log(fmax(-log((double)hash / UINT32_MAX), 0x1p-32));
}

/* After a truncation the noise goes by rank, so the order of the winner's neighbours matters too.
 */
static struct candidate draw_by_rank(struct emulator *emulator, const struct hashed_noise *noise) {
    struct candidates *array = &emulator->array;
    uint32_t widest = ranking_count_to(array->ranking, emulator->possible);
    const struct candidate *head = gpu_head(emulator, widest);
    for (uint32_t i = 0; widest > array->count && i < widest; i++)
        array->spare[i] = (struct candidate){(int32_t)i, head[i].logit};
    struct candidate drawn =
        gpu_hashed_draw(emulator, noise, widest > array->count ? array->spare : NULL, widest);
    uint32_t place = (uint32_t)drawn.token;
    struct candidate stable = head[place];
    drawn.token = candidates_take(array, place);
    emulator->near_tie |= rank_of(stable) > emulator->sure || drawn.token != stable.token ||
                          gpu_has_neighbour(emulator, drawn.logit, gpu_logit_error(emulator) / 2);
    return drawn;
}

static void sglang_choose(struct emulator *emulator, struct choice *choice) {
    static const struct hashed_noise noise = {sglang_score, UINT32_MAX};
    gpu_choose(emulator,
               emulator->array.put_off ? draw_by_rank(emulator, &noise)
                                       : gpu_hashed_draw(emulator, &noise, NULL, 0),
               choice);
}

/* The bias comes after the penalties. A --top-k of 1 is greedy, whatever the temperature. */
static size_t sglang_choose_steps(const struct settings *settings, enum stage *steps,
                                  size_t count) {
    uint64_t idle = settings->value[PARAM_TOP_K] >= TOP_K_ALL ? STAGE_BIT(STAGE_TOP_K) : 0;
    if (sglang_is_greedy(settings))
        idle = STAGE_BIT(STAGE_TOP_P) | STAGE_BIT(STAGE_MIN_P) |
               STAGE_BIT(settings->value[PARAM_TEMP] < SGLANG_MIN_TEMP ? STAGE_TOP_K
                                                                       : STAGE_TEMPERATURE);
    for (size_t i = 0; i + 1 < count && steps[i] == STAGE_BIAS; i++) {
        if (stage_info(steps[i + 1])->effect == EDITS_LOGITS) {
            steps[i] = steps[i + 1];
            steps[i + 1] = STAGE_BIAS;
        }
    }
    return keep_steps(steps, count, ~idle);
}

static bool sglang_check(const struct settings *settings, uint32_t vocab_size,
                         struct error *error) {
    const double *value = settings->value;
    (void)vocab_size;
    if (value[PARAM_TOP_K] < 1 && value[PARAM_TOP_K] != -1)
        return fail(error, "--top-k: SGLang takes 1 or more; -1 turns it off");
    if (value[PARAM_REPEAT_PENALTY] > 2)
        return fail(error, "--repeat-penalty: SGLang takes at most 2");
    for (size_t i = 0; i < settings->biases.count; i++)
        if (fabs(settings->biases.at[i].amount) > SGLANG_MAX_BIAS)
            return fail(error, "--logit-bias: SGLang takes -1e30 to 1e30");
    return torch_check_request(settings, "SGLang", error);
}

/* Our penalties scale first and then subtract, and the repeat penalty counts the prompt. */
static bool sglang_has_bounds(const struct settings *settings, const struct row *row) {
    (void)row;
    return settings->value[PARAM_REPEAT_PENALTY] == 1;
}

#define SGLANG_AT(number)                                                                          \
    .revision = (number),                                                                          \
    .params = PARAM_BIT(PARAM_LOGIT_BIAS) | PARAM_BIT(PARAM_MIN_TOKENS) |                          \
              PARAM_BIT(PARAM_REPEAT_PENALTY) | PARAM_BIT(PARAM_FREQUENCY_PENALTY) |               \
              PARAM_BIT(PARAM_PRESENCE_PENALTY) | PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_TOP_K) | \
              PARAM_BIT(PARAM_TOP_P) | PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_SEED),             \
    .max_seed = INT64_MAX, .defaults = {{PARAM_TOP_K, -1}, {PARAM_REPEAT_LAST_N, -1}},             \
    .order =                                                                                       \
        STAGE_ORDER(STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_TOP_P, STAGE_TOP_K, STAGE_MIN_P),    \
    .rules = {[STAGE_MIN_TOKENS] = emulator_ban, [STAGE_PENALTIES] = sglang_penalties,             \
              [STAGE_BIAS] = torch_bias,         [STAGE_TEMPERATURE] = sglang_temperature,         \
              [STAGE_TOP_P] = sglang_top_p,      [STAGE_TOP_K] = sglang_top_k,                     \
              [STAGE_MIN_P] = sglang_min_p},                                                       \
    .choose = sglang_choose, .check = sglang_check, .choose_steps = sglang_choose_steps,           \
    .temperature = sglang_real_temperature, .has_bounds = sglang_has_bounds, .keeps_ties = true,   \
    .ignores_prompt = true, .counts_prompt = true, .on_gpu = true

const struct engine sglang_versions[] = {
    {.name = "sglang@1.0-cuda", SGLANG_AT(STABLE_SORT)},
    {.name = "sglang@1.0", .first = "1.0.1", .last = "1.0.1", .stored_bare = true, SGLANG_AT(0)},
    {0},
};
