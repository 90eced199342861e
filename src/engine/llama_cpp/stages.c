/* Comparisons here are written to take NaN as llama.cpp's do: overflow decides its tokens too. */
#include "engine/llama_cpp/llama_cpp.h"
#include "sampler/stages/dry.h"

#include <math.h>

/* A ranking refuses a row that has overflowed, but llama.cpp goes on, and so does a list. */
static void close_or_list(struct pool *pool) {
    struct error ignored;
    if (!pool_close(pool, &ignored))
        pool_list(pool);
}

void llama_cpp_bias(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    pool_open(&emulator->pool);
    for (size_t i = 0; i < settings->biases.count; i++)
        *pool_find(&emulator->pool, settings->biases.at[i].token) +=
            (float)settings->biases.at[i].amount;
    emulator_close(emulator);
}

void llama_cpp_penalties(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    float repeat = flag_value(emulator, PARAM_REPEAT_PENALTY);
    float frequency = flag_value(emulator, PARAM_FREQUENCY_PENALTY);
    float presence = flag_value(emulator, PARAM_PRESENCE_PENALTY);
    pool_open(pool);
    const struct token_table *seen = &emulator->sampler->history.counts;
    for (size_t i = 0; i < seen->count; i++) {
        float *logit = pool_find(pool, seen->at[i].token);
        if (logit)
            *logit = (*logit <= 0 ? *logit * repeat : *logit / repeat) -
                     ((float)seen->at[i].value * frequency + presence);
    }
    close_or_list(pool);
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
        pool_open(&emulator->pool);
    emulator->sorted &= !dry_edit(&pass, dry_logit);
    if (repeats)
        close_or_list(&emulator->pool);
}

/* By index, in a pool that is listed or open. */
static float *logit_at(struct pool *pool, uint32_t index) {
    return pool->items ? &pool->items[index].logit : &pool->logits[index];
}

static float deviation(struct pool *pool) {
    float sum = 0;
    uint32_t live = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        if (*logit_at(pool, i) != -INFINITY) {
            sum += *logit_at(pool, i);
            live++;
        }
    }
    float mean = sum / (float)live;
    float squares = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        double off = *logit_at(pool, i) - mean;
        if (*logit_at(pool, i) != -INFINITY)
            squares = (float)(squares + off * off);
    }
    return sqrtf(squares / (float)live);
}

/* What it drops stays in the list, at -inf. */
void llama_cpp_top_n_sigma(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    if (pool->count < 2)
        return;
    if (!pool->items)
        pool_open(pool);
    float top = *logit_at(pool, 0);
    for (uint32_t i = 1; i < pool->count; i++)
        top = top < *logit_at(pool, i) ? *logit_at(pool, i) : top;
    float least = top - flag_value(emulator, PARAM_TOP_N_SIGMA) * deviation(pool);
    for (uint32_t i = 0; i < pool->count; i++)
        if (*logit_at(pool, i) < least)
            *logit_at(pool, i) = -INFINITY;
    close_or_list(pool);
    llama_cpp_sort(emulator, pool->count);
}

static void sorted_softmax(struct emulator *emulator) {
    llama_cpp_sort(emulator, emulator->pool.count);
    llama_cpp_softmax(emulator);
}

/* One p of 0 makes the entropy NaN; the order is then what std::sort makes of no order at all. */
void llama_cpp_typical(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    sorted_softmax(emulator);
    struct candidate *order = pool->spare; /* indexes of the list */
    float entropy = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        order[i] = (struct candidate){(int32_t)i, logf(pool->weights[i])};
        entropy += -pool->weights[i] * order[i].logit;
    }
    for (uint32_t i = 0; i < pool->count; i++)
        order[i].logit = -fabsf(-order[i].logit - entropy);
    cxx_sort(order, pool->count, (struct interval){0, pool->count});

    float goal = flag_value(emulator, PARAM_TYPICAL);
    float mass = 0;
    uint32_t kept = 0;
    for (; kept < pool->count && !(mass > goal && kept >= llama_cpp_min_keep(emulator)); kept++) {
        mass += pool->weights[order[kept].token];
        order[kept] = pool->items[order[kept].token];
    }
    memcpy(pool->items, order, kept * sizeof *order);
    pool->count = kept;
    emulator->sorted = false;
}

static uint32_t count_from(struct pool *pool, float least) {
    uint32_t count = pool->items ? 0 : ranking_count_to(pool->ranking, rank_through(least));
    for (uint32_t i = 0; pool->items && i < pool->count; i++)
        count += pool->items[i].logit >= least;
    return count;
}

/* Candidates that are not sorted keep their order, and so their turn in the draw. */
void llama_cpp_min_p(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    float gap = logf(flag_value(emulator, PARAM_MIN_P));
    float top = pool_top(pool);
    uint32_t least = llama_cpp_min_keep(emulator);
    if (!emulator->sorted && top > -INFINITY &&
        (least <= 1 || count_from(pool, top + gap) >= least)) {
        pool_keep_from(pool, top + gap);
        return;
    }
    llama_cpp_sort(emulator, pool->count);
    uint32_t kept = 1;
    while (kept < pool->count &&
           !(pool->items[kept].logit < pool->items[0].logit + gap && kept >= least))
        kept++;
    pool->count = kept;
}

void llama_cpp_xtc(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    const struct llama_cpp_generators *generators = emulator->sampler->now.generator;
    emulator->xtc_coin_used = pool->count > 1;
    if (!emulator->xtc_coin_used ||
        generators->xtc_coin > flag_value(emulator, PARAM_XTC_PROBABILITY))
        return;
    sorted_softmax(emulator);
    float threshold = flag_value(emulator, PARAM_XTC_THRESHOLD);
    uint32_t above = 0;
    while (above < pool->count && pool->weights[above] >= threshold)
        above++;
    uint32_t dropped =
        above > 0 && pool->count - (above - 1) >= llama_cpp_min_keep(emulator) ? above - 1 : 0;
    pool->items += dropped;
    pool->count -= dropped;
}

static float dynamic_temperature(struct emulator *emulator, float temp, float range) {
    const struct pool *pool = &emulator->pool;
    sorted_softmax(emulator);
    float entropy = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        if (pool->weights[i] > 0)
            entropy -= pool->weights[i] * logf(pool->weights[i]);
    float share = entropy / -logf(1 / (float)pool->count);
    float low = fmaxf(0, temp - range);
    return low + (temp + range - low) * powf(share, flag_value(emulator, PARAM_DYNATEMP_EXP));
}

/* The others stay in the list, at -inf. */
static void mask_all_but_top(struct pool *pool) {
    pool_list(pool);
    uint32_t top = 0;
    for (uint32_t i = 1; i < pool->count; i++)
        top = pool->items[i].logit > pool->items[top].logit ? i : top;
    for (uint32_t i = 0; i < pool->count; i++)
        pool->items[i].logit = i == top ? pool->items[i].logit : -INFINITY;
}

void llama_cpp_temperature(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    float temp = flag_value(emulator, PARAM_TEMP);
    float range = flag_value(emulator, PARAM_DYNATEMP_RANGE);
    if (range > 0 && !emulator_runs(emulator, STAGE_MIROSTAT)) {
        if (pool->count < 2)
            return;
        temp = dynamic_temperature(emulator, temp, range);
    }
    struct error ignored;
    if (temp <= 0)
        mask_all_but_top(pool);
    else if (!pool_divide(pool, temp, &ignored))
        pool_list(pool);
}

void llama_cpp_top_k(struct emulator *emulator) {
    llama_cpp_sort(emulator, emulator_top_k(emulator));
}
