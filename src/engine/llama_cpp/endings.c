#include "engine/llama_cpp/llama_cpp.h"
#include "engine/parts/discrete.h"

enum { ZIPF_TOKENS = 100 };

/* Mirostat 1 fits Zipf's law to the first tokens, and solves for the k whose surprise is mu. */
static uint32_t zipf_count(const struct candidates *array, float mu) {
    float products = 0;
    float squares = 0;
    for (uint32_t rank = 1; rank < ZIPF_TOKENS && rank < array->count; rank++) {
        float step = logf((float)(rank + 1) / (float)rank);
        products += step * logf(array->weights[rank - 1] / array->weights[rank]);
        squares += step * step;
    }
    float slope = products / squares;
    float excess = slope - 1;
    int32_t k =
        x86_int(powf(excess * powf(2, mu) / (1 - powf((float)array->size, -excess)), 1 / slope));
    return k < 1 ? 1 : (uint32_t)k < array->count ? (uint32_t)k : array->count;
}

static uint32_t unsurprising_count(const struct candidates *array, float mu) {
    uint32_t count = 0;
    while (count < array->count && !(-log2f(array->weights[count]) > mu))
        count++;
    return count > 0 ? count : 1;
}

void llama_cpp_mirostat(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    llama_cpp_sort(emulator, array->count);
    llama_cpp_softmax(emulator);
    bool first_kind = flag_value(emulator, PARAM_MIROSTAT) == 1;
    array->count = (first_kind ? zipf_count
                               : unsurprising_count)(array, (float)emulator->sampler->now.state.mu);
}

/* Gives each candidate a logit by how near its p is to a target that makes up for past draws. The
 * old p stays in `places`, for the draw to learn from. */
void llama_cpp_adapt(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    llama_cpp_softmax(emulator);
    const struct sampler_state *state = &emulator->sampler->now.state;
    float aim = 2 * flag_value(emulator, PARAM_ADAPTIVE_TARGET) -
                (float)state->adaptive_sum / (float)state->adaptive_weight;
    aim = aim < 0 ? 0 : aim > 1 ? 1 : aim;
    for (uint32_t i = 0; i < array->count; i++) {
        array->places[i] = float_bits(array->weights[i]);
        float off = fabsf((array->weights[i] - aim) * (1 / 0.3F));
        if (array->items[i].logit != -INFINITY)
            array->items[i].logit = 5 - 10 * off * off / (1 + off);
    }
}

/* Mirostat and adaptive-p end in std::discrete_distribution, adaptive-p even when it is off. */
static bool ends_in_discrete(const struct settings *settings) {
    return settings_stage_on(settings, STAGE_MIROSTAT) || settings_lists(settings, STAGE_ADAPTIVE);
}

static bool ends_greedily(const struct settings *settings) {
    if (!llama_cpp_has(settings, LLAMA_CPP_GREEDY_ENDING) || settings->order_count == 0)
        return false;
    enum stage last = settings->order[settings->order_count - 1];
    return last == STAGE_TOP_K
               ? settings->value[PARAM_TOP_K] == 1
               : last == STAGE_TEMPERATURE && setting_value(settings, PARAM_TEMP) == 0 &&
                     setting_value(settings, PARAM_DYNATEMP_RANGE) == 0;
}

bool llama_cpp_always_draws(const struct settings *settings) {
    return llama_cpp_has(settings, LLAMA_CPP_LONE_DRAW) && !ends_in_discrete(settings);
}

static double next_uniform(struct emulator *emulator) {
    if (emulator->array.count < 2 && !llama_cpp_always_draws(&emulator->sampler->settings))
        return 0;
    struct llama_cpp_generators *generators = emulator->progress->generator;
    emulator->progress->state.draws++;
    uint64_t low = mt19937_next(&generators->draw);
    return cxx_uniform((uint64_t)mt19937_next(&generators->draw) << 32 | low);
}

/* NaN never reaches the goal, and so gives the last candidate. */
static void plain_draw(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    llama_cpp_exponentiate(emulator);
    double total = sum_in_double(array->weights, array->count);
    double goal = total * next_uniform(emulator);
    double reached = array->weights[0];
    uint32_t index = 0;
    while (!(reached >= goal) && index + 1 < array->count)
        reached += array->weights[++index];
    choice->p = array->weights[index] / total;
    choice->token = candidates_take(array, index);
}

/* This gives the token of the plain draw, unless a logit has overflowed. */
static void greedy_choice(struct candidates *array, struct choice *choice) {
    choice->p = 1;
    choice->token = candidates_take(array, llama_cpp_first_top(array));
}

/* The index of the row's recorded token if that was kept, else `drawn`. */
static uint32_t followed(struct candidates *array, uint32_t drawn) {
    if (array->row.recorded == NO_TOKEN)
        return drawn;
    candidates_settle(array);
    for (uint32_t i = 0; i < array->count; i++)
        if (array->items[i].token == array->row.recorded && array->items[i].logit > -INFINITY)
            return i;
    return drawn;
}

static void learn(struct emulator *emulator, uint32_t index) {
    struct sampler_state *state = &emulator->progress->state;
    if (emulator_runs(emulator, STAGE_MIROSTAT)) {
        float miss =
            -log2f(emulator->array.weights[index]) - flag_value(emulator, PARAM_MIROSTAT_ENT);
        state->mu = (float)state->mu - flag_value(emulator, PARAM_MIROSTAT_LR) * miss;
    } else if (emulator_runs(emulator, STAGE_ADAPTIVE)) {
        float decay = flag_value(emulator, PARAM_ADAPTIVE_DECAY);
        state->adaptive_sum =
            float_from_bits(emulator->array.places[index]) + decay * (float)state->adaptive_sum;
        state->adaptive_weight = 1 + decay * (float)state->adaptive_weight;
    }
}

void llama_cpp_draw(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    const struct settings *settings = &emulator->sampler->settings;
    if (!ends_in_discrete(settings)) {
        if (ends_greedily(settings))
            greedy_choice(array, choice);
        else
            plain_draw(emulator, choice);
        return;
    }
    llama_cpp_softmax(emulator);
    uint32_t index = cxx_discrete(array->weights, array->count, next_uniform(emulator));
    learn(emulator, followed(array, index));
    choice->p = array->weights[index];
    choice->token = candidates_take(array, index);
}
