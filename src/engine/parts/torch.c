#include "engine/parts/torch.h"

#include "engine/parts/dense.h"
#include "engine/parts/vector_exp.h"

#include <math.h>

enum { LANES = 8 };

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
    return size < LANES ? 0 : LANES - 1;
}

static float fold_lanes(float lanes[LANES]) {
    for (int width = LANES / 2; width > 0; width /= 2)
        for (int i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    return lanes[0];
}

static float exponentiate(struct candidates *array, float top) {
    if (!array->items)
        candidates_keep_from(array, -INFINITY);
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[i].logit - top;
    sleef_exp(array->weights, array->count);
    float lanes[LANES] = {0};
    uint32_t mask = lane_mask(array->size);
    for (uint32_t i = 0; i < array->count; i++)
        lanes[(uint32_t)array->items[i].token & mask] += array->weights[i];
    return fold_lanes(lanes);
}

void torch_softmax(struct candidates *array) {
    float total = exponentiate(array, candidates_top(array));
    dense_multiply(array->weights, array->count, 1 / total);
}

void torch_log_softmax(struct candidates *array) {
    float top = candidates_top(array);
    float log_total = logf(exponentiate(array, top));
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = array->items[i].logit - top - log_total;
}

void torch_softmax_run(float *logits, uint32_t count, uint32_t first, uint32_t size, float top) {
    for (uint32_t i = 0; i < count; i++)
        logits[i] -= top;
    sleef_exp(logits, count);
    float lanes[LANES] = {0};
    for (uint32_t i = 0; i < count; i++)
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
    if (count < LANES)
        return strided_sum(terms, count, 1);
    float sum = 0;
    for (uint32_t i = count / LANES * LANES; i < count; i++)
        sum += terms[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += strided_sum(terms + lane, count / LANES, LANES);
    return sum;
}

static const struct candidate *sorted_copy(struct candidates *array) {
    memcpy(array->ranked, array->items, array->count * sizeof *array->items);
    sort_stable(array->ranked, array->count, array->spare);
    return array->ranked;
}

float torch_top_k(struct candidates *array, uint32_t k) {
    if (k >= array->count)
        return -INFINITY;
    float least =
        array->items ? sorted_copy(array)[k - 1].logit : rank_logit(ranking_nth(array->ranking, k));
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

void torch_top_p(struct emulator *emulator, float tail, float masked_below) {
    struct candidates *array = &emulator->array;
    candidates_keep_from(array, -INFINITY);
    uint32_t count = array->count;
    const struct candidate *falling = sorted_copy(array);
    for (uint32_t i = 0; i < count; i++)
        array->weights[i] = falling[count - 1 - i].logit;
    torch_softmax_run(array->weights, count, array->size - count, array->size, falling[0].logit);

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
