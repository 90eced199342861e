/* What the engines built on PyTorch do alike, and what a GPU may change. */
#include "lib/engines/engines.h"

size_t torch_steps(const struct settings *settings, enum stage *steps, size_t count) {
    uint64_t greedy = STAGE_BIT(STAGE_TEMPERATURE);
    for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
        greedy |= stage_info(stage)->effect == EDITS_LOGITS ? STAGE_BIT(stage) : 0;
    return is_not_greedy(settings) ? count : keep_steps(steps, count, greedy);
}

bool torch_check_request(const struct settings *settings, const char *engine, struct error *error) {
    if (settings->value[PARAM_TOP_P] == 0)
        return fail(error, "--top-p: %s takes only values above 0", engine);
    if (fabs(settings->value[PARAM_FREQUENCY_PENALTY]) > 2)
        return fail(error, "--frequency-penalty: %s takes -2 to 2", engine);
    if (fabs(settings->value[PARAM_PRESENCE_PENALTY]) > 2)
        return fail(error, "--presence-penalty: %s takes -2 to 2", engine);
    return true;
}

void torch_bias(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    struct candidates *array = &emulator->array;
    const struct bias *biases = settings->biases.at;
    double limit = settings->engine->max_bias ? settings->engine->max_bias : INFINITY;
    candidates_open(array);
    emulator_mask(emulator);
    for (size_t i = 0; i < settings->biases.count; i++)
        array->weights[biases[i].token] =
            array->logits[biases[i].token] + (float)fmin(fmax(biases[i].amount, -limit), limit);
    for (size_t i = 0; i < settings->biases.count; i++)
        array->logits[biases[i].token] = array->weights[biases[i].token];
    emulator_close(emulator);
}

void torch_temperature(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    struct candidates *array = &emulator->array;
    float temp = (float)engine_temperature(settings->engine, settings->value[PARAM_TEMP]);
    if (temp > 0)
        emulator->failed = !candidates_divide(array, temp, emulator->error);
    else
        candidates_keep_only(array, ranking_top(array->ranking).token);
}

/* A row is summed in the lanes of a vector, unless it is shorter than one. */
static uint32_t lane_mask(uint32_t size) {
    return size < AVX2_LANES ? 0 : AVX2_LANES - 1;
}

static float fold_lanes(float lanes[AVX2_LANES]) {
    for (int width = AVX2_LANES / 2; width > 0; width /= 2)
        for (int i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    return lanes[0];
}

static float torch_exponentiate(struct candidates *array, float top) {
    if (!array->items)
        candidates_keep_from(array, -INFINITY);
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[i].logit;
    array->kernel->library_exp(array->weights, array->count, top, EXP_OF_SLEEF);
    float lanes[AVX2_LANES] = {0};
    uint32_t mask = lane_mask(array->size);
    for (uint32_t i = 0; i < array->count; i++)
        lanes[(uint32_t)array->items[i].token & mask] += array->weights[i];
    return fold_lanes(lanes);
}

void torch_softmax(struct candidates *array) {
    float total = torch_exponentiate(array, candidates_top(array));
    dense_multiply(array->weights, array->count, 1 / total);
}

void torch_log_softmax(struct candidates *array) {
    float top = candidates_top(array);
    float log_total = logf(torch_exponentiate(array, top));
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[i].logit - top - log_total;
}

void torch_softmax_run(const struct kernel *kernel, float *logits, uint32_t count, uint32_t first,
                       uint32_t size, float top) {
    kernel->library_exp(logits, count, top, EXP_OF_SLEEF);
    float sums[AVX2_LANES] = {0}, lanes[AVX2_LANES];
    size_t i = 0;
    for (; i + AVX2_LANES <= count; i += AVX2_LANES)
        _Pragma("GCC unroll 8") for (size_t lane = 0; lane < AVX2_LANES; lane++) {
            sums[lane] += logits[i + lane];
        }
    for (uint32_t lane = 0; lane < AVX2_LANES; lane++)
        lanes[(first + lane) % AVX2_LANES] = sums[lane];
    for (; i < count; i++)
        lanes[(first + i) & lane_mask(size)] += logits[i];
    dense_multiply(logits, count, 1 / fold_lanes(lanes));
}

/* Sums `count` terms that lie `stride` apart. Whole rounds go to four sums in turn, and the terms
 * left over to the first. */
static float strided_sum(const float *terms, uint32_t count, size_t stride) {
    float sums[4] = {0};
    for (uint32_t i = 0; i < count; i++)
        sums[i < count / 4 * 4 ? i % 4 : 0] += terms[i * stride];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

float torch_sum(const float *terms, uint32_t count) {
    if (count < AVX2_LANES)
        return strided_sum(terms, count, 1);
    float sum = 0;
    for (uint32_t i = count / AVX2_LANES * AVX2_LANES; i < count; i++)
        sum += terms[i];
    for (int lane = 0; lane < AVX2_LANES; lane++)
        sum += strided_sum(terms + lane, count / AVX2_LANES, AVX2_LANES);
    return sum;
}

float torch_top_k(struct candidates *array, uint32_t k) {
    if (k >= array->count)
        return -INFINITY;
    float least = array->items ? candidates_sorted(array)[k - 1].logit
                               : rank_logit(ranking_nth(array->ranking, k));
    candidates_keep_from(array, least);
    return least;
}

/* It selects with a heap where the row is at least 64 times as long as k. */
const struct candidate *torch_top_ranked(struct candidates *array, uint32_t k) {
    if ((uint64_t)k * 64 <= array->size) {
        cxx_partial_sort_row(candidates_row(array), array->size, k, array->spare);
    } else {
        dense_list(candidates_row(array), array->size, array->spare);
        cxx_nth_element(array->spare, array->size, k - 1);
        cxx_sort(array->spare, k - 1, (struct interval){0, k});
    }
    array->tie_broken = true;
    return array->spare;
}

/* Masks the tokens that torch.sort, which is std::sort of the whole row, puts in these places of
 * a rising order. */
static void mask_places(struct candidates *array, struct interval places, float masked_below) {
    const float *logits = candidates_row(array);
    struct candidate *row = array->spare;
    for (uint32_t i = 0; i < array->size; i++)
        row[i] = (struct candidate){(int32_t)i, logits[i] < masked_below ? INFINITY : -logits[i]};
    cxx_sort(row, array->size, places);
    array->tie_broken = true;
    candidates_open(array);
    for (uint32_t place = places.first; place < places.end; place++)
        *candidates_find(array, row[place].token) = -INFINITY;
}

/* Bounds the relative error of a sum of at least LEAST_TAIL of the p that torch_top_p computes. The
 * softmax adds in rising order, so a weight is rounded once for each AVX2_LANES that rank before
 * it. The terms themselves lose up to 64 roundings: see docs/internals.md. */
#define LEAST_TAIL 1e-4

static double rising_sum_error(struct ranking *ranking, double total) {
    double mean_rank = 0, beyond = 1;
    for (uint32_t blocks = 32; beyond > 0; blocks *= 8) {
        rank_t to = ranking_reach_of_blocks(ranking, blocks);
        mean_rank += beyond * ranking_count_to(ranking, to);
        beyond = 1 - ranking_weight_to(ranking, to) / total;
    }
    return 0x1p-24 * (64 + 1.25 * mean_rank / AVX2_LANES);
}

/* Top-p of the row by exact sums, with no sort. False if rounding or a tie may decide its end. */
static bool top_p_by_bounds(struct emulator *emulator, float tail) {
    struct ranking *ranking = emulator->array.ranking;
    double total = ranking_weight_to(ranking, RANK_LAST);
    double error = tail * rising_sum_error(ranking, total);
    if (error >= fmin(tail, 1.0 - tail))
        return false;
    rank_t last = boundary_at_mass(ranking, 1.0 - tail - error);
    bool sure = last == boundary_at_mass(ranking, 1.0 - tail + error) &&
                !ranking->needs_reference &&
                ranking_count_to(ranking, last) ==
                    ranking_count_to(ranking, rank_through(rank_logit(last)));
    ranking->needs_reference = false;
    if (sure)
        gpu_keep_to(emulator, last);
    return sure;
}

void torch_top_p(struct emulator *emulator, float tail, float masked_below) {
    struct candidates *array = &emulator->array;
    if (emulator->shortcuts && !array->items && tail >= LEAST_TAIL &&
        top_p_by_bounds(emulator, tail))
        return;
    candidates_keep_from(array, -INFINITY);
    uint32_t count = array->count;
    const struct candidate *falling = candidates_sorted(array);
    for (uint32_t i = 0; i < count; i++)
        array->weights[i] = falling[count - 1 - i].logit;
    torch_softmax_run(array->kernel, array->weights, count, array->size - count, array->size,
                      falling[0].logit);

    uint32_t kept = count;
    double mass = array->weights[0];
    while (kept > 1 && (float)mass <= tail)
        mass += array->weights[count - --kept];
    if (emulator->top_p_keeps)
        kept = emulator->top_p_keeps < count ? emulator->top_p_keeps : count;
    float edge = falling[kept - 1].logit;
    uint32_t tied = kept;
    while (tied < count && falling[tied].logit == edge)
        tied++;
    if (tied > kept)
        mask_places(array, (struct interval){array->size - tied, array->size - kept}, masked_below);
    candidates_keep_from(array, edge);
}

/* Noise from 32 bits is below ln 2^33, and above -3. */
#define NOISE_RANGE 26

/* A GPU's fast division is good to two last places, and there are two logits. The logits that
 * matter, and their noise, are within about 16 of the top. */
float gpu_logit_error(const struct emulator *emulator) {
    return 0x1p-21F * (fabsf(ranking_top(emulator->array.ranking).logit) + 16);
}

const struct candidate *gpu_head(struct emulator *emulator, uint32_t count) {
    if (count > emulator->head_count) {
        candidates_rank(&emulator->array, count);
        emulator->head_count = count;
    }
    return emulator->array.ranked;
}

uint32_t gpu_count_past(struct emulator *emulator, double weight) {
    struct ranking *ranking = emulator->array.ranking;
    uint32_t live = candidates_count_live(&emulator->array), count = 64;
    while (count < live && ranking_weight_to(ranking, ranking_nth(ranking, count)) <= weight)
        count *= 3;
    return count < live ? count : live;
}

uint32_t gpu_count_reaching(struct emulator *emulator, uint32_t count, double weight) {
    const struct candidate *head = gpu_head(emulator, count);
    uint32_t taken = 1;
    for (double sum = 1; taken < count && sum < weight; taken++)
        sum += expf(head[taken].logit - head[0].logit);
    return taken;
}

void gpu_keep_to(struct emulator *emulator, rank_t rank) {
    struct candidates *array = &emulator->array;
    array->items = array->list;
    array->count = ranking_gather(array->ranking, rank, array->items);
}

void gpu_note_range(struct emulator *emulator, rank_t sure, rank_t possible) {
    emulator->sure = sure < emulator->sure ? sure : emulator->sure;
    emulator->possible = possible < emulator->possible ? possible : emulator->possible;
}

void gpu_note_edge(struct emulator *emulator, float edge, float error) {
    float top = ranking_top(emulator->array.ranking).logit;
    gpu_note_range(emulator, rank_through(fminf(edge + error, top)),
                   rank_through(fmaxf(edge - error, -FLT_MAX)));
}

static uint32_t gpu_count_from(const struct emulator *emulator, float logit) {
    return ranking_count_to(emulator->array.ranking,
                            rank_through(fminf(fmaxf(logit, -FLT_MAX), FLT_MAX)));
}

bool gpu_has_neighbour(const struct emulator *emulator, float logit, float error) {
    float above = nextafterf(logit, INFINITY);
    return gpu_count_from(emulator, logit - error) > gpu_count_from(emulator, logit) ||
           gpu_count_from(emulator, above) > gpu_count_from(emulator, fmaxf(logit + error, above));
}

void gpu_note_count(struct emulator *emulator, rank_t last, float error) {
    float edge = rank_logit(last);
    if (gpu_has_neighbour(emulator, edge, error))
        gpu_note_range(emulator, rank_through(fminf(edge + error, FLT_MAX)),
                       rank_through(fmaxf(edge - error, -FLT_MAX)));
    else
        gpu_note_range(emulator, last, last);
}

bool gpu_is_in_doubt(const struct emulator *emulator) {
    struct ranking *ranking = emulator->array.ranking;
    return emulator->sure < emulator->possible && ranking_count_to(ranking, emulator->sure) <
                                                      ranking_count_to(ranking, emulator->possible);
}

void gpu_keep_top(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    struct candidate top = ranking_top(array->ranking);
    if (emulator_runs(emulator, STAGE_PENALTIES)) {
        rank_t near = rank_through(fmaxf(top.logit - gpu_logit_error(emulator), -FLT_MAX));
        uint32_t count = ranking_gather(array->ranking, near, array->spare);
        for (uint32_t i = 0; count > 1 && i < count; i++)
            emulator->near_tie |=
                token_table_get(&emulator->sampler->history.counts, array->spare[i].token) > 0;
    }
    candidates_keep_only(array, top.token);
}

/* MurmurHash3_x86_32 (Austin Appleby) with a hash seed of 0. */
static inline uint32_t murmur_add(uint32_t state, uint32_t word) {
    word *= 0xCC9E2D51;
    state ^= (word << 15 | word >> 17) * 0x1B873593;
    return (state << 13 | state >> 19) * 5 + 0xE6546B64;
}

static inline uint32_t murmur_finish(uint32_t state, uint32_t bytes) {
    state ^= bytes;
    state = (state ^ state >> 16) * 0x85EBCA6B;
    state = (state ^ state >> 13) * 0xC2B2AE35;
    return state ^ state >> 16;
}

/* A row's position is that of the token before it. An unknown prompt counts as one token. */
static uint32_t hash_of_row(const struct emulator *emulator) {
    uint64_t seed = emulator->sampler->settings.seed;
    uint64_t prompt = emulator->sampler->prompt_length;
    uint64_t position = (prompt ? prompt - 1 : 0) + row_position(emulator->row);
    return murmur_add(murmur_add(murmur_add(0, (uint32_t)seed), (uint32_t)(seed >> 32)),
                      (uint32_t)position);
}

/* The noise is at most -ln of the hash's distance from the best one, as a share of 2^32. So the
 * leading zeros of that distance rule out most candidates, without a logarithm. */
static struct candidate best_of(struct emulator *emulator, const struct hashed_noise *noise,
                                const struct candidate *items, uint32_t count) {
    uint32_t state = hash_of_row(emulator), winner = 0;
    double error = gpu_logit_error(emulator), best = -INFINITY, second = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t hash = murmur_finish(murmur_add(state, (uint32_t)items[i].token), 16);
        int zeros = __builtin_clz((hash ^ noise->best_hash) | 1);
        if (items[i].logit + (zeros + 2) * M_LN2 < best - error)
            continue;
        double score = noise->score(items[i].logit, hash);
        second = fmax(second, fmin(score, best));
        if (score > best) {
            best = score;
            winner = i;
        }
    }
    emulator->near_tie |= best - second <= error;
    return items[winner];
}

struct candidate gpu_hashed_draw(struct emulator *emulator, const struct hashed_noise *noise,
                                 const struct candidate *widest, uint32_t widest_count) {
    struct candidates *array = &emulator->array;
    if (!array->items) {
        rank_t reach = rank_through(fmaxf(candidates_top(array) - NOISE_RANGE, -FLT_MAX));
        return best_of(emulator, noise, array->list,
                       ranking_gather(array->ranking, reach, array->list));
    }
    struct candidate winner = best_of(emulator, noise, array->items, array->count);
    if (widest && best_of(emulator, noise, widest, widest_count).token != winner.token)
        emulator->near_tie = true;
    return winner;
}

/* On a partial row the sums are rounded otherwise than on the full one, as they are on a GPU. */
void gpu_choose(struct emulator *emulator, struct candidate winner, struct choice *choice) {
    struct candidates *array = &emulator->array;
    choice->token = winner.token;
    choice->near_tie = emulator->near_tie;
    array->tie_broken |= emulator->near_tie;
    if (!emulator->detail)
        return;
    float top = candidates_top(array);
    double total = array->items ? 0 : ranking_weight_to(array->ranking, RANK_LAST);
    for (uint32_t i = 0; array->items && i < array->count; i++)
        total += expf(array->items[i].logit - top);
    choice->p = expf(winner.logit - top) / total;
}
