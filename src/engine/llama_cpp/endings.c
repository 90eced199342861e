#include "engine/llama_cpp/llama_cpp.h"
#include "engine/parts/discrete.h"

enum { ZIPF_TOKENS = 100 };

/* Mirostat 1 fits Zipf's law to the first tokens, and solves for the k whose surprise is mu. */
static uint32_t zipf_count(const struct pool *pool, float mu) {
    float products = 0;
    float squares = 0;
    for (uint32_t rank = 1; rank < ZIPF_TOKENS && rank < pool->count; rank++) {
        float step = logf((float)(rank + 1) / (float)rank);
        products += step * logf(pool->weights[rank - 1] / pool->weights[rank]);
        squares += step * step;
    }
    float slope = products / squares;
    float excess = slope - 1;
    int32_t k =
        x86_int(powf(excess * powf(2, mu) / (1 - powf((float)pool->size, -excess)), 1 / slope));
    return k < 1 ? 1 : (uint32_t)k < pool->count ? (uint32_t)k : pool->count;
}

static uint32_t unsurprising_count(const struct pool *pool, float mu) {
    uint32_t count = 0;
    while (count < pool->count && !(-log2f(pool->weights[count]) > mu))
        count++;
    return count > 0 ? count : 1;
}

void llama_cpp_mirostat(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    llama_cpp_sort(self, pool->count);
    llama_cpp_softmax(self);
    bool first_kind = flag_value(&self->base, PARAM_MIROSTAT) == 1;
    pool->count = (first_kind ? zipf_count : unsurprising_count)(pool, self->mu);
}

/* Gives each candidate a logit by how near its p is to a target that makes up for past draws. */
void llama_cpp_adapt(struct llama_cpp *self) {
    struct pool *pool = &self->base.pool;
    llama_cpp_softmax(self);
    memcpy(self->p_before_adapting, pool->weights, pool->count * sizeof *pool->weights);
    float aim = 2 * flag_value(&self->base, PARAM_ADAPTIVE_TARGET) - self->p_sum / self->p_weight;
    aim = aim < 0 ? 0 : aim > 1 ? 1 : aim;
    for (uint32_t i = 0; i < pool->count; i++) {
        float off = fabsf((pool->weights[i] - aim) * (1 / 0.3F));
        if (pool->items[i].logit != -INFINITY)
            pool->items[i].logit = 5 - 10 * off * off / (1 + off);
    }
}

/* A lone candidate takes no number from the generator. */
static double next_uniform(struct llama_cpp *self) {
    if (self->base.pool.count < 2)
        return 0;
    uint64_t low = mt19937_next(&self->generator);
    return cxx_uniform((uint64_t)mt19937_next(&self->generator) << 32 | low);
}

/* NaN never reaches the goal, and so gives the last candidate. */
static void plain_draw(struct llama_cpp *self, struct choice *choice) {
    struct pool *pool = &self->base.pool;
    llama_cpp_exponentiate(self);
    double total = sum_in_double(pool->weights, pool->count);
    double goal = total * next_uniform(self);
    double reached = pool->weights[0];
    uint32_t index = 0;
    while (!(reached >= goal) && index + 1 < pool->count)
        reached += pool->weights[++index];
    choice->p = pool->weights[index] / total;
    choice->token = pool_take(pool, index);
}

/* The index of the row's recorded token if that was kept, else `drawn`. */
static uint32_t followed(struct pool *pool, uint32_t drawn) {
    if (pool->row.recorded == NO_TOKEN)
        return drawn;
    pool_settle(pool);
    for (uint32_t i = 0; i < pool->count; i++)
        if (pool->items[i].token == pool->row.recorded && pool->items[i].logit > -INFINITY)
            return i;
    return drawn;
}

static void learn(struct llama_cpp *self, uint32_t index) {
    const struct emulator *base = &self->base;
    if (emulator_runs(base, STAGE_MIROSTAT)) {
        float miss = -log2f(base->pool.weights[index]) - flag_value(base, PARAM_MIROSTAT_ENT);
        self->mu -= flag_value(base, PARAM_MIROSTAT_LR) * miss;
    } else if (emulator_runs(base, STAGE_ADAPTIVE)) {
        float decay = flag_value(base, PARAM_ADAPTIVE_DECAY);
        self->p_sum = self->p_before_adapting[index] + decay * self->p_sum;
        self->p_weight = 1 + decay * self->p_weight;
    }
}

void llama_cpp_draw(struct llama_cpp *self, struct choice *choice) {
    struct pool *pool = &self->base.pool;
    if (!self->draws_discrete) {
        plain_draw(self, choice);
        return;
    }
    llama_cpp_softmax(self);
    uint32_t index = cxx_discrete(pool->weights, pool->count, next_uniform(self));
    learn(self, followed(pool, index));
    choice->p = pool->weights[index];
    choice->token = pool_take(pool, index);
}
