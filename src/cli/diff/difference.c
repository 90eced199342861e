#include "cli/diff/difference.h"

#include <float.h>
#include <math.h>

/* A model's logits lie within this of their top. */
#define USUAL_LOGIT_RANGE 64

struct pair {
    struct ranking *rankings[2];
    uint32_t counts[2], shared;
};

double difference_overlap(const struct difference *difference) {
    return (double)difference->shared /
           (difference->kept[0] + difference->kept[1] - difference->shared);
}

/* Two of our chains that start with top-p on one row need the same total, which is most of their
 * work. */
static bool pair_on_one_total(const struct probe *sides, const size_t *steps, struct pair *pair,
                              struct error *error) {
    for (size_t side = 0; side < 2; side++)
        if (!sides[side].own || sides[side].row != sides->row || steps[side] == 0 ||
            sides[side].sampler->steps[0] != STAGE_TOP_P)
            return false;
    for (size_t side = 0; side < 2; side++)
        if (!(pair->rankings[side] = probe_kept(&sides[side], 0, error)))
            return false;
    ranking_weigh_twins(pair->rankings[0], pair->rankings[1]);
    return chain_resume(sides[0].sampler, sides->row, 0, steps[0]) &&
           chain_resume(sides[1].sampler, sides->row, 0, steps[1]);
}

static bool pair_after(const struct probe *sides, const size_t *steps, struct pair *pair,
                       size_t *bad, struct error *error) {
    if (pair_on_one_total(sides, steps, pair, error))
        return true;
    for (*bad = 0; *bad < 2; ++*bad)
        if (!(pair->rankings[*bad] = probe_kept(&sides[*bad], steps[*bad], error)))
            return false;
    return true;
}

static void count_each(struct pair *pair) {
    for (size_t side = 0; side < 2; side++)
        pair->counts[side] = ranking_count(pair->rankings[side]);
}

static void count_all(struct pair *pair) {
    count_each(pair);
    pair->shared = ranking_count_shared(pair->rankings[0], pair->rankings[1]);
}

static bool same_sets(const struct pair *pair) {
    return pair->counts[0] == pair->shared && pair->counts[1] == pair->shared;
}

/* Counts the pair too. */
static struct distance measure(struct pair *pair, uint32_t vocab_size) {
    struct contrast contrast = ranking_contrast(pair->rankings[0], pair->rankings[1]);
    pair->counts[0] = pair->counts[1] = pair->shared = contrast.count;
    if (contrast.count < vocab_size)
        count_each(pair);
    struct distance distance = {
        .logit = INFINITY,
        .kl = INFINITY,
        .one_sided = pair->counts[0] + pair->counts[1] - 2 * pair->shared,
        .tops = {ranking_top(pair->rankings[0]).token, ranking_top(pair->rankings[1]).token}};
    if (contrast.count == 0)
        return distance;
    double kl =
        contrast.moment / contrast.weights[0] - log(contrast.weights[0] / contrast.weights[1]);
    double largest = fmaxf(fabsf(ranking_top(pair->rankings[0]).logit),
                           fabsf(ranking_top(pair->rankings[1]).logit));
    distance.rounding = FLT_EPSILON * (largest + USUAL_LOGIT_RANGE);
    distance.logit = (contrast.most - contrast.least) / 2;
    /* Hoeffding's lemma bounds it from above, which keeps rounding from showing where rows agree.
     */
    distance.kl = fmin(fmax(kl, 0), distance.logit * distance.logit / 2);
    return distance;
}

static void note_kept(const struct pair *pair, struct difference *difference) {
    memcpy(difference->kept, pair->counts, sizeof pair->counts);
    difference->shared = pair->shared;
}

static bool can_drop(const struct probe *side, size_t step) {
    enum stage stage = side->sampler->steps[step];
    if (stage == STAGE_TEMPERATURE)
        return side->settings->value[PARAM_TEMP] < 1e-5 ||
               side->settings->value[PARAM_DYNATEMP_RANGE] > 0;
    return stage != STAGE_PENALTIES && stage != STAGE_DRY && stage != STAGE_ADAPTIVE;
}

/* The first step from this one on that can drop a token, or the number of steps. */
static size_t next_cut(const struct probe *side, size_t step) {
    while (step < side->sampler->step_count && !can_drop(side, step))
        step++;
    return step;
}

static bool resume_both(const struct probe *sides, struct difference *difference) {
    int32_t drawn[2];
    for (size_t side = 0; side < 2; side++)
        if (!chain_resume(sides[side].sampler, sides[side].row, 0,
                          sides[side].sampler->step_count) ||
            (drawn[side] = chain_draw_resumed(sides[side].sampler, sides[side].row)) == NO_TOKEN)
            return false;
    memcpy(difference->drawn, drawn, sizeof drawn);
    return true;
}

bool compare_rows(const struct probe *sides, struct difference *difference, size_t *bad,
                  struct error *error) {
    size_t steps = sides->sampler->step_count;
    struct pair pair;
    if (!pair_after(sides, (size_t[]){0, 0}, &pair, bad, error))
        return false;
    difference->distance = measure(&pair, sides->row->size);
    bool resumed = sides->own && resume_both(sides, difference);
    if (next_cut(sides, 0) < steps) {
        if (!resumed && !pair_after(sides, (size_t[]){steps, steps}, &pair, bad, error))
            return false;
        count_all(&pair);
    }
    note_kept(&pair, difference);
    return true;
}

/* Takes each side past its next cut, but holds a side back while the other makes a cut that it
 * never will. So stages of one kind meet, wherever the chains' orders allow. */
static bool advance(const struct probe *sides, size_t *steps, enum stage *stages) {
    size_t cuts[2];
    bool lone[2];
    for (size_t side = 0; side < 2; side++) {
        const struct sampler *own = sides[side].sampler, *other = sides[1 - side].sampler;
        cuts[side] = next_cut(&sides[side], steps[side]);
        stages[side] = cuts[side] < own->step_count ? own->steps[cuts[side]] : STAGE_COUNT;
        size_t twin = step_of(other, stages[side]);
        lone[side] =
            stages[side] != STAGE_COUNT && (twin == other->step_count || twin < steps[1 - side] ||
                                            !can_drop(&sides[1 - side], twin));
    }
    for (size_t side = 0; side < 2; side++) {
        if (lone[1 - side] && !lone[side])
            stages[side] = STAGE_COUNT;
        if (stages[side] != STAGE_COUNT)
            steps[side] = cuts[side] + 1;
    }
    return stages[0] != STAGE_COUNT || stages[1] != STAGE_COUNT;
}

/* `final` is what the whole chains leave. Where no cut accounts for it, as when an engine's
 * division by the temperature overflows, no stage is named. */
static bool find_split(const struct probe *sides, const struct pair *final, struct split *split,
                       size_t *bad, struct error *error) {
    size_t steps[2] = {0};
    struct pair pair = *final;
    while (advance(sides, steps, split->stages)) {
        if (next_cut(&sides[0], steps[0]) == sides[0].sampler->step_count &&
            next_cut(&sides[1], steps[1]) == sides[1].sampler->step_count) {
            pair = *final;
            break;
        }
        if (!pair_after(sides, steps, &pair, bad, error))
            return false;
        count_all(&pair);
        if (!same_sets(&pair))
            break;
    }
    memcpy(split->kept, pair.counts, sizeof pair.counts);
    split->shared = pair.shared;
    return true;
}

bool compare_chains(const struct probe *sides, struct difference *difference, size_t *bad,
                    struct error *error) {
    size_t steps[] = {sides[0].sampler->step_count, sides[1].sampler->step_count};
    struct pair pair;
    if (!pair_after(sides, steps, &pair, bad, error))
        return false;
    difference->distance = measure(&pair, sides->row->size);
    /* Dividing by a temperature rounds differently from scaling the weights by it. */
    if (difference->distance.logit < 1e-12)
        difference->distance.logit = difference->distance.kl = 0;
    note_kept(&pair, difference);
    return same_sets(&pair) || find_split(sides, &pair, &difference->split, bad, error);
}
