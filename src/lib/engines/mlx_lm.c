/* generate_step of mlx-lm 0.32 for one sequence, straight after mx.random.seed, as MLX's CPU
 * backend computes it. It works in the row's own type, so in a 16-bit row every result is rounded
 * to 16 bits. A listed array holds the tokens above -inf, by rising id. */
#include "lib/engines/engines.h"

enum { DEFAULT_WINDOW = 20 };

/* Stepping the generator further takes too long. */
#define MAX_SKIPPED_DRAWS (UINT64_C(1) << 28)

/* Below this temperature, the rounding of ln p shows in the figures of a partial row. */
#define LEAST_BOUNDED_TEMP 0.05

/* The nearest value of the type. Adding and subtracting `shift` rounds to float16's last place. */
static inline float round_to(enum dtype dtype, float value) {
    uint32_t bits = float_bits(value);
    if (dtype == DTYPE_F32 || !isfinite(value))
        return value;
    if (dtype == DTYPE_BF16)
        return float_from_bits((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
    float shift = 0x1.8p13F * fmaxf(float_from_bits(bits & 0x7F800000), 0x1p-14F);
    return fabsf(value) < 65520 ? value + shift - shift : value * INFINITY;
}

static float rounded_flag(const struct emulator *emulator, enum param param) {
    return round_to(emulator->row->dtype, flag_value(emulator, param));
}

/* In 16 bits, a GPU that agrees on the logsumexp agrees on every ln p. */
static float log_p_error(const struct emulator *emulator) {
    return emulator->row->dtype == DTYPE_F32 ? gpu_logit_error(emulator) : 0;
}

/* A token's last bias counts. */
static void mlx_bias(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    struct candidates *array = &emulator->array;
    enum dtype dtype = emulator->row->dtype;
    const struct bias *first = settings->biases.at, *end = first + settings->biases.count;
    candidates_open(array);
    for (const struct bias *each = first; each < end; each++)
        array->weights[each->token] =
            array->logits[each->token] + round_to(dtype, (float)each->amount);
    for (const struct bias *each = first; each < end; each++)
        array->logits[each->token] = round_to(dtype, array->weights[each->token]);
    emulator_close(emulator);
}

static void mlx_penalize(struct emulator *emulator, enum param penalty, int32_t token,
                         uint64_t times) {
    float *logit = candidates_find(&emulator->array, token), by = rounded_flag(emulator, penalty);
    for (times = penalty == PARAM_FREQUENCY_PENALTY ? times : 1; times > 0; times--)
        *logit = round_to(emulator->row->dtype, penalty != PARAM_REPEAT_PENALTY ? *logit - by
                                                : *logit < 0                    ? *logit * by
                                                                                : *logit / by);
}

/* Each penalty has its own window. The history counts the widest, and a narrower one is counted
 * here, in the array's spare weights. */
static void mlx_penalties(struct emulator *emulator) {
    static const enum param flags[][2] = {{PARAM_REPEAT_PENALTY, PARAM_REPEAT_LAST_N},
                                          {PARAM_PRESENCE_PENALTY, PARAM_PRESENCE_LAST_N},
                                          {PARAM_FREQUENCY_PENALTY, PARAM_FREQUENCY_LAST_N}};
    const struct history *history = &emulator->sampler->history;
    const struct token_table *seen = &history->counts;
    const double *value = emulator->sampler->settings.value;
    float *recent = emulator->array.weights;
    candidates_open(&emulator->array);
    for (size_t p = 0; p < COUNT_OF(flags); p++) {
        if (value[flags[p][0]] == param_info(flags[p][0])->initial)
            continue;
        int64_t window = (int64_t)value[value[flags[p][1]] ? flags[p][1] : PARAM_REPEAT_LAST_N];
        bool narrower = window != emulator->sampler->chain->plan.count_window;
        for (size_t i = 0; narrower && i < seen->count; i++)
            recent[seen->at[i].token] = 0;
        for (uint64_t back = 0; narrower && back < (uint64_t)window && back < history->length;
             back++)
            recent[history_back(history, back)]++;
        for (size_t i = 0; i < seen->count; i++) {
            uint64_t times = narrower ? (uint64_t)recent[seen->at[i].token] : seen->at[i].value;
            if (times)
                mlx_penalize(emulator, flags[p][0], seen->at[i].token, times);
        }
    }
    emulator_close(emulator);
}

/* Turns the logits into ln p, once, before the first step that needs them. */
static bool mlx_normalise(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    enum dtype dtype = emulator->row->dtype;
    if (emulator->weighed)
        return true;
    emulator->weighed = true;
    float top = candidates_top(array);
    float sum =
        dense_running_sum(array->kernel, candidates_row(array), array->size, top, 1, INFINITY).sum;
    float shift = round_to(dtype, logf(sum) + top);
    if (dtype != DTYPE_F32) {
        double exact = log(ranking_weight_to(array->ranking, RANK_LAST));
        emulator->near_tie |=
            round_to(dtype, (float)(exact * (1 - GPU_SUM_ERROR) + top)) != shift ||
            round_to(dtype, (float)(exact * (1 + GPU_SUM_ERROR) + top)) != shift;
    }
    candidates_open(array);
    dense_subtract(array->logits, array->size, shift, array->logits);
    for (uint32_t i = 0; dtype != DTYPE_F32 && i < array->size; i++)
        array->logits[i] = round_to(dtype, array->logits[i]);
    emulator_close(emulator);
    return !emulator->failed;
}

/* The float32 sum of p in falling order. Once it is past a half, every term is rounded to the same
 * last place, so those after the head need no sorting, and the least add nothing. */
static float falling_total(struct emulator *emulator, uint32_t count) {
    struct candidates *array = &emulator->array;
    const struct candidate *head = gpu_head(emulator, count);
    float sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += expf(head[i].logit);
    uint32_t others = ranking_gather(array->ranking, rank_through(-18), array->spare);
    for (uint32_t i = 0; i < others; i++)
        if (rank_of(array->spare[i]) > rank_of(head[count - 1]))
            sum += expf(array->spare[i].logit);
    return sum;
}

/* Keeps a token while the mass before it is below p, and every tie with the last. */
static void mlx_top_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (!mlx_normalise(emulator))
        return;
    if (emulator->top_p_keeps) {
        candidates_keep_from(array, rank_logit(ranking_nth(array->ranking, emulator->top_p_keeps)));
        return;
    }
    float p = flag_value(emulator, PARAM_TOP_P);
    double total = ranking_weight_to(array->ranking, RANK_LAST), slack = total * GPU_SUM_ERROR;
    uint32_t count = gpu_count_past(emulator, fmax(p, 0.6) * total + slack), kept = 0;
    const struct candidate *head = gpu_head(emulator, count);
    float goal = p * falling_total(emulator, count), sum = 0;
    do
        sum += expf(head[kept++].logit);
    while (kept < count && sum < goal);
    float edge = head[kept - 1].logit;
    float high =
        fmaxf(edge, head[gpu_count_reaching(emulator, count, p * total - slack) - 1].logit);
    float low = fminf(edge, head[gpu_count_reaching(emulator, count, p * total + slack) - 1].logit);
    gpu_note_range(emulator, rank_through(high), rank_through(low - log_p_error(emulator)));
    candidates_keep_from(array, edge);
}

/* What --min-keep adds from a tie are its highest ids. */
static void mlx_min_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    enum dtype dtype = emulator->row->dtype;
    const double *value = emulator->sampler->settings.value;
    if (!mlx_normalise(emulator))
        return;
    float edge =
        round_to(dtype, candidates_top(array) + round_to(dtype, (float)log(value[PARAM_MIN_P])));
    uint32_t live = candidates_count_live(array);
    uint32_t least = (uint32_t)fmin(value[PARAM_MIN_KEEP], live);
    rank_t last = ranking_nth(array->ranking, least);
    if (rank_logit(last) >= edge) {
        gpu_note_edge(emulator, edge, log_p_error(emulator));
        candidates_keep_from(array, edge);
        return;
    }
    edge = rank_logit(last);
    emulator->near_tie |= gpu_is_in_doubt(emulator);
    gpu_note_count(emulator, rank_through(edge), log_p_error(emulator));
    candidates_keep_from(array, edge);
    for (uint32_t i = 0, extra = array->count - least; extra > 0; i++) {
        if (array->items[i].logit == edge) {
            array->items[i].logit = -INFINITY;
            extra--;
        }
    }
    candidates_keep_from(array, edge);
}

/* Its programs pass the stop ids and the token for a newline as xtc_special_tokens. */
static bool is_special(const struct chain *chain, int32_t token) {
    const struct piece *piece =
        chain->pieces && (uint32_t)token < chain->pieces->count ? &chain->pieces->at[token] : NULL;
    return id_set_has(&chain->stop, token) ||
           (piece && piece->length == 1 && *piece->bytes == '\n');
}

/* The generator of MLX: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw), whose key is
 * split in two for each call. */
struct threefry {
    uint32_t words[2];
};

static struct threefry threefry_hash(struct threefry key, uint32_t first, uint32_t second) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t schedule[] = {key.words[0], key.words[1], key.words[0] ^ key.words[1] ^ 0x1BD11BDA};
    for (uint32_t round = 0;; round++) {
        if (round % 4 == 0) {
            first += schedule[round / 4 % 3];
            second += schedule[(round / 4 + 1) % 3] + round / 4;
        }
        if (round == 20)
            return (struct threefry){{first, second}};
        int bits = rotations[round % 8];
        first += second;
        second = (second << bits | second >> (32 - bits)) ^ first;
    }
}

/* Moves the key on, and returns the key for this call. */
static struct threefry threefry_split(struct threefry *key) {
    struct threefry low = threefry_hash(*key, 0, 2), high = threefry_hash(*key, 1, 3);
    *key = (struct threefry){{low.words[0], high.words[0]}};
    return (struct threefry){{low.words[1], high.words[1]}};
}

/* mx.random.uniform(): from 0 to below 1. */
static float threefry_uniform(struct threefry *key) {
    return cxx_uniform_float(threefry_hash(threefry_split(key), 0, 0).words[0]);
}

/* Of the tokens above the threshold, it drops those whose p is above the least. The CPU sums this
 * softmax in the row's type, which in 16 bits loses much. */
static void mlx_xtc(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    enum dtype dtype = emulator->row->dtype;
    struct threefry key = *(const struct threefry *)emulator->sampler->now.generator;
    if (!mlx_normalise(emulator) ||
        threefry_uniform(&key) > flag_value(emulator, PARAM_XTC_PROBABILITY))
        return;
    candidates_keep_from(array, -INFINITY);
    float top = candidates_top(array), sum = 0, least = INFINITY, least_logit = top;
    float threshold = rounded_flag(emulator, PARAM_XTC_THRESHOLD), *p = array->weights;
    double total = 0, error = dtype == DTYPE_F32 ? 0x1p-16 : 0x1p-6;
    for (uint32_t i = 0; i < array->count; i++) {
        p[i] = round_to(dtype, expf(round_to(dtype, array->items[i].logit - top)));
        sum = round_to(dtype, sum + p[i]);
        total += p[i];
    }
    bool unsure = gpu_is_in_doubt(emulator);
    for (uint32_t i = 0; i < array->count; i++) {
        double exact = p[i] / total;
        p[i] = round_to(dtype, p[i] * round_to(dtype, 1 / sum));
        unsure |=
            p[i] > threshold ? exact * (1 - error) <= threshold : exact * (1 + error) > threshold;
        if (p[i] > threshold && array->items[i].logit <= least_logit) {
            least = p[i];
            least_logit = array->items[i].logit;
        }
    }
    for (uint32_t i = 0; i < array->count; i++) {
        float above = array->items[i].logit - least_logit;
        unsure |= above > 0 && above < error;
        if (p[i] > least && !is_special(emulator->sampler->chain, array->items[i].token))
            array->items[i].logit = -INFINITY;
    }
    emulator->near_tie |= unsure;
    array->tie_broken |= unsure;
    candidates_keep_from(array, -INFINITY);
}

/* Ties go to the lower id. */
static void mlx_top_k(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    uint32_t k = (uint32_t)emulator->sampler->settings.value[PARAM_TOP_K], kept = 0;
    if (!mlx_normalise(emulator) || k > candidates_count_live(array))
        return;
    rank_t last =
        array->items ? rank_of(candidates_sorted(array)[k - 1]) : ranking_nth(array->ranking, k);
    gpu_note_count(emulator, last, log_p_error(emulator));
    array->tie_broken |= gpu_is_in_doubt(emulator);
    candidates_keep_from(array, rank_logit(last));
    for (uint32_t i = 0; i < array->count; i++)
        if (rank_of(array->items[i]) <= last)
            array->items[kept++] = array->items[i];
    array->count = kept;
}

/* Subtracting the logsumexp may round the runner-up into a tie. No ln p of a top is below -17, and
 * there the last place of a bfloat16 is an eighth. */
static void mlx_keep_top(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float gap = emulator->row->dtype == DTYPE_F32 ? 0x1p-19F : 0.25F;
    if (gpu_has_neighbour(emulator, candidates_top(array), gap)) {
        emulator->near_tie = array->tie_broken = emulator->row->dtype == DTYPE_F32;
        if (!mlx_normalise(emulator))
            return;
    }
    candidates_keep_only(array, ranking_top(array->ranking).token);
}

static float mlx_inverse_temperature(const struct emulator *emulator) {
    return round_to(emulator->row->dtype,
                    (float)(1 / emulator->sampler->settings.value[PARAM_TEMP]));
}

static bool is_drawing(const struct settings *settings) {
    return settings->value[PARAM_TEMP] != 0;
}

static void mlx_temperature(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (!is_drawing(&emulator->sampler->settings)) {
        mlx_keep_top(emulator);
        return;
    }
    if (!mlx_normalise(emulator))
        return;
    float factor = mlx_inverse_temperature(emulator);
    candidates_keep_from(array, -INFINITY);
    for (uint32_t i = 0; i < array->count; i++)
        array->items[i].logit = round_to(emulator->row->dtype, array->items[i].logit * factor);
    if (factor == 0 || candidates_has_overflowed(array))
        emulator->failed =
            !fail(emulator->error, "--temp is out of range for mlx-lm's %s arithmetic",
                  dtype_name(emulator->row->dtype));
}

/* The weight of the tokens that a GPU may keep or drop, where `top` weighs 1. */
static double weight_in_doubt(struct emulator *emulator, float top) {
    struct candidates *array = &emulator->array;
    uint32_t count = gpu_is_in_doubt(emulator)
                         ? ranking_gather(array->ranking, emulator->possible, array->spare)
                         : 0;
    double weight = 0;
    for (uint32_t i = 0; i < count; i++)
        if (rank_of(array->spare[i]) > emulator->sure)
            weight += expf(round_to(emulator->row->dtype,
                                    array->spare[i].logit * mlx_inverse_temperature(emulator)) -
                           top);
    return weight;
}

/* Inverse transform sampling by rising id. The CPU's float32 sums lose the small terms, which a
 * GPU's mostly keep, so the token is sure only if exact sums give it too. */
static struct candidate mlx_walk(struct emulator *emulator, float uniform) {
    struct candidates *array = &emulator->array;
    candidates_keep_from(array, -INFINITY);
    float top = candidates_top(array), *weights = array->weights, total = 0, sum = 0;
    double exact_total = 0, before = 0;
    for (uint32_t i = 0; i < array->count; i++)
        weights[i] = array->items[i].logit;
    array->kernel->library_exp(weights, array->count, top, EXP_OF_SLEEF);
    for (uint32_t i = 0; i < array->count; i++) {
        total += weights[i];
        exact_total += weights[i];
    }
    uint32_t at = 0;
    for (; at + 1 < array->count && (sum += weights[at]) <= uniform * total; at++)
        before += weights[at];
    double error = GPU_SUM_ERROR + log_p_error(emulator) * mlx_inverse_temperature(emulator) / 8 +
                   (emulator->row->list ? array->count * 0x1p-23 : 0);
    double margin = error * exact_total + weight_in_doubt(emulator, top);
    double goal = uniform * exact_total;
    emulator->near_tie |= goal - margin < before || goal + margin > before + weights[at];
    return array->items[at];
}

static void mlx_choose(struct emulator *emulator, struct choice *choice) {
    struct draw_state *progress = emulator->progress;
    if (!is_drawing(&emulator->sampler->settings)) {
        gpu_choose(emulator, emulator->array.items[0], choice);
        return;
    }
    if (emulator_runs(emulator, STAGE_XTC)) {
        threefry_split(progress->generator);
        progress->state.draws++;
    }
    progress->state.draws++;
    float uniform = threefry_uniform(progress->generator);
    if (mlx_normalise(emulator))
        gpu_choose(emulator, mlx_walk(emulator, uniform), choice);
}

static bool mlx_seed_generator(void *generator, uint64_t seed, const struct sampler_state *state,
                               uint32_t vocab_size, struct error *error) {
    (void)vocab_size;
    if (state->draws > MAX_SKIPPED_DRAWS)
        return fail(error, "the stored position of the random generator is too large to skip to");
    *(struct threefry *)generator = (struct threefry){{(uint32_t)(seed >> 32), (uint32_t)seed}};
    for (uint64_t i = 0; i < state->draws; i++)
        threefry_split(generator);
    return true;
}

/* Top-p is off at 0 as at 1, and a greedy draw does not truncate. */
static size_t mlx_choose_steps(const struct settings *settings, enum stage *steps, size_t count) {
    uint64_t greedy =
        STAGE_BIT(STAGE_BIAS) | STAGE_BIT(STAGE_PENALTIES) | STAGE_BIT(STAGE_TEMPERATURE);
    uint64_t idle = settings->value[PARAM_TOP_P] == 0 ? STAGE_BIT(STAGE_TOP_P) : 0;
    return keep_steps(steps, count, is_drawing(settings) ? ~idle : greedy);
}

static bool mlx_check(const struct settings *settings, uint32_t vocab_size, struct error *error) {
    const double *value = settings->value;
    if (value[PARAM_REPEAT_LAST_N] == 0)
        return fail(error,
                    "--repeat-last-n: mlx-lm reads 0 as the whole history; give -1 for that");
    if (!is_drawing(settings))
        return true;
    if (value[PARAM_TOP_K] >= vocab_size)
        return fail(error, "--top-k: mlx-lm takes only values below the size of the vocabulary, %u",
                    vocab_size);
    if (value[PARAM_MIN_P] > 0 && (value[PARAM_MIN_KEEP] < 1 || value[PARAM_MIN_KEEP] > vocab_size))
        return fail(error, "--min-keep: mlx-lm takes 1 to the size of the vocabulary, %u",
                    vocab_size);
    if (value[PARAM_XTC_PROBABILITY] > 0 && value[PARAM_XTC_THRESHOLD] > 0.5)
        return fail(error, "--xtc-threshold: mlx-lm takes 0 to 0.5");
    return true;
}

static const char *mlx_caveat(const struct settings *settings) {
    for (enum stage stage = 0; stage < STAGE_COUNT && !is_drawing(settings); stage++)
        if (stage_info(stage)->effect != EDITS_LOGITS && stage != STAGE_TEMPERATURE &&
            settings_stage_on(settings, stage) && !settings_given(settings, PARAM_TEMP))
            return "mlx-lm is greedy without --temp, and then ignores the stages that remove "
                   "tokens";
    return settings->value[PARAM_MIN_KEEP] > 1 && settings->value[PARAM_MIN_P] == 0
               ? "--min-keep has no effect: in mlx-lm it only limits --min-p"
               : NULL;
}

/* Our bounds allow for a few roundings in float32, and apply --min-keep to top-p too. */
static bool mlx_has_bounds(const struct settings *settings, const struct row *row) {
    const double *value = settings->value;
    return row->dtype == DTYPE_F32 && value[PARAM_MIN_KEEP] <= 1 &&
           (!is_drawing(settings) || value[PARAM_TEMP] >= LEAST_BOUNDED_TEMP) &&
           !value[PARAM_FREQUENCY_LAST_N] && !value[PARAM_PRESENCE_LAST_N] &&
           (value[PARAM_FREQUENCY_PENALTY] == 0 ||
            (value[PARAM_REPEAT_LAST_N] > 0 && value[PARAM_REPEAT_LAST_N] <= DEFAULT_WINDOW));
}

const struct engine mlx_lm_versions[] = {
    {
        .name = "mlx-lm@0.32",
        .first = "0.32.2",
        .last = "0.32.2",
        .stored_bare = true,
        .defaults = {{PARAM_TEMP, 0}, {PARAM_MIN_KEEP, 1}, {PARAM_REPEAT_LAST_N, DEFAULT_WINDOW}},
        .order = STAGE_ORDER(STAGE_PENALTIES, STAGE_TOP_P, STAGE_MIN_P, STAGE_XTC, STAGE_TOP_K,
                             STAGE_TEMPERATURE),
        .params = PARAM_BIT(PARAM_LOGIT_BIAS) | PARAM_BIT(PARAM_REPEAT_PENALTY) |
                  PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY) |
                  PARAM_BIT(PARAM_REPEAT_LAST_N) | PARAM_BIT(PARAM_FREQUENCY_LAST_N) |
                  PARAM_BIT(PARAM_PRESENCE_LAST_N) | PARAM_BIT(PARAM_TOP_P) |
                  PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_MIN_KEEP) |
                  PARAM_BIT(PARAM_XTC_PROBABILITY) | PARAM_BIT(PARAM_XTC_THRESHOLD) |
                  PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_SEED),
        .max_seed = INT64_MAX,
        .rules = {[STAGE_BIAS] = mlx_bias,
                  [STAGE_PENALTIES] = mlx_penalties,
                  [STAGE_TOP_P] = mlx_top_p,
                  [STAGE_MIN_P] = mlx_min_p,
                  [STAGE_XTC] = mlx_xtc,
                  [STAGE_TOP_K] = mlx_top_k,
                  [STAGE_TEMPERATURE] = mlx_temperature},
        .choose = mlx_choose,
        .check = mlx_check,
        .caveat = mlx_caveat,
        .choose_steps = mlx_choose_steps,
        .generator_size = sizeof(struct threefry),
        .seed = mlx_seed_generator,
        .uses_generator = is_drawing,
        .has_bounds = mlx_has_bounds,
        .keeps_ties = true,
        .on_gpu = true,
    },
    {0},
};
