/* The cut at a given count. A few candidates around it are collected, and it is found among them.
 */
#include "sampler/draw.h"
#include "sampler/ranking_state.h"

#include <float.h>
#include <math.h>

enum {
    FEW = 256,               /* up to this count, block maxima place the cut well */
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

rank_t ranking_cut_at_count(struct ranking *ranking, uint32_t count) {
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
    rank_t rank = ranking_cut_at_count(ranking, count);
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
    return count ? ranking_sort_to(ranking, ranking_cut_at_count(ranking, count)) : 0;
}

uint32_t ranking_head(struct ranking *ranking, uint32_t count, struct candidate *head) {
    count = ranking_sort_head(ranking, count);
    for (uint32_t i = 0; i < count; i++)
        head[i] = rank_candidate(ranking->keys[i]);
    return count;
}
