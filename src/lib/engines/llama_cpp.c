/* llama.cpp from b9222 on, as built for Linux x86-64 with libstdc++, and as ollama runs it. */
#include "lib/engines/ollama.h"

/* Sorting, softmax and top-p that match the behaviour of llama.cpp: the order of its ties and the
 * rounding of its sums. It picks a few candidates with a heap, and many with a bucket sort. */

enum {
    HEAP_LIMIT = 128,     /* a greater k gets the bucket sort */
    BUCKETS = 128,        /* over the logits from -10 to 10 */
    ONE_TRY_LIMIT = 1024, /* top-p sorts a longer list in two tries, */
    FIRST_TRY = 256,      /* the first for only this many */
};

static uint32_t llama_cpp_min_keep(const struct emulator *emulator) {
    return (uint32_t)emulator->sampler->settings.value[PARAM_MIN_KEEP];
}

/* What x86 makes of a float as an int, where C leaves that open. */
static int32_t x86_int(float value) {
    return value >= -0x1p31F && value < 0x1p31F ? (int32_t)value : INT32_MIN;
}

static int32_t raw_bucket(float logit) {
    return x86_int(6.4F * logit + 64);
}

/* Bucket 0 has the highest logits. A logit past 3.3e8 overflows, and lands in the last bucket. */
static uint32_t logit_bucket(float logit) {
    int32_t raw = raw_bucket(logit);
    return BUCKETS - 1 - (uint32_t)(raw < 0 ? 0 : raw < BUCKETS ? raw : BUCKETS - 1);
}

/* Fills only the buckets that hold the best `k`, keeping the items' order. The last of them is then
 * sorted as by std::partial_sort, and the others as by std::sort. */
static void bucket_sort(const struct candidate *items, uint32_t count, uint32_t k,
                        struct interval wanted, struct candidate *sorted) {
    uint32_t starts[BUCKETS + 1] = {0};
    uint32_t ends[BUCKETS];
    for (uint32_t i = 0; i < count; i++)
        starts[logit_bucket(items[i].logit) + 1]++;
    uint32_t used = 0;
    for (; starts[used] < k; used++) {
        starts[used + 1] += starts[used];
        ends[used] = starts[used];
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bucket = logit_bucket(items[i].logit);
        if (bucket < used)
            sorted[ends[bucket]++] = items[i];
    }
    for (uint32_t bucket = 0; bucket < used; bucket++) {
        uint32_t first = starts[bucket];
        uint32_t size = starts[bucket + 1] - first;
        if (!intervals_meet((struct interval){first, first + size}, wanted))
            continue;
        if (bucket + 1 < used)
            cxx_sort(sorted + first, size, (struct interval){0, size});
        else
            cxx_partial_sort(sorted + first, size, k - first);
    }
}

static void llama_cpp_order_row(struct candidates *array, uint32_t k, struct interval wanted) {
    if (k <= HEAP_LIMIT) {
        cxx_partial_sort_row(candidates_row(array), array->size, k, array->ranked);
    } else {
        dense_list(candidates_row(array), array->size, array->spare);
        bucket_sort(array->spare, array->size, k, wanted, array->ranked);
    }
}

/* Whether the array is still the row, and llama.cpp would put its logits in their true order. */
static bool can_rank(const struct candidates *array) {
    float top = array->items ? INFINITY : ranking_top(array->ranking).logit;
    return top < 0 || raw_bucket(top) >= 0;
}

static void sort_into_spare(struct candidates *array, uint32_t k) {
    bucket_sort(array->items, array->count, k, (struct interval){0, k}, array->spare);
}

static void take_spare(struct candidates *array, uint32_t count) {
    memcpy(array->items, array->spare, count * sizeof *array->items);
}

/* Leaves the best `k`, in order. A list that counts as sorted is only shortened. */
static void llama_cpp_sort(struct emulator *emulator, uint32_t k) {
    struct candidates *array = &emulator->array;
    if (can_rank(array)) {
        candidates_rank(array, k);
        candidates_list_ranked(array, k, llama_cpp_order_row, k);
    } else if (!emulator->sorted) {
        candidates_list(array);
        if (k <= HEAP_LIMIT) {
            cxx_partial_sort(array->items, array->count, k);
        } else {
            sort_into_spare(array, k);
            take_spare(array, k);
        }
        array->count = k;
        candidates_note_ties(array);
    }
    array->count = k;
    emulator->sorted = true;
}

/* The logit that its softmax subtracts. */
static float llama_cpp_top(const struct emulator *emulator) {
    const struct candidates *array = &emulator->array;
    if (!array->items)
        return ranking_top(array->ranking).logit;
    float top = array->items[0].logit;
    for (uint32_t i = 1; !emulator->sorted && i < array->count; i++)
        top = top < array->items[i].logit ? array->items[i].logit : top;
    return top;
}

/* expf is slow when it underflows to 0. */
static float weight_of(float logit, float top) {
    return logit - top < -104 ? 0 : expf(logit - top);
}

/* Both list the array and fill `array.weights`; the softmax then divides by their float sum. */
static void llama_cpp_exponentiate(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float top = llama_cpp_top(emulator);
    candidates_list(array);
    for (uint32_t i = 0; i < array->count; i++)
        array->weights[i] = weight_of(array->items[i].logit, top);
}

static float listed_total(struct emulator *emulator) {
    const struct candidates *array = &emulator->array;
    llama_cpp_exponentiate(emulator);
    return sum_in_float(array->weights, array->count);
}

static void llama_cpp_softmax(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float total = listed_total(emulator);
    dense_divide(array->weights, array->count, total, array->weights);
}

/* Top-p's running sum over the sorted candidates. `total` is summed in their unsorted order. */
struct top_p_sum {
    float top, total, goal, mass;
    uint32_t count, min_keep;
};

/* Adds candidates until the mass reaches the goal (true) or the count reaches `end` (false). */
static bool top_p_add(struct top_p_sum *nucleus, const struct candidate *sorted, uint32_t end) {
    while (nucleus->count < end) {
        nucleus->mass += weight_of(sorted[nucleus->count++].logit, nucleus->top) / nucleus->total;
        if (nucleus->mass >= nucleus->goal && nucleus->count >= nucleus->min_keep)
            return true;
    }
    return false;
}

/* Among the first `count` and the one after them. */
static bool has_tie(const struct candidate *ranked, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (ranked[i].logit == ranked[i + 1].logit)
            return true;
    return false;
}

/* How far top-p must follow the row. If min-p comes next, that is as far as min-p keeps. With a tie
 * there it is past the first try, since the order of ties depends on the number of tries. */
static uint32_t count_that_matters(struct emulator *emulator, float top) {
    struct candidates *array = &emulator->array;
    if (emulator->next_stage != STAGE_MIN_P || emulator->row->list)
        return array->size;
    float least = top + logf(flag_value(emulator, PARAM_MIN_P));
    uint32_t count = ranking_count_to(array->ranking, rank_through(least));
    count = max_u32(max_u32(count, llama_cpp_min_keep(emulator)), 1);
    if (count <= FIRST_TRY && count < array->size && has_tie(candidates_rank(array, count), count))
        count = FIRST_TRY + 1;
    return count < array->size ? count : array->size;
}

/* Whether top-p surely keeps `count` candidates, judged by the first `head` of the row. A float sum
 * cannot fall when a term is added anywhere, so the head's sum in any order is a lower bound on the
 * total: each addition loses at most 2^-24 of it. A greater total can only make top-p keep more. */
static bool surely_keeps(struct candidates *array, struct top_p_sum nucleus, uint32_t count,
                         uint32_t head) {
    const struct candidate *ranked = candidates_rank(array, head);
    double weight = 0;
    for (uint32_t i = 0; i < head; i++)
        weight += weight_of(ranked[i].logit, nucleus.top);
    nucleus.total = (float)(weight * (1 - 0x1p-24 * (head + 2)));
    return !top_p_add(&nucleus, ranked, count - 1);
}

static void grow_in_row(struct candidates *array, struct top_p_sum *nucleus, uint32_t limit) {
    for (uint32_t head = limit, tries = 0; tries < 3 && head <= array->size / 16; tries++) {
        if (surely_keeps(array, *nucleus, limit, head)) {
            nucleus->count = limit;
            return;
        }
        head = 4 * head + 8;
    }
    nucleus->total = nucleus->goal == 0 ? 1
                                        : dense_running_sum(array->kernel, candidates_row(array),
                                                            array->size, nucleus->top, 1, INFINITY)
                                              .sum;
    for (uint32_t tried = FIRST_TRY;; tried *= 8) {
        uint32_t end = tried < limit ? tried : limit;
        if (top_p_add(nucleus, candidates_rank(array, end), end) || end == limit)
            break;
    }
}

static void top_p_of_row(struct emulator *emulator, struct top_p_sum *nucleus) {
    struct candidates *array = &emulator->array;
    grow_in_row(array, nucleus, count_that_matters(emulator, nucleus->top));
    bool one_try = array->size > ONE_TRY_LIMIT && nucleus->count <= FIRST_TRY;
    candidates_list_ranked(array, nucleus->count, llama_cpp_order_row,
                           one_try ? FIRST_TRY : array->size);
}

static void top_p_of_list(struct emulator *emulator, struct top_p_sum *nucleus) {
    struct candidates *array = &emulator->array;
    nucleus->total = listed_total(emulator);
    if (emulator->sorted || array->count <= ONE_TRY_LIMIT) {
        llama_cpp_sort(emulator, array->count);
        top_p_add(nucleus, array->items, array->count);
    } else {
        sort_into_spare(array, FIRST_TRY);
        if (!top_p_add(nucleus, array->spare, FIRST_TRY)) {
            sort_into_spare(array, array->count);
            top_p_add(nucleus, array->spare, array->count);
        }
        take_spare(array, nucleus->count);
        array->count = nucleus->count;
        candidates_note_ties(array);
    }
    array->count = nucleus->count;
}

static void llama_cpp_top_p(struct emulator *emulator) {
    struct top_p_sum nucleus = {.top = llama_cpp_top(emulator),
                                .goal = flag_value(emulator, PARAM_TOP_P),
                                .min_keep = llama_cpp_min_keep(emulator)};
    if (emulator->top_p_keeps) {
        nucleus.goal = 0;
        nucleus.min_keep = emulator->top_p_keeps;
    }
    if (can_rank(&emulator->array))
        top_p_of_row(emulator, &nucleus);
    else
        top_p_of_list(emulator, &nucleus);
    emulator->sorted = true;
}

/* Comparisons here are written to take NaN as llama.cpp's do: overflow decides its tokens too. */

/* A ranking refuses a row that has overflowed, but llama.cpp goes on, and so does a list. */
static void close_or_list(struct candidates *array) {
    struct error ignored;
    if (!candidates_close(array, &ignored))
        candidates_list(array);
}

static void llama_cpp_bias(struct emulator *emulator) {
    const struct settings *settings = &emulator->sampler->settings;
    candidates_open(&emulator->array);
    for (size_t i = 0; i < settings->biases.count; i++)
        *candidates_find(&emulator->array, settings->biases.at[i].token) +=
            (float)settings->biases.at[i].amount;
    emulator_close(emulator);
}

static void llama_cpp_penalties(struct emulator *emulator) {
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

static float llama_cpp_dry_logit(const struct pass *pass, float logit, double exponent,
                                 double temperature) {
    double multiplier = flag_value(pass->emulator, PARAM_DRY_MULTIPLIER);
    (void)temperature;
    return logit - (float)(multiplier * pow(flag_value(pass->emulator, PARAM_DRY_BASE), exponent));
}

static void llama_cpp_dry(struct emulator *emulator) {
    struct pass pass = emulator_pass(emulator);
    bool repeats = emulator->sampler->history.repeats[REPEATS_DRY].found.count > 0;
    if (repeats)
        candidates_open(&emulator->array);
    emulator->sorted &= !dry_penalize(&pass, llama_cpp_dry_logit);
    if (repeats)
        close_or_list(&emulator->array);
}

/* By index, in an array that is listed or open. */
static float *logit_at(struct candidates *array, uint32_t index) {
    return array->items ? &array->items[index].logit : &array->logits[index];
}

static float llama_cpp_deviation(struct candidates *array) {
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

static bool llama_cpp_has(const struct settings *settings, enum llama_cpp_revision change) {
    return settings->engine->revision >= change;
}

/* What it drops stays in the list, at -inf. */
static void llama_cpp_top_n_sigma(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (array->count < 2)
        return;
    if (!array->items)
        candidates_open(array);
    float top = *logit_at(array, 0);
    for (uint32_t i = 1; i < array->count; i++)
        top = top < *logit_at(array, i) ? *logit_at(array, i) : top;
    float least = top - flag_value(emulator, PARAM_TOP_N_SIGMA) * llama_cpp_deviation(array);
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
static void llama_cpp_typical(struct emulator *emulator) {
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

static uint32_t llama_cpp_count_from(struct candidates *array, float least) {
    uint32_t count = array->items ? 0 : ranking_count_to(array->ranking, rank_through(least));
    for (uint32_t i = 0; array->items && i < array->count; i++)
        count += array->items[i].logit >= least;
    return count;
}

/* Candidates that are not sorted keep their order, and so their turn in the draw. */
static void llama_cpp_min_p(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float gap = logf(flag_value(emulator, PARAM_MIN_P));
    float top = candidates_top(array);
    uint32_t least = llama_cpp_min_keep(emulator);
    if (!emulator->sorted && top > -INFINITY &&
        (least <= 1 || llama_cpp_count_from(array, top + gap) >= least)) {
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

/* Both start from the seed. */
struct llama_cpp_generators {
    struct mt19937 draw, xtc;
    float xtc_coin; /* tossed ahead, since a step may not move a generator */
};

static void toss_xtc_coin(struct llama_cpp_generators *generators) {
    generators->xtc_coin = cxx_uniform_float(mt19937_next(&generators->xtc));
}

static void llama_cpp_xtc(struct emulator *emulator) {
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

static float llama_cpp_dynamic_temperature(struct emulator *emulator, float temp, float range) {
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

/* Lists the array, and returns the index of the first of its greatest logits. */
static uint32_t llama_cpp_first_top(struct candidates *array) {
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

static void llama_cpp_temperature(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    float temp = flag_value(emulator, PARAM_TEMP);
    float range = flag_value(emulator, PARAM_DYNATEMP_RANGE);
    if (range > 0 && !emulator_runs(emulator, STAGE_MIROSTAT)) {
        if (array->count < 2)
            return;
        temp = llama_cpp_dynamic_temperature(emulator, temp, range);
    }
    struct error ignored;
    if (temp <= 0)
        mask_all_but_top(array);
    else if (!candidates_divide(array, temp, &ignored))
        candidates_list(array);
}

static void llama_cpp_top_k(struct emulator *emulator) {
    llama_cpp_sort(emulator, emulator_top_k(emulator));
}

enum { ZIPF_TOKENS = 100 };

/* Mirostat 1 fits Zipf's law to the first tokens, and solves for the k whose surprise is mu. */
static uint32_t llama_cpp_zipf_count(const struct candidates *array, float mu) {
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

static void mirostat_truncate(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    bool first_kind = flag_value(emulator, PARAM_MIROSTAT) == 1;
    llama_cpp_softmax(emulator);
    array->count = (first_kind ? llama_cpp_zipf_count
                               : unsurprising_count)(array, (float)emulator->sampler->now.state.mu);
}

static double mt19937_uniform(struct mt19937 *generator) {
    uint64_t low = mt19937_next(generator);
    return cxx_uniform((uint64_t)mt19937_next(generator) << 32 | low);
}

/* Sorts only the head of the row that its float sums can see. If mirostat keeps more, the rest adds
 * to the draw's total in double, and the head serves unless that can move the draw. */
static bool mirostat_of_head(struct emulator *emulator) {
    struct candidates *array = &emulator->array, row = *array;
    uint32_t head = min_u32(candidates_count_weighty(array, 1) + ZIPF_TOKENS, array->size);
    rank_t last = rank_of(candidates_rank(array, head)[head - 1]);
    candidates_list_ranked(array, head, llama_cpp_order_row, array->size);
    emulator->sorted = true;
    mirostat_truncate(emulator);
    if (array->count < head || head == array->size)
        return true;
    struct mt19937 ahead = ((struct llama_cpp_generators *)emulator->progress->generator)->draw;
    double uniform = mt19937_uniform(&ahead);
    double growth =
        ranking_weight_to(array->ranking, RANK_LAST) / ranking_weight_to(array->ranking, last);
    uint32_t index =
        cxx_discrete(array->weights, head, uniform * (1 + 1.001 * (growth - 1) + 1e-8));
    if (index + 1 < head && index == cxx_discrete(array->weights, head, uniform))
        return true;
    *array = row;
    return false;
}

static void llama_cpp_mirostat(struct emulator *emulator) {
    struct candidates *array = &emulator->array;
    if (emulator->only_token && can_rank(array) && array->row.recorded == NO_TOKEN &&
        mirostat_of_head(emulator))
        return;
    llama_cpp_sort(emulator, array->count);
    mirostat_truncate(emulator);
}

/* Gives each candidate a logit by how near its p is to a target that makes up for past draws. The
 * old p stays in `places`, for the draw to learn from. */
static void llama_cpp_adapt(struct emulator *emulator) {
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

/* Whether every row takes a random number, however few candidates it has. */
static bool llama_cpp_always_draws(const struct settings *settings) {
    return llama_cpp_has(settings, LLAMA_CPP_LONE_DRAW) && !ends_in_discrete(settings);
}

static double llama_cpp_next_uniform(struct emulator *emulator) {
    if (emulator->array.count < 2 && !llama_cpp_always_draws(&emulator->sampler->settings))
        return 0;
    struct llama_cpp_generators *generators = emulator->progress->generator;
    emulator->progress->state.draws++;
    return mt19937_uniform(&generators->draw);
}

/* The plain draw from the row, by exact sums. NO_TOKEN if llama.cpp's rounding may decide it: a
 * term loses 2 roundings in expf, and one for each nat of its depth, which is below 17 on average.
 */
static int32_t draw_by_bounds(struct ranking *ranking, double uniform) {
    enum { PART = 16 }; /* blocks */
    struct selection all = ranking_select(ranking, ranking_window(ranking));
    double *sums = ranking->weights, total = 0, before = 0;
    for (uint32_t first = 0; first < all.count; first += PART) {
        struct selection part = {all.blocks, all.list + first, min_u32(all.count - first, PART),
                                 all.span};
        total += sums[first / PART] = ranking->kernel->weigh(&part, ranking_scale(ranking));
    }
    double goal = uniform * total, margin = 24 * 0x1p-24 * total;
    uint32_t first = 0;
    for (; first + PART < all.count && before + sums[first / PART] < goal; first += PART)
        before += sums[first / PART];
    for (uint32_t token = all.list[first] * BLOCK; token < ranking->size; token++) {
        double weight = exp((double)ranking_logit(ranking, (int32_t)token) - ranking->top.logit);
        if (before + weight >= goal)
            return before < goal - margin && before + weight > goal + margin ? (int32_t)token
                                                                             : NO_TOKEN;
        before += weight;
    }
    return NO_TOKEN;
}

/* NaN never reaches the goal, and so gives the last candidate. */
static void plain_draw(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    double uniform = llama_cpp_next_uniform(emulator);
    if (emulator->only_token && !array->items &&
        (choice->token = draw_by_bounds(array->ranking, uniform)) != NO_TOKEN)
        return;
    llama_cpp_exponentiate(emulator);
    double total = sum_in_double(array->weights, array->count);
    double goal = total * uniform;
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
static uint32_t followed_index(struct candidates *array, uint32_t drawn) {
    if (array->row.recorded == NO_TOKEN)
        return drawn;
    candidates_settle(array);
    for (uint32_t i = 0; i < array->count; i++)
        if (array->items[i].token == array->row.recorded && array->items[i].logit > -INFINITY)
            return i;
    return drawn;
}

static void llama_cpp_learn(struct emulator *emulator, uint32_t index) {
    struct sampler_state *state = &emulator->progress->state;
    if (emulator_runs(emulator, STAGE_MIROSTAT)) {
        float miss =
            -log2f(emulator->array.weights[index]) - flag_value(emulator, PARAM_MIROSTAT_ENT);
        state->mu = (float)state->mu - flag_value(emulator, PARAM_MIROSTAT_LR) * miss;
    } else if (emulator_runs(emulator, STAGE_ADAPTIVE) && !emulator->row->masked_by) {
        /* Unlike mirostat, it learns only from a token that is accepted. */
        float decay = flag_value(emulator, PARAM_ADAPTIVE_DECAY);
        state->adaptive_sum =
            float_from_bits(emulator->array.places[index]) + decay * (float)state->adaptive_sum;
        state->adaptive_weight = 1 + decay * (float)state->adaptive_weight;
    }
}

static void llama_cpp_choose(struct emulator *emulator, struct choice *choice) {
    struct candidates *array = &emulator->array;
    const struct settings *settings = &emulator->sampler->settings;
    if (emulator->xtc_coin_used) {
        toss_xtc_coin(emulator->progress->generator);
        emulator->progress->state.xtc_draws++;
    }
    if (!ends_in_discrete(settings)) {
        if (ends_greedily(settings))
            greedy_choice(array, choice);
        else
            plain_draw(emulator, choice);
        return;
    }
    llama_cpp_softmax(emulator);
    uint32_t index = cxx_discrete(array->weights, array->count, llama_cpp_next_uniform(emulator));
    llama_cpp_learn(emulator, followed_index(array, index));
    choice->p = array->weights[index];
    choice->token = candidates_take(array, index);
}

/* The next seed, 2^32 - 1, asks llama.cpp for a random one. */
#define LLAMA_CPP_MAX_SEED (UINT32_MAX - 1)

#define MIROSTAT_STAGES                                                                            \
    (STAGE_BIT(STAGE_BIAS) | STAGE_BIT(STAGE_TEMPERATURE) | STAGE_BIT(STAGE_MIROSTAT))

_Static_assert(sizeof(struct llama_cpp_generators) <= MAX_GENERATOR_SIZE, "the largest generator");

/* The stages that llama.cpp leaves out although ours would run, some only once rounded to float. */
static bool llama_cpp_is_idle(const struct settings *settings, enum stage stage) {
    switch (stage) {
    case STAGE_PENALTIES:
        return settings->value[PARAM_REPEAT_LAST_N] < 0 ||
               (setting_value(settings, PARAM_REPEAT_PENALTY) == 1 &&
                setting_value(settings, PARAM_FREQUENCY_PENALTY) == 0 &&
                setting_value(settings, PARAM_PRESENCE_PENALTY) == 0);
    case STAGE_DRY:
        return setting_value(settings, PARAM_DRY_MULTIPLIER) == 0;
    case STAGE_XTC:
        return setting_value(settings, PARAM_XTC_PROBABILITY) == 0 ||
               setting_value(settings, PARAM_XTC_THRESHOLD) > 0.5F;
    case STAGE_TOP_N_SIGMA:
    case STAGE_MIN_P:
        return setting_value(settings, stage_param(stage)) <= 0;
    case STAGE_TYPICAL:
    case STAGE_TOP_P:
        return setting_value(settings, stage_param(stage)) >= 1;
    default:
        return stage == STAGE_ADAPTIVE && !settings_lists(settings, stage);
    }
}

/* Mirostat has a chain of its own, whatever --samplers lists. */
static size_t llama_cpp_choose_steps(const struct settings *settings, enum stage *steps,
                                     size_t count) {
    if (settings_stage_on(settings, STAGE_MIROSTAT)) {
        count = keep_steps(steps, count, STAGE_BIT(STAGE_BIAS));
        if (setting_value(settings, PARAM_TEMP) != 1)
            steps[count++] = STAGE_TEMPERATURE;
        steps[count++] = STAGE_MIROSTAT;
        return count;
    }
    uint64_t running = 0;
    for (size_t i = 0; i < count; i++)
        running |= llama_cpp_is_idle(settings, steps[i]) ? 0 : STAGE_BIT(steps[i]);
    return keep_steps(steps, count, running);
}

static void llama_cpp_start(struct sampler_state *state, const double *value) {
    float rest = 1 - (float)value[PARAM_ADAPTIVE_DECAY];
    state->mu = 2 * (float)value[PARAM_MIROSTAT_ENT];
    state->adaptive_sum = (float)value[PARAM_ADAPTIVE_TARGET] / rest;
    state->adaptive_weight = 1 / rest;
}

static bool llama_cpp_seed_generator(void *generator, uint64_t seed,
                                     const struct sampler_state *state, uint32_t vocab_size,
                                     struct error *error) {
    (void)vocab_size;
    struct llama_cpp_generators *generators = generator;
    if (seed > LLAMA_CPP_MAX_SEED)
        return fail(error,
                    "--seed: llama.cpp takes 0 to %u; in its logs, 4294967295 means a random seed, "
                    "the same as -1",
                    LLAMA_CPP_MAX_SEED);
    mt19937_seed(&generators->draw, (uint32_t)seed);
    generators->xtc = generators->draw;
    mt19937_skip(&generators->draw, 2 * state->draws);
    mt19937_skip(&generators->xtc, state->xtc_draws);
    toss_xtc_coin(generators);
    return true;
}

static bool llama_cpp_uses_generator(const struct settings *settings) {
    (void)settings;
    return true;
}

/* Before that change, llama-server read -1 as the size of its context, which we do not know. */
static bool needs_windows(const struct settings *settings) {
    return llama_cpp_has(settings, LLAMA_CPP_LONE_DRAW) || engine_is(settings->engine, "ollama");
}

static bool llama_cpp_check(const struct settings *settings, uint32_t vocab_size,
                            struct error *error) {
    (void)vocab_size;
    static const enum param windows[] = {PARAM_REPEAT_LAST_N, PARAM_DRY_LAST_N};
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        if (needs_windows(settings) && settings_given(settings, windows[i]) &&
            settings->value[windows[i]] < 0)
            return fail(error,
                        "--%s: %s does not take a negative value; give a number of tokens, or "
                        "another version",
                        param_info(windows[i])->name, settings->engine->name);
    return !llama_cpp_has(settings, LLAMA_CPP_GREEDY_ENDING) || settings->breakers.count <= 64 ||
           fail(error,
                "--dry-sequence-breaker: %s uses only the first 64 distinct ones; give those",
                settings->engine->name);
}

static bool mirostat_ignores_a_flag(const struct settings *settings) {
    for (enum param param = 0; param < PARAM_COUNT; param++) {
        enum stage stage = param_stage(param);
        if (settings_given(settings, param) && stage != STAGE_COUNT &&
            !(MIROSTAT_STAGES >> stage & 1) && settings_stage_on(settings, stage))
            return true;
    }
    return settings->value[PARAM_DYNATEMP_RANGE] > 0;
}

static const char *llama_cpp_caveat(const struct settings *settings) {
    if (settings_stage_on(settings, STAGE_MIROSTAT))
        return mirostat_ignores_a_flag(settings)
                   ? "with --mirostat, llama.cpp ignores every stage but --logit-bias and --temp"
                   : NULL;
    if (settings_stage_on(settings, STAGE_PENALTIES) && settings->value[PARAM_REPEAT_LAST_N] < 0 &&
        !needs_windows(settings))
        return "llama-completion turns the penalties off at --repeat-last-n -1; to match "
               "llama-server, give the size of its context";
    if (settings_stage_on(settings, STAGE_ADAPTIVE) && !settings_lists(settings, STAGE_ADAPTIVE))
        return "llama.cpp ignores --adaptive-target unless --samplers lists adaptive_p";
    if (settings->value[PARAM_XTC_PROBABILITY] > 0 && settings->value[PARAM_XTC_THRESHOLD] > 0.5)
        return "llama.cpp turns XTC off at an --xtc-threshold above 0.5";
    return NULL;
}

#define LLAMA_CPP_PARAMS                                                                           \
    (PARAM_BIT(PARAM_LOGIT_BIAS) | PARAM_BIT(PARAM_REPEAT_PENALTY) |                               \
     PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY) |                      \
     PARAM_BIT(PARAM_REPEAT_LAST_N) | PARAM_BIT(PARAM_DRY_MULTIPLIER) |                            \
     PARAM_BIT(PARAM_DRY_BASE) | PARAM_BIT(PARAM_DRY_ALLOWED_LENGTH) |                             \
     PARAM_BIT(PARAM_DRY_LAST_N) | PARAM_BIT(PARAM_DRY_BREAKER) | PARAM_BIT(PARAM_TOP_N_SIGMA) |   \
     PARAM_BIT(PARAM_TOP_K) | PARAM_BIT(PARAM_TYPICAL) | PARAM_BIT(PARAM_TOP_P) |                  \
     PARAM_BIT(PARAM_MIN_P) | PARAM_BIT(PARAM_XTC_PROBABILITY) | PARAM_BIT(PARAM_XTC_THRESHOLD) |  \
     PARAM_BIT(PARAM_TEMP) | PARAM_BIT(PARAM_DYNATEMP_RANGE) | PARAM_BIT(PARAM_DYNATEMP_EXP) |     \
     PARAM_BIT(PARAM_MIROSTAT) | PARAM_BIT(PARAM_MIROSTAT_ENT) | PARAM_BIT(PARAM_MIROSTAT_LR) |    \
     PARAM_BIT(PARAM_ADAPTIVE_TARGET) | PARAM_BIT(PARAM_ADAPTIVE_DECAY) |                          \
     PARAM_BIT(PARAM_MIN_KEEP) | PARAM_BIT(PARAM_SAMPLERS) | PARAM_BIT(PARAM_SEED))

/* What all versions share, with those of ollama. */
#define LLAMA_CPP_RULES(its_revision)                                                              \
    .revision = (its_revision), .saves_draws = true, .max_seed = LLAMA_CPP_MAX_SEED,               \
    .check = llama_cpp_check, .always_draws = llama_cpp_always_draws,                              \
    .rules = {[STAGE_BIAS] = llama_cpp_bias,         [STAGE_PENALTIES] = llama_cpp_penalties,      \
              [STAGE_DRY] = llama_cpp_dry,           [STAGE_TOP_N_SIGMA] = llama_cpp_top_n_sigma,  \
              [STAGE_TOP_K] = llama_cpp_top_k,       [STAGE_TYPICAL] = llama_cpp_typical,          \
              [STAGE_TOP_P] = llama_cpp_top_p,       [STAGE_MIN_P] = llama_cpp_min_p,              \
              [STAGE_XTC] = llama_cpp_xtc,           [STAGE_TEMPERATURE] = llama_cpp_temperature,  \
              [STAGE_MIROSTAT] = llama_cpp_mirostat, [STAGE_ADAPTIVE] = llama_cpp_adapt},          \
    .choose = llama_cpp_choose, .caveat = llama_cpp_caveat,                                        \
    .choose_steps = llama_cpp_choose_steps, .generator_size = sizeof(struct llama_cpp_generators), \
    .seed = llama_cpp_seed_generator, .uses_generator = llama_cpp_uses_generator,                  \
    .start = llama_cpp_start

#define LLAMA_CPP_AT(revision, dry_window)                                                         \
    LLAMA_CPP_RULES(revision), .params = LLAMA_CPP_PARAMS,                                         \
                               .defaults = {{PARAM_TEMP, 0.8},                                     \
                                            {PARAM_TOP_K, 40},                                     \
                                            {PARAM_TOP_P, 0.95},                                   \
                                            {PARAM_MIN_P, 0.05},                                   \
                                            {PARAM_DRY_LAST_N, dry_window}}

/* A month stands for the newest build that we ran from that month or before. sample-engines(7) says
 * how the builds at each end are known. */
const struct engine llama_cpp_versions[] = {
    {.name = "llama.cpp@2026-05",
     .first = "b9222",
     .last = "b9739",
     .stored_bare = true,
     LLAMA_CPP_AT(LLAMA_CPP_B9222, -1)},
    {.name = "llama.cpp@2026-06", LLAMA_CPP_AT(LLAMA_CPP_UNSORTED_SIGMA, -1)},
    {.name = "llama.cpp@2026-07",
     .first = "b9763",
     .last = "b10156",
     LLAMA_CPP_AT(LLAMA_CPP_UNSORTED_SIGMA, -1)},
    {.name = "llama.cpp@2026-08", LLAMA_CPP_AT(LLAMA_CPP_LONE_DRAW, 64)},
    {.name = "llama.cpp@2026-09", LLAMA_CPP_AT(LLAMA_CPP_LONE_DRAW, 64)},
    {.name = "llama.cpp@2026-10",
     .first = "b10454",
     .last = "b11063",
     LLAMA_CPP_AT(LLAMA_CPP_LONE_DRAW, 64)},
    {.name = "llama.cpp@2026-11", LLAMA_CPP_AT(LLAMA_CPP_GREEDY_ENDING, 64)},
    {.name = "llama.cpp@2026-12",
     .first = "b11549",
     .last = "b11549",
     LLAMA_CPP_AT(LLAMA_CPP_GREEDY_ENDING, 64)},
    {0},
};

#define OLLAMA_DEFAULTS(repeat_penalty)                                                            \
    .defaults = {{PARAM_TEMP, 0.8},                                                                \
                 {PARAM_TOP_K, 40},                                                                \
                 {PARAM_TOP_P, 0.9},                                                               \
                 {PARAM_REPEAT_PENALTY, repeat_penalty}}

/* ollama sends these settings to llama.cpp, which keeps its own order. It always
 * sends min-p, so that is off unless it is given. */
#define OLLAMA_AT(revision, repeat_penalty)                                                        \
    LLAMA_CPP_RULES(revision),                                                                     \
        .params = OLLAMA_PARAMS | PARAM_BIT(PARAM_TYPICAL) | PARAM_BIT(PARAM_REPEAT_PENALTY) |     \
                  PARAM_BIT(PARAM_FREQUENCY_PENALTY) | PARAM_BIT(PARAM_PRESENCE_PENALTY) |         \
                  PARAM_BIT(PARAM_REPEAT_LAST_N),                                                  \
        OLLAMA_DEFAULTS(repeat_penalty)

/* Up to 0.24.0, the model decides whether the Go sampler runs, or a copy of llama.cpp. The builds
 * of llama.cpp up to 0.32.9 differ in top-n-sigma, which ollama cannot turn on. */
const struct engine ollama_versions[] = {
    {.name = "ollama@2026-05",
     .first = "0.18.0",
     .last = "0.24.0",
     .stored_bare = true,
     OLLAMA_IN_GO,
     OLLAMA_DEFAULTS(1)},
    {.name = "ollama@2026-06",
     .first = "0.18.0",
     .last = "0.32.9",
     OLLAMA_AT(LLAMA_CPP_UNSORTED_SIGMA, 1.1)},
    {.name = "ollama@2026-08",
     .first = "0.32.10",
     .last = "0.32.15",
     OLLAMA_AT(LLAMA_CPP_LONE_DRAW, 1)},
    {0},
};

bool engine_runs_llama_cpp(const struct engine *engine) {
    return engine->choose == llama_cpp_choose;
}
