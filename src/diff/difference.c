/* Measures how one row differs between the two sides. */
#include "diff/diff.h"

#include <float.h>
#include <stdlib.h>

static const struct inspector *const sides = diff.sides;

/* By so much the sums in double may differ when they are added in another order. */
#define ORDER_ERROR 4e-15

/* Hoeffding's lemma gives an upper bound, which hides rounding where the rows agree. */
static double within_bounds(double kl, const struct contrast *contrast) {
    double half_range = (contrast->most - contrast->least) / 2;
    return fmin(fmax(kl, 0), half_range * half_range / 2);
}

/* Of the second from the first, over the tokens that they share, which must be at least one. */
static double plain_kl(const struct contrast *contrast) {
    return contrast->moment / contrast->weights[0] -
           log(contrast->weights[0] / contrast->weights[1]);
}

/* The text report gives KL to this many digits. */
#define KL_DIGITS 3

static bool have_same_digits(double a, double b) {
    return strcmp(phrase_of("%.*g", KL_DIGITS, a).text, phrase_of("%.*g", KL_DIGITS, b).text) == 0;
}

/* The greatest relative error of an estimated KL. It matters only to the mean of many rows. */
#define KL_ESTIMATE_ERROR 4e-5

/* ranking_contrast, or an estimate whose KL has the same first KL_DIGITS digits. */
static struct contrast_estimate contrast_for_text(struct ranking *const *pair) {
    struct contrast_estimate estimate = ranking_estimate_contrast(pair[0], pair[1]);
    const struct contrast *sums = &estimate.sums;
    double kl = plain_kl(sums), doubt = estimate.kl_error + ORDER_ERROR;
    /* A NaN fails the first test. */
    if ((estimate.kl_error <= KL_ESTIMATE_ERROR * kl || sums->most == sums->least) &&
        have_same_digits(within_bounds(kl - doubt, sums), within_bounds(kl + doubt, sums)))
        return estimate;
    return (struct contrast_estimate){ranking_contrast(pair[0], pair[1]), 0, estimate.logit_floor};
}

/* Half the sum of |p - q| over all tokens, shared or not. `counts` are the rankings' own. */
static double total_variation(struct ranking *const *pair, const uint32_t *counts,
                              const struct contrast *contrast) {
    double totals[2], one_sided = 0;
    for (size_t side = 0; side < 2; side++) {
        totals[side] = counts[side] == contrast->count ? contrast->weights[side]
                                                       : ranking_weight_to(pair[side], RANK_LAST);
        one_sided += fmax(1 - contrast->weights[side] / totals[side], 0);
    }
    /* Within shared tokens it is at most a quarter of the range of the differences. As with KL,
     * the bound hides rounding. */
    double most = one_sided + (contrast->most - contrast->least) / 4;
    return fmin(fmin((ranking_variation(pair[0], pair[1], totals) + one_sided) / 2, most), 1);
}

/* The error of a stored mass, as a logarithm. */
#define MASS_ROUNDING 1e-4

/* Whether anything can be learnt by comparing the values of two dumps' rows. */
static bool lists_are_comparable(void) {
    const struct top_list *a = sides[0].row->list, *b = sides[1].row->list;
    return (!a || a->count) && (!b || b->count) && (a && a->after_chain) == (b && b->after_chain);
}

/* Bounds on the logarithm of the sum of exp(logit) over the full row. */
static void bound_log_total(const struct row *row, struct ranking *raw, double *least,
                            double *most) {
    double top = ranking_top(raw).logit, listed = ranking_weight_to(raw, RANK_LAST);
    const struct top_list *list = row->list;
    *least = top + log(listed + (list ? exp(list->rest_low - top) : 0)) - MASS_ROUNDING;
    *most = top + log(listed + (list ? exp(list->rest_high - top) : 0)) + MASS_ROUNDING;
}

struct overhang {
    struct candidate first; /* the likeliest token of one side that the other lacks */
    uint32_t count;         /* of such tokens, among those that were looked at */
};

/* Looks at all of a list. Of a full row, one token more than the other side lists is enough. */
static struct overhang find_overhang(const struct top_list *list, struct ranking *own,
                                     struct ranking *other) {
    struct overhang overhang = {.first = {NO_TOKEN, -INFINITY}};
    uint32_t count = list ? list->count : ranking_count(other) + 1;
    struct candidate *head = list ? NULL : xcalloc(count, sizeof *head);
    count = list ? count : ranking_head(own, count, head);
    for (uint32_t i = 0; i < count; i++) {
        struct candidate candidate =
            list ? (struct candidate){list->ids[i], list->logits[i]} : head[i];
        if (ranking_logit(other, candidate.token) == -INFINITY && overhang.count++ == 0)
            overhang.first = candidate;
    }
    free(head);
    return overhang;
}

/* Corrects a distance that was measured on the tokens that two dumps both list, whose differences
 * A - B span `shared`. `raw` are the rows' rankings. Its logit difference becomes a lower bound on
 * that of the full rows. */
static void lists_bound_distance(struct ranking *const *raw, struct contrast shared,
                                 struct distance *distance) {
    /* reach[0] is at most the greatest A - B in the full rows, and reach[1] the greatest B - A. */
    double tops = (double)ranking_top(raw[0]).logit - ranking_top(raw[1]).logit;
    double seen[2] = {shared.count ? shared.most + tops : -INFINITY,
                      shared.count ? -shared.least - tops : -INFINITY};
    double reach[2], least[2], most[2];
    for (size_t side = 0; side < 2; side++)
        bound_log_total(sides[side].row, raw[side], &least[side], &most[side]);
    distance->one_sided = 0;
    for (size_t side = 0; side < 2; side++) {
        const struct row *other = sides[1 - side].row;
        bool open = row_has_unlisted(other);
        struct overhang overhang = find_overhang(sides[side].row->list, raw[side], raw[1 - side]);
        /* The totals are weighted means, so their difference is within the tokens' differences. */
        reach[side] = fmax(seen[side], least[side] - most[1 - side]);
        /* No unlisted token is above the last listed one. */
        double above =
            open ? (double)overhang.first.logit - other->list->logits[other->list->count - 1]
                 : -INFINITY;
        reach[side] = fmax(reach[side], above);
        distance->lists_differ |= above > seen[side] + 2 * distance->rounding;
        distance->one_sided += open ? 0 : overhang.count;
    }
    double logit = fmax(reach[0] + reach[1], 0) / 2;
    /* The shared tokens' own distance may have been lessened for rounding. */
    if (!shared.count || reach[0] > seen[0] || reach[1] > seen[1])
        distance->logit = logit;
    distance->disjoint = !shared.count;
    distance->listed_only = true;
    /* By the chain rule, the full KL is at least the shared mass times the KL within it. */
    distance->least_kl =
        shared.count ? distance->kl * shared.weights[0] * exp(ranking_top(raw[0]).logit - most[0])
                     : 0;
    distance->kl = shared.count ? distance->kl : NAN;
}

/* For two chains whose kept sets are at least bounded: how many tokens are surely in one only. */
static uint32_t lists_count_one_sided(struct ranking *const *kept) {
    const struct row *row = sides->row;
    const struct certainty *a = &sides[0].workspace->certainty, *b = &sides[1].workspace->certainty;
    uint32_t count = (a->unlisted_least > 0 && inspector_knows_kept(&sides[1])) ||
                     (b->unlisted_least > 0 && inspector_knows_kept(&sides[0]));

    for (uint32_t i = 0; i < row->list->count; i++) {
        enum membership first = listed_membership(kept[0], a, row->list->ids[i]);
        enum membership second = listed_membership(kept[1], b, row->list->ids[i]);
        count += first != second && first != MAY_BE_KEPT && second != MAY_BE_KEPT;
    }
    return count;
}

/* Nearly all of a model's logits are within this of the top one. */
#define USUAL_LOGIT_RANGE 64

/* Engines divide logits near 100 by the temperature in float32, which moves them by 1e-5. */
#define ENGINE_ROUNDING 1e-3

struct pair {
    struct ranking *rankings[2];
    struct kept_counts counts;
    /* Set by `measure`. */
    struct contrast contrast;
    double logit_floor;
};

static const struct distance unknown_distance = {
    .logit = NAN, .kl = NAN, .tv = NAN, .tops = {NO_TOKEN, NO_TOKEN}, .listed_only = true};

static bool has_unlisted(void) {
    return row_has_unlisted(sides[0].row) || row_has_unlisted(sides[1].row);
}

static bool knows_both(void) {
    return inspector_knows_kept(&sides[0]) && inspector_knows_kept(&sides[1]);
}

double difference_overlap(const struct difference *difference) {
    struct kept_counts kept = difference->kept;
    return kept.unknown ? NAN : (double)kept.shared / (kept.each[0] + kept.each[1] - kept.shared);
}

double metric_value(const struct difference *difference, enum metric metric) {
    const struct distance *distance = &difference->distance;
    const double values[METRIC_COUNT] = {distance->logit, distance->kl,
                                         1 - difference_overlap(difference), distance->tv};
    return values[metric];
}

/* Two of our chains that start with top-p on one row need the same softmax total. That is most of
 * their work, so it is computed once. */
static bool pair_on_one_total(const size_t *steps, struct pair *pair) {
    for (size_t side = 0; side < 2; side++)
        if (sides[side].settings->engine || sides->row->list || steps[side] == 0 ||
            sides[side].sampler->steps[0] != STAGE_TOP_P)
            return false;
    for (size_t side = 0; side < 2; side++)
        if (!(pair->rankings[side] = inspector_kept(&sides[side], 0)))
            return false;
    ranking_weigh_twins(pair->rankings[0], pair->rankings[1]);
    return inspector_resume(&sides[0], 0, steps[0]) && inspector_resume(&sides[1], 0, steps[1]);
}

/* For two chains. */
static bool pair_after(const size_t *steps, struct pair *pair) {
    if (pair_on_one_total(steps, pair))
        return true;
    for (size_t side = 0; side < 2; side++) {
        pair->rankings[side] = inspector_kept(&sides[side], steps[side]);
        if (!inspector_row_is_good(&sides[side], pair->rankings[side]))
            return false;
    }
    return true;
}

static void count_each(struct pair *pair) {
    for (size_t side = 0; side < 2; side++)
        pair->counts.each[side] = ranking_count(pair->rankings[side]);
}

static void count_all(struct pair *pair) {
    count_each(pair);
    pair->counts.shared = ranking_count_shared(pair->rankings[0], pair->rankings[1]);
}

static bool are_same(struct kept_counts counts) {
    return counts.each[0] == counts.shared && counts.each[1] == counts.shared;
}

/* Half the range of A - B, less the float32 rounding of each logit beyond `usual`. */
static double difference_beyond_rounding(const struct pair *pair, const struct row *row,
                                         double usual) {
    double most = -INFINITY, least = INFINITY;
    for (uint32_t i = 0; i < (row->list ? row->list->count : row->size); i++) {
        int32_t token = row->list ? row->list->ids[i] : (int32_t)i;
        double a = ranking_logit(pair->rankings[0], token) / ranking_temperature(pair->rankings[0]);
        double b = ranking_logit(pair->rankings[1], token) / ranking_temperature(pair->rankings[1]);
        if (a == -INFINITY || b == -INFINITY)
            continue;
        double rounding = FLT_EPSILON * fmax(fmin(fabs(a), fabs(b)) - usual, 0);
        most = fmax(most, a - b - rounding);
        least = fmin(least, a - b + rounding);
    }
    return fmax(most - least, 0) / 2;
}

/* A mask such as -1e9 is so large that float32 cannot hold a shift of it. That rounding is left out
 * of the logit difference where it would hide the real one. A smaller rounding only adds to what
 * is allowed. Rows with no logit large enough to matter skip the pass over their tokens. */
static void allow_for_large_logits(const struct pair *pair, const struct row *row, double usual,
                                   struct distance *distance) {
    double excess = fmin(distance->logit - distance->rounding, ENGINE_ROUNDING);
    double large = (usual + excess / FLT_EPSILON) * ranking_temperature(pair->rankings[0]);
    if (excess <= 0 || pair->logit_floor >= -large ||
        ranking_count_to(pair->rankings[0], rank_through((float)-fmin(large, FLT_MAX))) ==
            pair->counts.each[0])
        return;
    double real = difference_beyond_rounding(pair, row, usual);
    if (distance->logit - real > ENGINE_ROUNDING)
        distance->logit = real;
    else
        distance->rounding += distance->logit - real;
}

/* Also counts the pair. */
static struct distance measure(struct pair *pair) {
    bool has_tv = diff.wants_tv && (diff.vs || !has_unlisted());
    struct contrast_estimate found = {.logit_floor = -INFINITY};
    if (!diff.wants_tv && !diff.vs && !sides[0].row->list && !sides[1].row->list)
        found = contrast_for_text(pair->rankings);
    else
        found.sums = ranking_contrast(pair->rankings[0], pair->rankings[1]);
    struct contrast contrast = pair->contrast = found.sums;
    pair->logit_floor = found.logit_floor;
    pair->counts = (struct kept_counts){{contrast.count, contrast.count}, contrast.count, false};
    if (contrast.count < sides->row->size)
        count_each(pair);
    struct distance distance = {
        .logit = INFINITY,
        .kl = INFINITY,
        .least_kl = INFINITY,
        .tv = has_tv ? 1 : NAN,
        .one_sided = pair->counts.each[0] + pair->counts.each[1] - 2 * pair->counts.shared,
        .tops = {ranking_top(pair->rankings[0]).token, ranking_top(pair->rankings[1]).token}};
    if (contrast.count == 0)
        return distance;
    if (has_tv)
        distance.tv = total_variation(pair->rankings, pair->counts.each, &contrast);
    double largest = fmaxf(fabsf(ranking_top(pair->rankings[0]).logit),
                           fabsf(ranking_top(pair->rankings[1]).logit));
    double usual = largest + USUAL_LOGIT_RANGE;
    distance.rounding = diff.vs ? ENGINE_ROUNDING : FLT_EPSILON * usual;
    distance.logit = (contrast.most - contrast.least) / 2;
    if (diff.tolerance[METRIC_LOGIT] != 0)
        allow_for_large_logits(pair, sides[!sides->row->list].row, usual, &distance);
    /* That may have lowered the logit difference, and with it the bound on KL. */
    distance.kl =
        fmin(within_bounds(plain_kl(&contrast), &contrast), distance.logit * distance.logit / 2);
    distance.least_kl = distance.kl;
    return distance;
}

static bool can_drop(const struct inspector *side, size_t step) {
    return stage_can_drop(side->settings, side->sampler->steps[step]);
}

/* The first step from this one on that can drop a token, or the number of steps. */
static size_t next_truncation(const struct inspector *side, size_t step) {
    while (step < side->sampler->step_count && !can_drop(side, step))
        step++;
    return step;
}

struct ranking *compared_ranking(size_t side) {
    if (!diff.vs)
        return inspector_kept(&sides[side], 0);
    struct ranking *kept = inspector_final(&sides[side]);
    return inspector_knows_kept(&sides[side]) ? kept : NULL;
}

double compared_log_p(size_t side, struct ranking *ranking, int32_t token) {
    if (!ranking)
        return NAN;
    return diff.vs ? ranking_log_p(ranking, token) : raw_log_p(sides[side].row, ranking, token);
}

/* A dump without recorded tokens is scored on the other's. */
static void score_recorded(const struct pair *pair, struct difference *difference) {
    const int32_t *recorded = difference->recorded;
    for (size_t side = 0; side < 2; side++) {
        int32_t token = recorded[recorded[side] == NO_TOKEN ? 1 - side : side];
        if ((uint32_t)token < diff.shared_width)
            difference->log_p[side] = compared_log_p(side, pair->rankings[side], token);
    }
}

/* Takes the dumps' rows as they are, or after that through the whole chain. */
static bool pair_rows(bool through_chain, struct pair *pair, struct difference *difference) {
    for (size_t side = 0; side < 2; side++) {
        const struct inspector *own = &sides[difference->refused_by = side];
        pair->rankings[side] = through_chain ? inspector_resume(own, 0, own->sampler->step_count)
                                             : inspector_kept(own, 0);
        if (!inspector_row_is_good(own, pair->rankings[side]))
            return false;
    }
    return true;
}

/* The values that two servers state count, even where their lists do not. */
static double stated_gap(void) {
    const struct cursor *a = &diff.inputs[0], *b = &diff.inputs[1];
    const struct top_list *lists[] = {sides[0].row->list, sides[1].row->list};
    if (strcmp(a->sequence.header->format, "top-logprobs") != 0 ||
        strcmp(b->sequence.header->format, "top-logprobs") != 0 ||
        sides[0].row->recorded != sides[1].row->recorded ||
        (lists[0] && lists[0]->after_chain) != (lists[1] && lists[1]->after_chain))
        return 0;
    return fmax(fabs((double)a->buffer.stated - b->buffer.stated), 0);
}

/* All values of such a row are at most 0, but they are no distribution. */
static void note_chosen_tokens(struct ranking *first) {
    double top = ranking_top(first).logit;
    if (top <= 0 && sides->row->size >= 8 && !diff.inputs->sequence.header->tokens &&
        top + log(ranking_weight_to(first, RANK_LAST)) > 0.1)
        report_note(
            "if A holds the log-probabilities of chosen tokens, and not rows, add --logprobs");
}

static bool compare_rows(struct difference *difference) {
    struct pair pair = {0};
    if (!pair_rows(false, &pair, difference))
        return false;
    bool partial = has_unlisted(), comparable = !partial || lists_are_comparable();
    if (diff.stats)
        score_recorded(&pair, difference);
    difference->distance = comparable ? measure(&pair) : unknown_distance;
    difference->stated_gap = stated_gap();
    if (partial && comparable)
        lists_bound_distance(pair.rankings, pair.contrast, &difference->distance);
    if (pair.rankings[0] && pair.rankings[1]) {
        if (!diff.causes.rows)
            note_chosen_tokens(pair.rankings[0]);
        causes_add_rows(&diff.causes, pair.rankings,
                        (bool[]){!row_has_unlisted(sides[0].row), !row_has_unlisted(sides[1].row)});
    }
    if (!pair_rows(true, &pair, difference))
        return false;
    if ((difference->kept.unknown = !knows_both()))
        return true;
    if (next_truncation(sides, 0) < sides->sampler->step_count || partial)
        count_all(&pair);
    difference->kept = pair.counts;
    return true;
}

/* Moves each side past its next truncation. One side waits while the other makes one that it does
 * not have. So stages of one kind are compared with each other, if the two orders allow it. */
static bool advance(size_t *steps, enum stage *stages) {
    size_t next[2];
    bool lone[2];
    for (size_t side = 0; side < 2; side++) {
        const struct sample_sampler *own = sides[side].sampler, *other = sides[1 - side].sampler;
        next[side] = next_truncation(&sides[side], steps[side]);
        stages[side] = next[side] < own->step_count ? own->steps[next[side]] : STAGE_COUNT;
        size_t twin = inspector_step_of(&sides[1 - side], stages[side]);
        lone[side] =
            stages[side] != STAGE_COUNT && (twin == other->step_count || twin < steps[1 - side] ||
                                            !can_drop(&sides[1 - side], twin));
    }
    for (size_t side = 0; side < 2; side++) {
        if (lone[1 - side] && !lone[side])
            stages[side] = STAGE_COUNT;
        if (stages[side] != STAGE_COUNT)
            steps[side] = next[side] + 1;
    }
    return stages[0] != STAGE_COUNT || stages[1] != STAGE_COUNT;
}

static bool truncates_no_more(size_t side, size_t step) {
    return next_truncation(&sides[side], step) == sides[side].sampler->step_count;
}

/* No stage is named if no truncation explains the difference, as when an engine's division by the
 * temperature overflows. */
static bool find_split(struct difference *difference) {
    size_t steps[2] = {0};
    struct pair pair = {.counts = difference->kept};
    while (advance(steps, difference->split_stages)) {
        if (truncates_no_more(0, steps[0]) && truncates_no_more(1, steps[1])) {
            pair.counts = difference->kept;
            break;
        }
        if (!pair_after(steps, &pair))
            return false;
        if ((difference->split.unknown = !knows_both()))
            return true;
        count_all(&pair);
        if (!are_same(pair.counts))
            break;
    }
    difference->split = pair.counts;
    return true;
}

/* For two chains on a partial row, of which one at least may keep tokens that are not known. */
static struct distance measure_sure_tokens(struct pair *pair) {
    for (size_t side = 0; side < 2; side++)
        if (!pair->rankings[side] ||
            listed_membership(pair->rankings[side], &sides[side].workspace->certainty,
                              ranking_top(pair->rankings[side]).token) != IS_KEPT)
            return unknown_distance;
    uint32_t one_sided = lists_count_one_sided(pair->rankings);
    for (size_t side = 0; side < 2; side++)
        if (!inspector_knows_kept(&sides[side]))
            ranking_keep_to(pair->rankings[side], sides[side].workspace->certainty.sure);
    struct distance distance = measure(pair);
    distance.logit = pair->counts.shared ? distance.logit : NAN;
    distance.kl = distance.tv = NAN;
    distance.least_kl = 0;
    distance.one_sided = one_sided;
    distance.listed_only = true;
    return distance;
}

static bool compare_chains(struct difference *difference) {
    size_t steps[] = {sides[0].sampler->step_count, sides[1].sampler->step_count};
    struct pair pair = {0};
    if (!pair_after(steps, &pair))
        return false;
    difference->kept.unknown = difference->split.unknown = !knows_both();
    if (diff.stats && !difference->kept.unknown)
        score_recorded(&pair, difference);
    struct distance *distance = &difference->distance;
    *distance = (difference->kept.unknown ? measure_sure_tokens : measure)(&pair);
    /* Dividing by a temperature rounds differently from scaling the weights by it. */
    if (distance->logit < 1e-12) {
        distance->logit = distance->least_kl = 0;
        distance->kl = isnan(distance->kl) ? NAN : 0;
        distance->tv *= distance->one_sided > 0;
    }
    if (difference->kept.unknown)
        return true;
    difference->kept = pair.counts;
    return are_same(pair.counts) || find_split(difference);
}

/* Both sides follow A's history. Otherwise one different token would change all later rows. */
bool draw_both(bool compared, struct difference *difference) {
    /* After two rows are compared, each workspace holds what its whole chain keeps. */
    bool resumes = compared && !diff.vs;
    struct row followed = *sides[1].row;
    struct choice choices[2];
    for (size_t i = 0; i < 2; i++) {
        const struct inspector *side = &sides[i];
        const struct row *row = i ? &followed : sides->row;
        struct choice *choice = &choices[i];
        difference->refused_by = diff.vs ? 0 : i;
        if (!(resumes && !row->list
                  ? sampler_next_kept(side->sampler, side->workspace, row, choice, &failure)
                  : sampler_next(side->sampler, side->workspace, row, false, choice, &failure)))
            return false;
        difference->drawn[i] = choice->certain ? choice->token : NO_TOKEN;
        followed.recorded = sides->row->recorded != NO_TOKEN ? sides->row->recorded : choice->token;
    }
    if (sides->row->recorded == NO_TOKEN && !choices[0].certain)
        sampler_lose_track(sides[1].sampler);
    difference->drawn_unknown = !choices[0].certain || !choices[1].certain;
    return true;
}

bool compare_sides(struct difference *difference) {
    *difference = (struct difference){.row = sides->row->number,
                                      .drawn = {NO_TOKEN, NO_TOKEN},
                                      .recorded = {sides[0].row->recorded, sides[1].row->recorded},
                                      .log_p = {NAN, NAN}};
    if (diff.vs ? compare_chains(difference) : compare_rows(difference))
        return true;
    inspector_skip_bad_row(&sides[0]);
    inspector_skip_bad_row(&sides[1]);
    return false;
}
