/* Counts and sums over a ranking. */
#include "lib/rules.h"

/* The boundary at a given count is found among a few candidates collected around it. */

enum {
    FEW = 256,               /* up to this count, block maxima place the boundary well */
    SAMPLES = 1024,          /* past it, so many tokens are looked at */
    SHORT_SORT = 64,         /* up to this length, insertion sort beats radix sort */
    SMALL_ROW = 8 * SAMPLES, /* a shorter row is not worth sampling */
    USUAL_RANGE = 64         /* real logits lie within this of their top */
};

/* Guesses a logit that the maxima of `count` blocks reach, and on real rows not many more. It
 * bisects, without branches, over the maxima of the few stripes of blocks. */
static float guess_reach(const struct ranking *ranking, uint32_t count) {
    _Alignas(64) float stripes[STRIPES];
    ranking->kernel->stripes(ranking->blocks.maxima, ranking->group_count, stripes);
    float reach = ranking->top.logit - USUAL_RANGE;
    for (int halving = 1; halving <= 11; halving++) {
        float step = (float)USUAL_RANGE / (float)(1 << halving);
        reach += step * (float)(ranking->kernel->count_at_least(stripes, STRIPES / BLOCK,
                                                                reach + step) >= count);
    }
    return reach;
}

rank_t ranking_reach_of_blocks(struct ranking *ranking, uint32_t count) {
    const struct kernel *kernel = ranking->kernel;
    const float *maxima = ranking->blocks.maxima;
    if (count > ranking->block_count)
        return RANK_LAST;
    /* A bisection over logit_order: fewer than `count` maxima reach `scarce`, and at least `count`
     * reach `plenty` unless it is still -inf. */
    uint32_t scarce = logit_order(ranking->top.logit) - 1;
    uint32_t plenty = logit_order(-INFINITY);
    float guesses[] = {count <= STRIPES / 2 ? guess_reach(ranking, count) : ranking->top.logit - 16,
                       ranking->top.logit - USUAL_RANGE};
    for (size_t turn = 0; plenty - scarce > 1; turn++) {
        uint32_t probe = turn < 2 ? logit_order(guesses[turn]) : 0;
        if (probe <= scarce || probe >= plenty)
            probe = scarce + (plenty - scarce) / 2;
        uint32_t reached =
            kernel->count_at_least(maxima, ranking->group_count, logit_from_order(probe));
        if (reached < count)
            scarce = probe;
        else if (reached > count + count / 2)
            plenty = probe;
        else
            return rank_through(logit_from_order(probe));
    }
    float tied = logit_from_order(plenty);
    if (tied == -INFINITY)
        return RANK_LAST;
    /* Many maxima are equal. Ties rank by id, so the first `count` such blocks are enough. */
    kernel->find(maxima, NULL, ranking->group_count, tied, INFINITY, ranking->list);
    return rank_of(
        (struct candidate){(int32_t)(ranking->list[count - 1] * BLOCK + BLOCK - 1), tied});
}

/* One token from each of SAMPLES equal parts of the row. */
static uint32_t sampled_token(const struct ranking *ranking, uint32_t i) {
    uint64_t first = (uint64_t)i * ranking->size / SAMPLES;
    return (uint32_t)(first + ((draw_mix(i) >> 32) * (ranking->size / SAMPLES) >> 32));
}

/* The index of the value at `place` in falling order, from 1, with ties in the order of their
 * indexes. The values lie in `span`, and have room for padding to a whole block. */
static uint32_t nth_value(const struct ranking *ranking, float *values, uint32_t count,
                          struct span span, uint32_t place) {
    uint32_t blocks = (count + BLOCK - 1) / BLOCK, before = 0;
    for (uint32_t i = count; i < blocks * BLOCK; i++)
        values[i] = -INFINITY;
    /* A bisection over logit_order: fewer than `place` values reach `scarce`, and enough `plenty`.
     */
    uint32_t scarce = logit_order(span.after ? rank_logit(span.after) : ranking->top.logit) - 1;
    uint32_t plenty = (uint32_t)(span.last >> 32);
    while (plenty - scarce > 1) {
        uint32_t probe = scarce + (plenty - scarce) / 2;
        uint32_t reached = ranking->kernel->count_at_least(values, blocks, logit_from_order(probe));
        plenty = reached < place ? plenty : probe;
        scarce = reached < place ? probe : scarce;
        before = reached < place ? reached : before;
    }
    float tied = logit_from_order(plenty);
    uint32_t index = 0;
    while (values[index] != tied || ++before < place)
        index++;
    return index;
}

static rank_t nth_sampled(const struct ranking *ranking, float *samples, double place) {
    if (place < 1)
        return 0;
    if (place > ranking->kernel->count_at_least(samples, SAMPLES / BLOCK, -FLT_MAX))
        return RANK_LAST;
    uint32_t i = nth_value(ranking, samples, SAMPLES, ranking_window(ranking), (uint32_t)place);
    return rank_of((struct candidate){(int32_t)sampled_token(ranking, i), samples[i]});
}

/* A short span that very likely holds the `count`-th candidate. A sample of the row gives one end.
 * An exact count says how far that is off, and the other end goes 2.5 standard deviations further.
 * `counted` gets that count: through `after` if it is below `count`, and else through `last`. */
static struct span likely_span(struct ranking *ranking, uint32_t count, uint32_t *counted) {
    _Alignas(64) float samples[SAMPLES];
    for (uint32_t i = 0; i < SAMPLES; i++)
        samples[i] = ranking_candidate_logit(ranking, sampled_token(ranking, i));
    double per_token = (double)SAMPLES / ranking->size, place = count * per_token;
    rank_t guess = nth_sampled(ranking, samples, place);
    *counted = ranking_count_to(ranking, guess);
    double off = fabs((double)count - *counted) * per_token;
    off += 2.5 * sqrt(off) + 2;
    return *counted < count ? (struct span){guess, nth_sampled(ranking, samples, place + off)}
                            : (struct span){nth_sampled(ranking, samples, place - off), guess};
}

static uint32_t collect_ranks(struct ranking *ranking, struct span span) {
    uint32_t count = ranking_collect(ranking, span);
    for (uint32_t i = 0; i < count; i++)
        ranking->keys[i] = rank_of((struct candidate){ranking->tokens[i], ranking->logits[i]});
    return count;
}

rank_t boundary_at_count(struct ranking *ranking, uint32_t count) {
    if (count <= 1)
        return rank_of(ranking->top);
    if (count >= ranking->size)
        return RANK_LAST;
    uint32_t counted = 0;
    struct span span = count <= FEW || ranking->size < SMALL_ROW
                           ? (struct span){0, ranking_reach_of_blocks(ranking, count)}
                           : likely_span(ranking, count, &counted);
    for (;;) {
        uint32_t within = ranking_collect(ranking, span);
        uint32_t before = counted < count ? counted : counted - within;
        if (before >= count) {
            span = (struct span){0, span.after};
            counted = 0;
        } else if (before + within >= count) {
            uint32_t i = nth_value(ranking, ranking->logits, within, span, count - before);
            return rank_of((struct candidate){ranking->tokens[i], ranking->logits[i]});
        } else if (span.last >= ranking->last) {
            return RANK_LAST;
        } else {
            span = (struct span){span.last, RANK_LAST};
            counted = before + within;
        }
    }
}

rank_t ranking_last_to(struct ranking *ranking, rank_t rank) {
    rank_t last = 0;
    for (uint32_t i = collect_ranks(ranking, (struct span){0, rank}); i--;)
        last = ranking->keys[i] > last ? ranking->keys[i] : last;
    return last;
}

rank_t ranking_nth(struct ranking *ranking, uint32_t count) {
    rank_t rank = boundary_at_count(ranking, count);
    return rank == RANK_LAST ? ranking_last_to(ranking, rank) : rank;
}

/* The ranks come by rising id, so a stable sort on their logits orders them. Long lists get a radix
 * sort, whose four passes end where they began. */
static void sort_ranks(rank_t *ranks, uint32_t count, rank_t *spare) {
    for (uint32_t sorted = 1; count <= SHORT_SORT && sorted < count; sorted++) {
        rank_t rank = ranks[sorted];
        uint32_t place = sorted;
        for (; place > 0 && ranks[place - 1] > rank; place--)
            ranks[place] = ranks[place - 1];
        ranks[place] = rank;
    }
    for (int shift = 32; count > SHORT_SORT && shift < 64; shift += 8) {
        uint32_t starts[257] = {0};
        for (uint32_t i = 0; i < count; i++)
            starts[(ranks[i] >> shift & 0xFF) + 1]++;
        for (int digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (uint32_t i = 0; i < count; i++)
            spare[starts[ranks[i] >> shift & 0xFF]++] = ranks[i];
        rank_t *sorted = spare;
        spare = ranks;
        ranks = sorted;
    }
}

uint32_t ranking_sort_span(struct ranking *ranking, struct span span) {
    uint32_t count = collect_ranks(ranking, span);
    sort_ranks(ranking->keys, count, ranking->shares);
    return count;
}

uint32_t ranking_sort_to(struct ranking *ranking, rank_t rank) {
    return ranking_sort_span(ranking, (struct span){0, rank});
}

uint32_t ranking_sort_head(struct ranking *ranking, uint32_t count) {
    return count ? ranking_sort_to(ranking, boundary_at_count(ranking, count)) : 0;
}

uint32_t ranking_head(struct ranking *ranking, uint32_t count, struct candidate *head) {
    count = ranking_sort_head(ranking, count);
    for (uint32_t i = 0; i < count; i++)
        head[i] = rank_candidate(ranking->keys[i]);
    return count;
}

/* How many candidates, and how much weight, lie before a given place in a ranking. */

/* One block in so many is weighed exactly where the rest are estimated. */
#define EXACT_SHARE 16

/* Estimating pays only if more than one block in so many holds a candidate. */
#define LONG_SHARE 8

/* The kernel's estimates take temperatures from the inverse of this up to this. */
#define MAX_ESTIMATE_TEMPERATURE 1e6

uint32_t ranking_count_to(struct ranking *ranking, rank_t rank) {
    struct selection selection = ranking_select(ranking, (struct span){0, rank});
    return ranking->kernel->count(&selection);
}

uint32_t ranking_count(struct ranking *ranking) {
    return ranking_count_to(ranking, RANK_LAST);
}

uint32_t ranking_collect(struct ranking *ranking, struct span span) {
    struct selection selection = ranking_select(ranking, span);
    return ranking->kernel->gather(&selection, ranking->tokens, ranking->logits);
}

uint32_t ranking_gather(struct ranking *ranking, rank_t rank, struct candidate *candidates) {
    uint32_t count = ranking_collect(ranking, (struct span){0, rank});
    for (uint32_t i = 0; i < count; i++)
        candidates[i] = (struct candidate){ranking->tokens[i], ranking->logits[i]};
    return count;
}

/* Many floats near 0 give the same logit - top, so top + offset is only a guess at the least one.
 * The bisection tries the two neighbours of that guess first, which usually ends it. */
rank_t ranking_at_offset(const struct ranking *ranking, double offset) {
    if (offset > 0)
        return 0;
    double top = ranking->top.logit;
    uint32_t inside = logit_order(ranking->top.logit);
    uint32_t outside = logit_order(-INFINITY);
    uint32_t guess = logit_order((float)fmax(top + offset, -FLT_MAX));
    for (uint32_t step = 0; outside - inside > 1; step++) {
        uint32_t probe = step < 2 ? guess - 1 + 2 * step : 0;
        if (probe <= inside || probe >= outside)
            probe = inside + (outside - inside) / 2;
        if (logit_from_order(probe) - top >= offset)
            inside = probe;
        else
            outside = probe;
    }
    return rank_through(logit_from_order(inside));
}

/* The top's weight is exactly 1. Sums leave it out, so that a small sum of the others keeps its
 * precision. */
static struct selection after_top(struct ranking *ranking, rank_t rank) {
    return ranking_select(ranking, (struct span){rank_of(ranking->top), rank});
}

bool ranking_may_estimate(const struct ranking *ranking, double temperature) {
    return ranking->approximate && 1 / MAX_ESTIMATE_TEMPERATURE <= temperature &&
           temperature <= MAX_ESTIMATE_TEMPERATURE;
}

static struct mass weigh_selection(const struct ranking *ranking, const struct selection *selection,
                                   bool moments) {
    if (moments)
        return ranking->kernel->moments(selection, ranking_scale(ranking));
    return (struct mass){.weight = ranking->kernel->weigh(selection, ranking_scale(ranking))};
}

/* The leading blocks hold nearly all the weight of a real row. They are weighed exactly, so the
 * error of the estimate falls on a small share. It leaves `square` incomplete. */
static void estimate_rest(struct ranking *ranking, bool moments) {
    const struct kernel *kernel = ranking->kernel;
    float split = rank_logit(ranking_reach_of_blocks(ranking, ranking->block_count / EXACT_SHARE));
    struct selection selection = after_top(ranking, rank_through(split));
    selection.span.last = ranking->last;
    ranking->rest = weigh_selection(ranking, &selection, moments);

    selection = ranking_select_below(ranking, ranking_window(ranking), split);
    if (selection.count == 0)
        return;
    struct mass tail = kernel->estimate(&selection, ranking_scale(ranking), moments);
    ranking->rest.weight += tail.weight;
    ranking->rest.moment += tail.moment;
    double weight_error = ESTIMATE_ERROR * tail.weight + ESTIMATE_FLOOR;
    double moment_error =
        ESTIMATE_ERROR * -tail.moment + ESTIMATE_FLOOR * ESTIMATE_RANGE * ranking->temperature;
    ranking->estimate_error = fmax(weight_error / ranking->rest.weight,
                                   moments ? moment_error / -ranking->rest.moment : 0);
}

static bool is_long(const struct ranking *ranking) {
    return ranking->kernel->count_at_least(ranking->blocks.maxima, ranking->group_count,
                                           rank_logit(ranking->last)) >
           ranking->block_count / LONG_SHARE;
}

static struct mass rest_mass(struct ranking *ranking, bool moments) {
    if (ranking->known == REST_MASS || (ranking->known == REST_WEIGHT && !moments))
        return ranking->rest;
    ranking->estimate_error = 0;
    if (ranking_may_estimate(ranking, ranking->temperature) &&
        ranking->block_count >= EXACT_SHARE && is_long(ranking)) {
        estimate_rest(ranking, moments);
    } else {
        struct selection selection = after_top(ranking, RANK_LAST);
        ranking->rest = weigh_selection(ranking, &selection, moments);
    }
    ranking->known = moments ? REST_MASS : REST_WEIGHT;
    return ranking->rest;
}

void ranking_estimate_total(struct ranking *ranking) {
    bool approximate = ranking->approximate;
    ranking->approximate = true;
    rest_mass(ranking, false);
    ranking->approximate = approximate;
}

bool ranking_forget_estimate(struct ranking *ranking) {
    if (ranking->approximate || ranking->estimate_error == 0)
        return false;
    ranking->known = REST_UNKNOWN;
    ranking->estimate_error = 0;
    return true;
}

double ranking_weight_to(struct ranking *ranking, rank_t rank) {
    if (rank < rank_of(ranking->top))
        return 0;
    if (rank >= ranking->last)
        return 1 + rest_mass(ranking, false).weight;
    struct selection selection = after_top(ranking, rank);
    return 1 + ranking->kernel->weigh(&selection, ranking_scale(ranking));
}

struct mass ranking_mass_to(struct ranking *ranking, rank_t rank) {
    struct mass mass;
    if (rank >= ranking->last) {
        mass = rest_mass(ranking, true);
    } else {
        struct selection selection = after_top(ranking, rank);
        mass = ranking->kernel->moments(&selection, ranking_scale(ranking));
    }
    mass.weight += rank >= rank_of(ranking->top);
    return mass;
}

double ranking_log_weight(struct ranking *ranking) {
    return log1p(rest_mass(ranking, false).weight);
}

double ranking_log_p(struct ranking *ranking, int32_t token) {
    double offset = (double)ranking_logit(ranking, token) - ranking->top.logit;
    return offset / ranking->temperature - ranking_log_weight(ranking);
}

double ranking_entropy(struct ranking *ranking) {
    struct mass others = rest_mass(ranking, true);
    /* So small a sum may consist only of weights that were raised to KERNEL_LEAST_WEIGHT. */
    if (others.weight < KERNEL_LEAST_WEIGHT * MAX_VOCAB_SIZE * 2)
        return 0;
    return log1p(others.weight) -
           others.moment / (1 + others.weight) * ranking_scale(ranking).inverse_temperature;
}

/* One block in so many is kept out of a contrast's tail. */
#define HEAD_SHARE 32

/* Between rows whose tops are further apart, a difference in float says too little. */
#define MAX_TAIL_SHIFT 1e5

const struct kernel *ranking_kernel(const struct ranking *ranking) {
    return ranking->kernel;
}

rank_t ranking_rank(const struct ranking *ranking, int32_t token) {
    return rank_of((struct candidate){token, ranking_logit(ranking, token)});
}

/* A block whose maximum is above the last logit surely holds a candidate. */
bool ranking_holds_more(struct ranking *ranking, uint32_t count) {
    float above = nextafterf(rank_logit(ranking->last), INFINITY);
    return ranking->kernel->count_at_least(ranking->blocks.maxima, ranking->group_count, above) >
               count ||
           ranking_count(ranking) > count;
}

struct candidate ranking_bottom(struct ranking *ranking) {
    return rank_candidate(ranking_last_to(ranking, RANK_LAST));
}

double ranking_p(struct ranking *ranking, int32_t token) {
    return exp(ranking_log_p(ranking, token));
}

double ranking_mean_logit(struct ranking *ranking) {
    struct mass all = ranking_mass_to(ranking, RANK_LAST);
    return ranking->top.logit + all.moment / all.weight;
}

struct limit ranking_limit(struct ranking *ranking, enum param param, int32_t token) {
    const struct limit none = {.param = PARAM_COUNT};
    if (param >= PARAM_COUNT)
        return none;
    const struct param_info *info = param_info(param);
    double value = info->limit ? info->limit(ranking, token) : NAN;
    return isnan(value) ? none : (struct limit){param, info->keeping, value};
}

double ranking_weight_below(struct ranking *ranking, int32_t token) {
    uint32_t own_block = (uint32_t)token / BLOCK;
    struct scale scale = ranking_scale(ranking);
    struct selection below = ranking_select(ranking, ranking_window(ranking));
    while (below.count && below.list[below.count - 1] >= own_block)
        below.count--;
    double weight = ranking->kernel->weigh(&below, scale);
    for (int32_t other = (int32_t)(own_block * BLOCK); other < token; other++) {
        float logit = ranking_logit(ranking, other);
        if (logit > -INFINITY)
            weight += exp((logit - scale.top) * scale.inverse_temperature);
    }
    return weight;
}

struct pair_selection {
    struct selection sides[2];
    struct scale scales[2];
};

static struct pair_selection select_pair(struct ranking *a, struct ranking *b) {
    return (struct pair_selection){
        {ranking_select(a, ranking_window(a)), {.blocks = &b->blocks, .span = ranking_window(b)}},
        {ranking_scale(a), ranking_scale(b)}};
}

uint32_t ranking_count_shared(struct ranking *a, struct ranking *b) {
    struct pair_selection pair = select_pair(a, b);
    return a->kernel->count_shared(pair.sides);
}

double ranking_variation(struct ranking *a, struct ranking *b, const double *totals) {
    struct pair_selection pair = select_pair(a, b);
    return a->kernel->variation(pair.sides, pair.scales, totals);
}

/* The first ranking's leading blocks are never in the tail, and there is no tail after a truncation
 * or a temperature. */
static struct contrast split_contrast(struct ranking *a, struct ranking *b,
                                      struct contrast_tail *tail) {
    bool has_tail = a->last == RANK_LAST && b->last == RANK_LAST && a->temperature == 1 &&
                    b->temperature == 1 &&
                    fabs((double)a->top.logit - b->top.logit) < MAX_TAIL_SHIFT;
    float split = has_tail ? rank_logit(ranking_reach_of_blocks(a, 1 + a->block_count / HEAD_SHARE))
                           : -INFINITY;
    struct pair_selection pair = select_pair(a, b);
    return a->kernel->split_contrast(pair.sides, pair.scales, split, tail);
}

/* Let W, M and R be the sums of w, w d and w (exp(-d) - 1 + d). The second row's total is
 * V = W - M + R, and KL = M / W + ln(V / W). The error of each of the tail's sums is multiplied by
 * the derivative of KL by that sum. Those by W and M go to 0 as the rows come closer. */
struct contrast_estimate ranking_estimate_contrast(struct ranking *a, struct ranking *b) {
    struct contrast_tail tail;
    struct contrast sums = split_contrast(a, b, &tail);
    sums.weights[0] += tail.weight;
    sums.weights[1] += tail.weight - tail.moment + tail.curvature;
    sums.moment += tail.moment;

    double shift = (double)a->top.logit - b->top.logit;
    double size = fmin(fmax(sums.most, -sums.least), TAIL_REACH);
    double slip = tail_difference_error(shift, size);
    size += slip;
    double weight_error = TAIL_ERROR * tail.weight + ESTIMATE_FLOOR;
    /* By the Cauchy-Schwarz inequality, since d^2 <= 3 (exp(-d) - 1 + d) within TAIL_REACH. */
    double absolute_moment = sqrt(3 * tail.weight * tail.curvature);
    double moment_error = TAIL_ERROR * absolute_moment + ESTIMATE_FLOOR * size + tail.weight * slip;
    double curvature_error =
        TAIL_ERROR * tail.curvature + ESTIMATE_FLOOR * size +
        (absolute_moment + tail.weight * slip) * slip * exp(fmin(size, 2 * TAIL_REACH));
    double w = sums.weights[0], v = sums.weights[1];
    double kl_error =
        (fabs(w / v - 1 - sums.moment / w) * weight_error + fabs(1 - w / v) * moment_error +
         w / v * curvature_error + moment_error * moment_error / v) /
        w;
    return (struct contrast_estimate){sums, kl_error,
                                      tail.has_low_logit ? -INFINITY : TAIL_LEAST_LOGIT};
}

/* Stores a total that is already known, which saves a pass. Subtracting the top's 1 loses the
 * precision of a small rest, but top-p needs only the total. */
static void learn_weight(struct ranking *ranking, double total) {
    if (ranking->known != REST_UNKNOWN)
        return;
    ranking->rest.weight = total - 1;
    ranking->estimate_error = 0;
    ranking->known = REST_WEIGHT;
}

struct contrast ranking_contrast(struct ranking *a, struct ranking *b) {
    struct pair_selection pair = select_pair(a, b);
    struct contrast contrast = a->kernel->contrast(pair.sides, pair.scales);
    if (contrast.count == a->size) {
        learn_weight(a, contrast.weights[0]);
        learn_weight(b, contrast.weights[1]);
    }
    return contrast;
}

void ranking_weigh_twins(struct ranking *a, struct ranking *b) {
    ranking_estimate_total(a);
    b->rest = a->rest;
    b->estimate_error = a->estimate_error;
    b->known = a->known;
}
