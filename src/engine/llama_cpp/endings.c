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

void llama_cpp_mirostat(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    llama_cpp_sort(emulator, pool->count);
    llama_cpp_softmax(emulator);
    bool first_kind = flag_value(emulator, PARAM_MIROSTAT) == 1;
    pool->count = (first_kind ? zipf_count
                              : unsurprising_count)(pool, (float)emulator->sampler->now.state.mu);
}

/* Gives each candidate a logit by how near its p is to a target that makes up for past draws. The
 * old p stays in `places`, for the draw to learn from. */
void llama_cpp_adapt(struct emulator *emulator) {
    struct pool *pool = &emulator->pool;
    llama_cpp_softmax(emulator);
    const struct sampler_state *state = &emulator->sampler->now.state;
    float aim = 2 * flag_value(emulator, PARAM_ADAPTIVE_TARGET) -
                (float)state->adaptive_sum / (float)state->adaptive_weight;
    aim = aim < 0 ? 0 : aim > 1 ? 1 : aim;
    for (uint32_t i = 0; i < pool->count; i++) {
        pool->places[i] = float_bits(pool->weights[i]);
        float off = fabsf((pool->weights[i] - aim) * (1 / 0.3F));
        if (pool->items[i].logit != -INFINITY)
            pool->items[i].logit = 5 - 10 * off * off / (1 + off);
    }
}

/* A lone candidate takes no number from the generator. */
static double next_uniform(struct emulator *emulator) {
    if (emulator->pool.count < 2)
        return 0;
    struct llama_cpp_generators *generators = emulator->progress->generator;
    emulator->progress->state.draws++;
    uint64_t low = mt19937_next(&generators->draw);
    return cxx_uniform((uint64_t)mt19937_next(&generators->draw) << 32 | low);
}

/* NaN never reaches the goal, and so gives the last candidate. */
static void plain_draw(struct emulator *emulator, struct choice *choice) {
    struct pool *pool = &emulator->pool;
    llama_cpp_exponentiate(emulator);
    double total = sum_in_double(pool->weights, pool->count);
    double goal = total * next_uniform(emulator);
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

static void learn(struct emulator *emulator, uint32_t index) {
    struct sampler_state *state = &emulator->progress->state;
    if (emulator_runs(emulator, STAGE_MIROSTAT)) {
        float miss =
            -log2f(emulator->pool.weights[index]) - flag_value(emulator, PARAM_MIROSTAT_ENT);
        state->mu = (float)state->mu - flag_value(emulator, PARAM_MIROSTAT_LR) * miss;
    } else if (emulator_runs(emulator, STAGE_ADAPTIVE)) {
        float decay = flag_value(emulator, PARAM_ADAPTIVE_DECAY);
        state->adaptive_sum =
            float_from_bits(emulator->pool.places[index]) + decay * (float)state->adaptive_sum;
        state->adaptive_weight = 1 + decay * (float)state->adaptive_weight;
    }
}

void llama_cpp_draw(struct emulator *emulator, struct choice *choice) {
    struct pool *pool = &emulator->pool;
    /* Both end in std::discrete_distribution, adaptive-p even when it is off. */
    if (!emulator_runs(emulator, STAGE_MIROSTAT) &&
        !settings_lists(&emulator->sampler->settings, STAGE_ADAPTIVE)) {
        plain_draw(emulator, choice);
        return;
    }
    llama_cpp_softmax(emulator);
    uint32_t index = cxx_discrete(pool->weights, pool->count, next_uniform(emulator));
    learn(emulator, followed(pool, index));
    choice->p = pool->weights[index];
    choice->token = pool_take(pool, index);
}
