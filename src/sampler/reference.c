/* The rules as sample(1) states them, done the slow and obvious way: sort every candidate, and
 * compute in double with compensated sums. The fast path is tested against this. */
#include "base/sum.h"
#include "sampler/chain.h"
#include "sampler/ranking_state.h"
#include "sampler/rules.h"

#include <stdlib.h>

struct reference {
    uint32_t size;
    float *logits;            /* by token; -inf if it is no candidate */
    struct candidate *ranked; /* the `count` candidates */
    uint32_t count;
    double temperature;
    struct typicality {
        double distance, weight;
    } * typical;
};

struct reference *reference_new(uint32_t vocab_size) {
    struct reference *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    state->size = vocab_size;
    state->logits = calloc(vocab_size, sizeof *state->logits);
    state->ranked = calloc(vocab_size, sizeof *state->ranked);
    state->typical = calloc(vocab_size, sizeof *state->typical);
    if (state->logits && state->ranked && state->typical)
        return state;
    reference_free(state);
    return NULL;
}

void reference_free(struct reference *state) {
    if (!state)
        return;
    free(state->logits);
    free(state->ranked);
    free(state->typical);
    free(state);
}

static int by_rank(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    if (left->logit != right->logit)
        return left->logit > right->logit ? -1 : 1;
    return left->token < right->token ? -1 : 1;
}

static void rank(struct reference *state) {
    state->count = 0;
    for (uint32_t token = 0; token < state->size; token++)
        if (state->logits[token] > -INFINITY)
            state->ranked[state->count++] =
                (struct candidate){(int32_t)token, state->logits[token]};
    qsort(state->ranked, state->count, sizeof *state->ranked, by_rank);
}

/* Keeps the places from `first` up to `end`, and one at least. */
static void keep(struct reference *state, uint32_t first, uint32_t end) {
    end = end > first ? end : first + 1;
    end = end < state->count ? end : state->count;
    for (uint32_t i = 0; i < state->count; i++)
        if (i < first || i >= end)
            state->logits[state->ranked[i].token] = -INFINITY;
    state->count = end - first;
    memmove(state->ranked, state->ranked + first, state->count * sizeof *state->ranked);
}

static double depth(const struct reference *state, uint32_t i) {
    return (double)state->ranked[i].logit - state->ranked[0].logit;
}

static double log_weight(const struct reference *state, uint32_t i) {
    return depth(state, i) / state->temperature;
}

/* Of all but the top, whose weight is 1. */
static double rest_weight(const struct reference *state) {
    struct sum sum = {0};
    for (uint32_t i = 1; i < state->count; i++)
        sum_add(&sum, exp(log_weight(state, i)));
    return sum_value(sum);
}

static double log_total(const struct reference *state) {
    return log1p(rest_weight(state));
}

static double mean_depth(const struct reference *state) {
    struct sum sum = {0};
    for (uint32_t i = 0; i < state->count; i++)
        sum_add(&sum, exp(log_weight(state, i)) * depth(state, i));
    return sum_value(sum) / (1 + rest_weight(state));
}

static double entropy(const struct reference *state) {
    return log_total(state) - mean_depth(state) / state->temperature;
}

/* How many candidates have ln(weight) >= bound. */
static uint32_t count_from(const struct reference *state, double bound) {
    uint32_t count = 0;
    while (count < state->count && log_weight(state, count) >= bound)
        count++;
    return count;
}

static void keep_from_log_p(struct reference *state, double bound) {
    keep(state, 0, count_from(state, bound + log_total(state)));
}

static void bias(struct reference *state, const struct chain *chain) {
    const struct settings *settings = chain->settings;
    /* `typical` is free to mark the allowed tokens in. */
    for (uint32_t token = 0; token < state->size; token++)
        state->typical[token].weight = settings->allow.count == 0;
    for (int banning = 0; banning < 2; banning++) {
        const struct id_set *set = banning ? &settings->ban : &settings->allow;
        for (size_t i = 0; i < set->count; i++)
            for (int64_t token = set->at[i].first; token <= set->at[i].last && token < state->size;
                 token++)
                state->typical[token].weight = !banning;
    }
    for (uint32_t token = 0; token < state->size; token++)
        if (state->typical[token].weight == 0)
            state->logits[token] = -INFINITY;
    for (size_t i = 0; i < chain->bias_count; i++) {
        float *logit = &state->logits[chain->biases[i].token];
        if (*logit > -INFINITY)
            *logit = biased_logit(*logit, chain->biases[i].amount);
    }
    rank(state);
}

static void penalties(struct reference *state, const struct chain *chain) {
    for (uint32_t token = 0; token < state->size; token++)
        if (tally_count(&chain->tally, (int32_t)token) > 0 && state->logits[token] > -INFINITY)
            state->logits[token] =
                penalized_logit(chain->settings, state->logits[token],
                                tally_count(&chain->tally, (int32_t)token), state->temperature);
    rank(state);
}

static void dry(struct reference *state, const struct chain *chain) {
    size_t count;
    const struct dry_penalty *repeats = dry_penalties(chain->dry, &count);
    for (size_t i = 0; i < count; i++) {
        float *logit = &state->logits[repeats[i].token];
        if (*logit > -INFINITY)
            *logit = dry_logit(chain->settings, *logit, repeats[i].exponent, state->temperature);
    }
    rank(state);
}

static void top_n_sigma(struct reference *state, double sigmas) {
    struct sum depths = {0}, squares = {0};
    for (uint32_t i = 0; i < state->count; i++)
        sum_add(&depths, depth(state, i));
    double mean = sum_value(depths) / state->count;
    for (uint32_t i = 0; i < state->count; i++)
        sum_add(&squares, (depth(state, i) - mean) * (depth(state, i) - mean));
    double reach = sigmas * sqrt(sum_value(squares) / state->count) / NEARLY;
    uint32_t end = 0;
    while (end < state->count && -depth(state, end) <= reach)
        end++;
    keep(state, 0, end);
}

static int by_distance(const void *a, const void *b) {
    const struct typicality *left = a, *right = b;
    return (left->distance > right->distance) - (left->distance < right->distance);
}

/* |-ln p - H| is the distance of a logit from the mean under p, over the temperature. */
static void typical(struct reference *state, double mass) {
    double mean = mean_depth(state);
    double target = mass * NEARLY * (1 + rest_weight(state));
    for (uint32_t i = 0; i < state->count; i++)
        state->typical[i] =
            (struct typicality){fabs(depth(state, i) - mean), exp(log_weight(state, i))};
    qsort(state->typical, state->count, sizeof *state->typical, by_distance);
    struct sum sum = {0};
    uint32_t taken = 0;
    do
        sum_add(&sum, state->typical[taken++].weight);
    while (taken < state->count && sum_value(sum) < target);
    double radius = state->typical[taken - 1].distance;
    uint32_t first = 0, end = state->count;
    while (fabs(depth(state, first) - mean) > radius)
        first++;
    while (fabs(depth(state, end - 1) - mean) > radius)
        end--;
    keep(state, first, end);
}

static void top_p(struct reference *state, double mass, double eps) {
    if (eps == EPS_AUTO)
        eps = state->count > 1 ? (1 - mass) / (state->count - 1) : 0;
    uint32_t above_floor = count_from(state, log_bound(eps) + log_total(state));
    double target = mass * NEARLY * (1 + rest_weight(state));
    struct sum sum = {0};
    uint32_t end = 0;
    while (end < above_floor && (mass == 1 || sum_value(sum) < target))
        sum_add(&sum, exp(log_weight(state, end++)));
    keep(state, 0, end);
}

static void xtc(struct reference *state, double threshold) {
    uint32_t likely = count_from(state, log_bound(threshold) + log_total(state));
    if (likely > 1)
        keep(state, likely - 1, state->count);
}

static void temperature(struct reference *state, const struct settings *settings) {
    double heat = settings->value[PARAM_TEMP];
    if (settings->value[PARAM_DYNATEMP_RANGE] > 0)
        heat = state->count > 1 ? dynamic_temperature(settings, entropy(state), state->count) : 1;
    if (heat == 0)
        keep(state, 0, 1);
    else
        state->temperature = heat;
}

static void mirostat(struct reference *state, const struct chain *chain) {
    uint32_t head = state->count < MIROSTAT_HEAD ? state->count : MIROSTAT_HEAD;
    if (chain->settings->value[PARAM_MIROSTAT] == 2)
        keep_from_log_p(state, -chain->mu * M_LN2 + log(NEARLY));
    else
        keep(state, 0,
             mirostat_keeps(state->ranked, head, state->temperature, chain->mu, state->size));
}

static void apply(struct reference *state, const struct chain *chain, enum stage stage,
                  struct draw draw) {
    const double *value = chain->settings->value;
    switch (stage) {
    case STAGE_BIAS:
        bias(state, chain);
        break;
    case STAGE_PENALTIES:
        penalties(state, chain);
        break;
    case STAGE_DRY:
        dry(state, chain);
        break;
    case STAGE_TOP_N_SIGMA:
        top_n_sigma(state, value[PARAM_TOP_N_SIGMA]);
        break;
    case STAGE_TOP_K:
        keep(state, 0, (uint32_t)value[PARAM_TOP_K]);
        break;
    case STAGE_TYPICAL:
        typical(state, value[PARAM_TYPICAL]);
        break;
    case STAGE_TOP_P:
        top_p(state, value[PARAM_TOP_P], value[PARAM_EPS]);
        break;
    case STAGE_MIN_P:
        keep(state, 0, count_from(state, log_bound(value[PARAM_MIN_P])));
        break;
    case STAGE_EPSILON:
        keep_from_log_p(state, log_bound(value[PARAM_EPSILON]));
        break;
    case STAGE_ETA:
        keep_from_log_p(state, eta_log_bound(value[PARAM_ETA], entropy(state)));
        break;
    case STAGE_XTC:
        if (draw_coin(draw) < value[PARAM_XTC_PROBABILITY])
            xtc(state, value[PARAM_XTC_THRESHOLD]);
        break;
    case STAGE_TEMPERATURE:
        temperature(state, chain->settings);
        break;
    case STAGE_MIROSTAT:
        mirostat(state, chain);
        break;
    default: /* adaptive-p acts in the draw */
        break;
    }
}

static bool run_steps(struct chain *chain, const struct row *row, size_t steps,
                      struct error *error) {
    struct reference *state = chain->reference;
    for (uint32_t token = 0; token < state->size; token++) {
        state->logits[token] = row_logit(row, token);
        if (!(state->logits[token] < INFINITY))
            return row_is_bad(row, error);
    }
    state->temperature = 1;
    rank(state);
    for (size_t i = 0; i < steps && state->count > 0; i++)
        apply(state, chain, chain->sampler.steps[i], draw_for(chain->settings->seed, row->number));
    return state->count > 0 || row_is_bad(row, error);
}

bool reference_keep(struct chain *chain, const struct row *row, size_t steps, struct error *error) {
    struct row left = {chain->reference->logits, DTYPE_F32, row->size, row->number, row->recorded};
    if (!run_steps(chain, row, steps, error) ||
        !ranking_load_unmasked(chain->ranking, &left, error))
        return false;
    ranking_set_temperature(chain->ranking, chain->reference->temperature);
    return true;
}

bool reference_choose(struct chain *chain, const struct row *row, struct outcome *outcome,
                      struct error *error) {
    if (!run_steps(chain, row, chain->sampler.step_count, error))
        return false;
    const struct reference *state = chain->reference;
    struct draw draw = draw_for(chain->settings->seed, row->number);
    enum stage learner = chain_learner(chain);
    double normal = log_total(state);
    struct sum total = {0};
    double best = -INFINITY, winning_logit = 0;
    int32_t winner = NO_TOKEN;
    for (uint32_t i = 0; i < state->count; i++) {
        int32_t token = state->ranked[i].token;
        double logit = log_weight(state, i);
        if (learner == STAGE_ADAPTIVE)
            logit = adaptive_logit(exp(logit - normal), chain_adaptive_target(chain));
        sum_add(&total, exp(logit));
        double score = logit - log(draw_arrival(draw, token));
        if (score > best || (score == best && token < winner)) {
            best = score;
            winner = token;
            winning_logit = logit;
        }
    }
    outcome->choice = (struct choice){winner, state->count, exp(winning_logit) / sum_value(total)};
    if (learner != STAGE_COUNT) {
        bool kept = row->recorded != NO_TOKEN && state->logits[row->recorded] > -INFINITY;
        double followed = state->logits[kept ? row->recorded : winner];
        outcome->feedback =
            feedback_of(learner, (followed - state->ranked[0].logit) / state->temperature - normal);
    }
    return true;
}
