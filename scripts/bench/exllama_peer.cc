// exllamav2's sampler. Its entry point needs torch and CUDA, so this makes the same calls to the
// functions behind it. It is spared DRY, which it runs in Python, and two allocations a row.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <vector>

// Last, since our fail() macro would break the standard streams.
extern "C" {
#include "peers.h"
}

// Declared here, so that this file can be checked without the package. The linker checks the types.
void apply_rep_penalty_cpu(int size, const uint64_t *history, float repeat, int window, int decay,
                           float frequency, float presence, int length, float *logits);
int softmax_cpu(int size, float temp, const float *logits, const bool *mask, float power, float *p);
void normalize_cpu(int count, float *p);
int top_k_cpu(int count, float *p, int *ids, int k, int top);
int top_p_cpu(int count, float *p, int *ids, float mass);
int min_p_cpu(int count, float *p, int *ids, float share);
int mirostat_pre_cpu(int count, float *p, int *ids, float mu, float tau, float eta);
float mirostat_post_cpu(int count, float *p, int *ids, float mu, float tau, float eta);
int post_softmax_temperature(int count, float *p, int *ids, float temp, float low, float high,
                             float power);
int xtc_cpu(int count, float *p, int *ids, bool *mask, float probability, float threshold);
int multinomial_cpu(int count, float *p, int *ids, float uniform);

namespace {

struct exllama : peer {
    float value[PARAM_COUNT], mu;
    bool penalises;
    float *p;
    std::vector<int> ids;
    std::vector<char> xtc_mask;
    std::vector<uint64_t> history;
    std::vector<float> saved;
};

// The penalties change the row in place, so it is put back after the softmax.
int softmax(exllama &state, float *logits, float temp) {
    const float *value = state.value;
    int size = static_cast<int>(state.ids.size());
    size_t window = std::min(state.history.size(), static_cast<size_t>(value[PARAM_REPEAT_LAST_N]));
    const uint64_t *recent = state.history.data() + state.history.size() - window;
    state.saved.resize(state.penalises ? window : 0);
    for (size_t i = 0; i < state.saved.size(); i++)
        state.saved[i] = logits[recent[i]];
    if (state.penalises)
        apply_rep_penalty_cpu(size, recent, value[PARAM_REPEAT_PENALTY], -1, 0,
                              value[PARAM_FREQUENCY_PENALTY], value[PARAM_PRESENCE_PENALTY],
                              static_cast<int>(window), logits);
    int top = softmax_cpu(size, temp, logits, nullptr, 1, state.p);
    for (size_t i = 0; i < state.saved.size(); i++)
        logits[recent[i]] = state.saved[i];
    return top;
}

// As in llama.cpp, the temperature comes last, except with mirostat.
int32_t sample(peer *self, const void *logits) {
    auto &state = *static_cast<exllama *>(self);
    const float *value = state.value;
    float *p = state.p, temp = value[PARAM_TEMP];
    float tau = value[PARAM_MIROSTAT_ENT], eta = value[PARAM_MIROSTAT_LR];
    bool mirostat = value[PARAM_MIROSTAT] != 0;
    int *ids = state.ids.data(), count = static_cast<int>(state.ids.size());
    int k = temp == 0 ? 1 : static_cast<int>(value[PARAM_TOP_K]);
    int top = softmax(state, static_cast<float *>(const_cast<void *>(logits)), mirostat ? temp : 1);
    std::iota(state.ids.begin(), state.ids.end(), 0);
    if (k > 0 && k < count)
        normalize_cpu(count = top_k_cpu(count, p, ids, k, top), p);
    if (count > 1 && value[PARAM_TOP_P] < 1)
        normalize_cpu(count = top_p_cpu(count, p, ids, value[PARAM_TOP_P]), p);
    if (count > 1 && value[PARAM_MIN_P] > 0)
        normalize_cpu(count = min_p_cpu(count, p, ids, value[PARAM_MIN_P]), p);
    if (count > 1 && mirostat)
        normalize_cpu(count = mirostat_pre_cpu(count, p, ids, state.mu, tau, eta), p);
    if (count > 1 && !mirostat && temp != 1)
        count = post_softmax_temperature(count, p, ids, temp, 0, 0, 1);
    if (value[PARAM_XTC_PROBABILITY] > 0)
        count = xtc_cpu(count, p, ids, reinterpret_cast<bool *>(state.xtc_mask.data()),
                        value[PARAM_XTC_PROBABILITY], value[PARAM_XTC_THRESHOLD]);
    multinomial_cpu(count, p, ids,
                    static_cast<float>(draw_split(1, state.history.size()) >> 40) * 0x1p-24F);
    if (mirostat)
        state.mu = mirostat_post_cpu(count, p, ids, state.mu, tau, eta);
    state.history.push_back(static_cast<uint64_t>(ids[0]));
    return ids[0];
}

} // namespace

peer *engine_peer(const settings *settings, const context *context) {
    auto *state = new exllama();
    state->sample = sample;
    state->free = [](peer *self) {
        std::free(static_cast<exllama *>(self)->p);
        delete static_cast<exllama *>(self);
    };
    std::copy_n(settings->value, PARAM_COUNT, state->value);
    state->penalises = settings_stage_on(settings, STAGE_PENALTIES);
    // Its softmax writes whole groups of 32.
    size_t room = (context->vocab_size / 32 + 1) * 32;
    state->p = static_cast<float *>(std::aligned_alloc(64, room * sizeof(float)));
    if (!state->p)
        std::abort();
    state->ids.resize(context->vocab_size);
    state->xtc_mask.assign(context->vocab_size, 1);
    state->history.assign(context->prompt->at, context->prompt->at + context->prompt->count);
    return state;
}
