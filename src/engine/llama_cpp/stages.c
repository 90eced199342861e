/* Comparisons here are written to take NaN as llama.cpp's do: overflow decides its tokens too. */
#include "engine/llama_cpp/llama_cpp.h"
#include "sampler/stages/dry.h"

#include <math.h>

/* A ranking refuses a row that has overflowed, but llama.cpp goes on, and so does a list. */
static void close_or_list(struct candidates *array) {
    struct error ignored;
    if (!candidates_close(array, &ignored))
        candidates_list(array);
}

void llama_cpp_bias(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    candidates_open(&emulator->array);
    for (size_t i = 0; i < settings->biases.count; i++)
        *candidates_find(&emulator->array, settings->biases.at[i].token) +=
            (float)settings->biases.at[i].amount;
    emulator_close(emulator);
}

void llama_cpp_penalties(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float repeat = flag_value(emulator, PARAM_REPEAT_PENALTY);
    float frequency = flag_value(emulator, PARAM_FREQUENCY_PENALTY);
    float presence = flag_value(emulator, PARAM_PRESENCE_PENALTY);
    candidates_open(array);
    const struct token_table *seen = &emulator->sampler->history.counts;
    for (size_t i = 0; i < seen->count; i++) {
        float *logit = candidates_find(array, seen->at[i].token);
        if (logit)
            *logit = (*logit <= 0 ? *logit * repeat : *logit / repeat) -
                     ((float)seen->at[i].value * frequency + presence);
    }
    close_or_list(array);
    emulator->sorted = false;
}

static float dry_logit(const struct pass *pass, float logit, double exponent, double temperature) {
    double multiplier = flag_value(pass->emulator, PARAM_DRY_MULTIPLIER);
    (void)temperature;
    return logit - (float)(multiplier * pow(flag_value(pass->emulator, PARAM_DRY_BASE), exponent));
}

void llama_cpp_dry(struct emulator *emulator) {
    struct pass pass = emulator_pass(emulator);
    bool repeats = emulator->sampler->history.repeats[REPEATS_DRY].found.count > 0;
    if (repeats)
        candidates_open(&emulator->array);
    emulator->sorted &= !dry_penalize(&pass, dry_logit);
    if (repeats)
        close_or_list(&emulator->array);
}

/* By index, in an array that is listed or open. */
static float *logit_at(struct candidates *array, uint32_t index) {
    return array->items ? &array->items[index].logit : &array->logits[index];
}

static float deviation(struct candidates *array) {
    float sum = 0;
    uint32_t live = 0;
    for (uint32_t i = 0; i < array->count; i++) {
        if (*logit_at(array, i) != -INFINITY) {
            sum += *logit_at(array, i);
            live++;
        }
    }
    float mean = sum / (float)live;
    float squares = 0;
    for (uint32_t i = 0; i < array->count; i++) {
        double off = *logit_at(array, i) - mean;
        if (*logit_at(array, i) != -INFINITY)
            squares = (float)(squares + off * off);
    }
    return sqrtf(squares / (float)live);
}

/* What it drops stays in the list, at -inf. */
void llama_cpp_top_n_sigma(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (array->count < 2)
        return;
    if (!array->items)
        candidates_open(array);
    float top = *logit_at(array, 0);
    for (uint32_t i = 1; i < array->count; i++)
        top = top < *logit_at(array, i) ? *logit_at(array, i) : top;
    float least = top - flag_value(emulator, PARAM_TOP_N_SIGMA) * deviation(array);
    for (uint32_t i = 0; i < array->count; i++)
        if (*logit_at(array, i) < least)
            *logit_at(array, i) = -INFINITY;
    close_or_list(array);
    if (!llama_cpp_has(&emulator->sampler->settings, LLAMA_CPP_UNSORTED_SIGMA))
        llama_cpp_sort(emulator, array->count);
}

static void sorted_softmax(struct emulator *emulator) {
    llama_cpp_sort(emulator, emulator->array.count);
    llama_cpp_softmax(emulator);
}

/* One p of 0 makes the entropy NaN; the order is then what std::sort makes of no order at all. */
void llama_cpp_typical(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    sorted_softmax(emulator);
    struct candidate *order = array->spare; /* indexes of the list */
    float entropy = 0;
    for (uint32_t i = 0; i < array->count; i++) {
        order[i] = (struct candidate){(int32_t)i, logf(array->weights[i])};
        entropy += -array->weights[i] * order[i].logit;
    }
    for (uint32_t i = 0; i < array->count; i++)
        order[i].logit = -fabsf(-order[i].logit - entropy);
    cxx_sort(order, array->count, (struct interval){0, array->count});

    float goal = flag_value(emulator, PARAM_TYPICAL);
    float mass = 0;
    uint32_t kept = 0;
    for (; kept < array->count && !(mass > goal && kept >= llama_cpp_min_keep(emulator)); kept++) {
        mass += array->weights[order[kept].token];
        order[kept] = array->items[order[kept].token];
    }
    memcpy(array->items, order, kept * sizeof *order);
    array->count = kept;
    emulator->sorted = false;
}

static uint32_t count_from(struct candidates *array, float least) {
    uint32_t count = array->items ? 0 : ranking_count_to(array->ranking, rank_through(least));
    for (uint32_t i = 0; array->items && i < array->count; i++)
        count += array->items[i].logit >= least;
    return count;
}

/* Candidates that are not sorted keep their order, and so their turn in the draw. */
void llama_cpp_min_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float gap = logf(flag_value(emulator, PARAM_MIN_P));
    float top = candidates_top(array);
    uint32_t least = llama_cpp_min_keep(emulator);
    if (!emulator->sorted && top > -INFINITY &&
        (least <= 1 || count_from(array, top + gap) >= least)) {
        candidates_keep_from(array, top + gap);
        return;
    }
    llama_cpp_sort(emulator, array->count);
    uint32_t kept = 1;
    while (kept < array->count &&
           !(array->items[kept].logit < array->items[0].logit + gap && kept >= least))
        kept++;
    array->count = kept;
}

void llama_cpp_xtc(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    const struct llama_cpp_generators *generators = emulator->sampler->now.generator;
    emulator->xtc_coin_used = array->count > 1;
    if (!emulator->xtc_coin_used ||
        generators->xtc_coin > flag_value(emulator, PARAM_XTC_PROBABILITY))
        return;
    sorted_softmax(emulator);
    float threshold = flag_value(emulator, PARAM_XTC_THRESHOLD);
    uint32_t above = 0;
    while (above < array->count && array->weights[above] >= threshold)
        above++;
    uint32_t dropped =
        above > 0 && array->count - (above - 1) >= llama_cpp_min_keep(emulator) ? above - 1 : 0;
    array->items += dropped;
    array->count -= dropped;
}

static float dynamic_temperature(struct emulator *emulator, float temp, float range) {
    const struct candidates *array = &emulator->array;
    sorted_softmax(emulator);
    float entropy = 0;
    for (uint32_t i = 0; i < array->count; i++)
        if (array->weights[i] > 0)
            entropy -= array->weights[i] * logf(array->weights[i]);
    float share = entropy / -logf(1 / (float)array->count);
    float low = fmaxf(0, temp - range);
    return low + (temp + range - low) * powf(share, flag_value(emulator, PARAM_DYNATEMP_EXP));
}

uint32_t llama_cpp_first_top(struct candidates *array) {
    candidates_list(array);
    uint32_t top = 0;
    for (uint32_t i = 1; i < array->count; i++)
        top = array->items[i].logit > array->items[top].logit ? i : top;
    return top;
}

/* The others stay in the list, at -inf. */
static void mask_all_but_top(struct candidates *array) {
    uint32_t top = llama_cpp_first_top(array);
    for (uint32_t i = 0; i < array->count; i++)
        array->items[i].logit = i == top ? array->items[i].logit : -INFINITY;
}

void llama_cpp_temperature(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float temp = flag_value(emulator, PARAM_TEMP);
    float range = flag_value(emulator, PARAM_DYNATEMP_RANGE);
    if (range > 0 && !emulator_runs(emulator, STAGE_MIROSTAT)) {
        if (array->count < 2)
            return;
        temp = dynamic_temperature(emulator, temp, range);
    }
    struct error ignored;
    if (temp <= 0)
        mask_all_but_top(array);
    else if (!candidates_divide(array, temp, &ignored))
        candidates_list(array);
}

void llama_cpp_top_k(struct emulator *emulator) {
    llama_cpp_sort(emulator, emulator_top_k(emulator));
}
