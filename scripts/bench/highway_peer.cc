// C++, because Highway's interface is.

#include <algorithm>
#include <cstring>
#include <hwy/contrib/sort/vqsort.h>
#include <vector>

// Last, since our fail() macro would break the standard streams.
extern "C" {
#include "peers.h"
}

namespace {

struct highway : peer {
    std::vector<int32_t> tokens; // those allowed; empty if all are
    std::vector<double> pairs;
    size_t k;
};

// As in gemma.cpp: the logit as a double, with the id in place of its low 32 bits.
double pack(float logit, int32_t token) {
    double pair = logit;
    uint64_t bits;
    std::memcpy(&bits, &pair, sizeof bits);
    bits = bits >> 32 << 32 | static_cast<uint32_t>(token);
    std::memcpy(&pair, &bits, sizeof bits);
    return pair;
}

// Only the selection is timed: the peer is spared the softmax and the draw.
int32_t select_top(peer *self, const void *row) {
    const auto *logits = static_cast<const float *>(row);
    auto &state = *static_cast<highway *>(self);
    double *pairs = state.pairs.data();
    size_t count = state.pairs.size();
    if (state.tokens.empty())
        for (size_t i = 0; i < count; i++)
            pairs[i] = pack(logits[i], static_cast<int32_t>(i));
    for (size_t i = 0; i < state.tokens.size(); i++)
        pairs[i] = pack(logits[state.tokens[i]], state.tokens[i]);
    hwy::VQSelect(pairs, count, state.k, hwy::SortDescending());
    hwy::VQSort(pairs, state.k, hwy::SortDescending());
    int32_t top;
    std::memcpy(&top, pairs, sizeof top);
    return top;
}

} // namespace

peer *highway_peer(const settings *settings, const context *context) {
    auto *state = new highway();
    state->sample = select_top;
    state->free = [](peer *self) { delete static_cast<highway *>(self); };
    auto last = static_cast<int32_t>(context->vocab_size) - 1;
    for (size_t i = 0; i < settings->allow.count; i++)
        for (int32_t token = settings->allow.at[i].first;
             token <= std::min(settings->allow.at[i].last, last); token++)
            state->tokens.push_back(token);
    state->pairs.resize(state->tokens.empty() ? context->vocab_size : state->tokens.size());
    state->k = std::min(static_cast<size_t>(settings->value[PARAM_TOP_K]), state->pairs.size() - 1);
    return state;
}
