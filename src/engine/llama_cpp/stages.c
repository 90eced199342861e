/* Comparisons here are written to take NaN as llama.cpp's do: overflow decides its tokens too. */
#include "engine/llama_cpp/llama_cpp.h"

#include <math.h>

/* A ranking refuses a row that has overflowed, but llama.cpp goes on, and so does a list. */
static void close_or_list(struct pool *pool) {
    struct error ignored;
    if (!pool_close(pool, &ignored))
        pool_list(pool);
}

static bool bias(struct emulator *emulator, struct error *error) {
    const struct settings *settings = emulator->settings;
    pool_open(&emulator->pool);
    for (size_t i = 0; i < settings->biases.count; i++)
        *pool_find(&emulator->pool, settings->biases.at[i].token) +=
            (float)settings->biases.at[i].amount;
    return pool_close(&emulator->pool, error);
}

static void penalties(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    float repeat = flag_value(&self->base, PARAM_REPEAT_PENALTY);
    float frequency = flag_value(&self->base, PARAM_FREQUENCY_PENALTY);
    float presence = flag_value(&self->base, PARAM_PRESENCE_PENALTY);
    pool_open(pool);
    for (uint32_t i = 0; i < self->recent.seen_count; i++) {
        int32_t token = self->recent.seen[i];
        float *logit = pool_find(pool, token);
        if (logit)
            *logit = (*logit <= 0 ? *logit * repeat : *logit / repeat) -
                     ((float)self->recent.times[i] * frequency + presence);
    }
    close_or_list(pool);
    self->sorted = false;
}

static void dry(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    size_t count;
    const struct dry_penalty *found = dry_penalties(self->dry, &count);
    if (found)
        self->sorted = false;
    if (!found || count == 0)
        return;
    double multiplier = flag_value(&self->base, PARAM_DRY_MULTIPLIER);
    double base = flag_value(&self->base, PARAM_DRY_BASE);
    pool_open(pool);
    for (size_t i = 0; i < count; i++) {
        float *logit = pool_find(pool, found[i].token);
        if (logit)
            *logit -= (float)(multiplier * pow(base, found[i].exponent));
    }
    close_or_list(pool);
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
static void top_n_sigma(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    if (pool->count < 2)
        return;
    if (!pool->items)
        pool_open(pool);
    float top = *logit_at(pool, 0);
    for (uint32_t i = 1; i < pool->count; i++)
        top = top < *logit_at(pool, i) ? *logit_at(pool, i) : top;
    float least = top - flag_value(&self->base, PARAM_TOP_N_SIGMA) * deviation(pool);
    for (uint32_t i = 0; i < pool->count; i++)
        if (*logit_at(pool, i) < least)
            *logit_at(pool, i) = -INFINITY;
    close_or_list(pool);
    llama_cpp_sort(self, pool->count);
}

static void sorted_softmax(struct llama_cpp *self) {
    llama_cpp_sort(self, self->base.pool.count);
    llama_cpp_softmax(self);
}

/* One p of 0 makes the entropy NaN; the order is then what std::sort makes of no order at all. */
static void typical(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    sorted_softmax(self);
    struct candidate *order = pool->spare; /* indexes of the list */
    float entropy = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        order[i] = (struct candidate){(int32_t)i, logf(pool->weights[i])};
        entropy += -pool->weights[i] * order[i].logit;
    }
    for (uint32_t i = 0; i < pool->count; i++)
        order[i].logit = -fabsf(-order[i].logit - entropy);
    cxx_sort(order, pool->count, (struct interval){0, pool->count});

    float goal = flag_value(&self->base, PARAM_TYPICAL);
    float mass = 0;
    uint32_t kept = 0;
    for (; kept < pool->count && !(mass > goal); kept++) {
        mass += pool->weights[order[kept].token];
        order[kept] = pool->items[order[kept].token];
    }
    memcpy(pool->items, order, kept * sizeof *order);
    pool->count = kept;
    self->sorted = false;
}

/* Candidates that are not sorted keep their order, and so their turn in the draw. */
static void min_p(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    float gap = logf(flag_value(&self->base, PARAM_MIN_P));
    float top = pool_top(pool);
    if (!self->sorted && top > -INFINITY) {
        pool_keep_from(pool, top + gap);
        return;
    }
    llama_cpp_sort(self, pool->count);
    uint32_t kept = 1;
    while (kept < pool->count && !(pool->items[kept].logit < pool->items[0].logit + gap))
        kept++;
    pool->count = kept;
}

static void xtc(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    self->xtc_coin_used = pool->count > 1;
    if (!self->xtc_coin_used || self->xtc_coin > flag_value(&self->base, PARAM_XTC_PROBABILITY))
        return;
    sorted_softmax(self);
    float threshold = flag_value(&self->base, PARAM_XTC_THRESHOLD);
    uint32_t above = 0;
    while (above < pool->count && pool->weights[above] >= threshold)
        above++;
    uint32_t dropped = above > 0 ? above - 1 : 0;
    pool->items += dropped;
    pool->count -= dropped;
}

static float dynamic_temperature(struct llama_cpp *self, float temp, float range) {
    const struct pool *pool = &self->base.pool;
    sorted_softmax(self);
    float entropy = 0;
    for (uint32_t i = 0; i < pool->count; i++)
        if (pool->weights[i] > 0)
            entropy -= pool->weights[i] * logf(pool->weights[i]);
    float share = entropy / -logf(1 / (float)pool->count);
    float low = fmaxf(0, temp - range);
    return low + (temp + range - low) * powf(share, flag_value(&self->base, PARAM_DYNATEMP_EXP));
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

static void temperature(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    float temp = flag_value(&self->base, PARAM_TEMP);
    float range = flag_value(&self->base, PARAM_DYNATEMP_RANGE);
    if (range > 0 && !emulator_runs(&self->base, STAGE_MIROSTAT)) {
        if (pool->count < 2)
            return;
        temp = dynamic_temperature(self, temp, range);
    }
    struct error ignored;
    if (temp <= 0)
        mask_all_but_top(pool);
    else if (!pool_divide(pool, temp, &ignored))
        pool_list(pool);
}

static void top_k(struct llama_cpp *self) {
    llama_cpp_sort(self, emulator_top_k(&self->base));
}

bool llama_cpp_step(struct emulator *emulator, enum stage stage, struct error *error) {
    static void (*const stages[STAGE_COUNT])(struct llama_cpp *) = {
        [STAGE_PENALTIES] = penalties,
        [STAGE_DRY] = dry,
        [STAGE_TOP_N_SIGMA] = top_n_sigma,
        [STAGE_TOP_K] = top_k,
        [STAGE_TYPICAL] = typical,
        [STAGE_TOP_P] = llama_cpp_top_p,
        [STAGE_MIN_P] = min_p,
        [STAGE_XTC] = xtc,
        [STAGE_TEMPERATURE] = temperature,
        [STAGE_MIROSTAT] = llama_cpp_mirostat,
        [STAGE_ADAPTIVE] = llama_cpp_adapt,
    };
    if (stage == STAGE_BIAS)
        return bias(emulator, error);
    stages[stage]((struct llama_cpp *)emulator);
    return true;
}
