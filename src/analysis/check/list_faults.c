#include "analysis/check/list_faults.h"

#include "analysis/partial_row.h"
#include "analysis/stage_facts.h"

#include <math.h>

/* A model's own probabilities fall off gradually. A list has been cut if it holds all the mass, and
 * its last token has this many times the mass that rounding could hide. */
#define STEEP_END 30

/* A model's own tail soon outweighs a few tokens. If in this many rows it never outweighs the rest
 * of a top-k that is at most NEAR_TOP_K times the list's length, that cut has probably been made.
 */
enum { ROWS_FOR_TOP_K = 30, NEAR_TOP_K = 4 };

/* The reader has widened the bound on the rest by the error of the values, so the bound shows
 * their mean error, as from few decimals. bf16 and f16 show in a float's last bits, which are 0. */
struct list_rounding list_rounding(const struct top_list *list) {
    if (!list->shifted)
        return (struct list_rounding){0, 0};
    uint32_t any = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        uint32_t bits;
        memcpy(&bits, &list->logits[i], sizeof bits);
        any |= bits;
    }
    double mean = list->rest_high < 0
                      ? list->logits[0] + log(list_weight(list) / -expm1(list->rest_high))
                      : 0;
    double relative = any & 0x1FFF ? 0x1p-22 : any & 0xFFFF ? 0x1p-11 : 0x1p-8;
    return (struct list_rounding){fmax(mean, 0x1p-16), relative};
}

double rounding_error(struct list_rounding rounding, float value) {
    return rounding.absolute + rounding.relative * fabsf(value);
}

bool is_recorded_unlisted(const struct row *row) {
    return row->list && row_logit(row, (uint32_t)row->recorded) == -INFINITY;
}

/* Among log-probabilities, -inf also stands for a token too unlikely to be given a figure. */
bool is_recorded_absent(const struct row *row) {
    return is_recorded_unlisted(row) && !row->list->shifted &&
           (row->list->rest_high == -INFINITY || row->list->recorded_logit == -INFINITY);
}

static void tally_add(struct row_tally *tally, uint64_t row) {
    if (tally->count < NAMED_ROWS)
        tally->first[tally->count] = row;
    tally->count++;
}

static void tally_move(struct row_tally *to, struct row_tally *from) {
    uint64_t count = to->count + from->count;
    for (uint64_t i = 0; i < from->count && i < NAMED_ROWS; i++)
        tally_add(to, from->first[i]);
    to->count = count;
    from->count = 0;
}

static bool could_be_kept(const struct settings *settings, const struct top_list *list) {
    const double *value = settings->value;
    double temperature = fmin(value[PARAM_TEMP], 1);
    if (temperature == 0)
        return list->count == 1;
    return (value[PARAM_TOP_K] <= 0 || list->count <= value[PARAM_TOP_K]) &&
           list->logits[list->count - 1] - list->logits[0] >=
               log(value[PARAM_MIN_P]) / temperature - 0.01;
}

static void look_for_cut(struct list_faults *faults, const struct settings *settings,
                         const struct row *row) {
    const struct top_list *list = row->list;
    double last = list->logits[list->count - 1], k = settings->value[PARAM_TOP_K];
    bool complete = list->rest_low == -INFINITY && list->rest_high < INFINITY;
    if (list->count > faults->longest) {
        faults->longest = list->count;
        tally_move(&faults->rows[LISTS_END_EARLY], &faults->ended);
    }
    if (complete && last > list->rest_high + log(STEEP_END))
        tally_add(list->count < faults->longest ? &faults->rows[LISTS_END_EARLY] : &faults->ended,
                  row->number);
    if (!could_be_kept(settings, list))
        return;
    faults->complete += complete;
    faults->within_top_k +=
        k > 0 && k <= NEAR_TOP_K * list->count && list->rest_low <= last + log(k - list->count);
}

bool list_faults_add(struct list_faults *faults, const struct sample_sampler *sampler,
                     const struct row *row) {
    const struct top_list *list = row->list;
    if (list->count == 0)
        return false;
    float last = list->logits[list->count - 1];
    faults->lists++;
    if (list->shifted && list->count == 1 && list->ids[0] == row->recorded)
        tally_add(&faults->only_chosen, row->number);
    enum list_fault fault =
        list->after_chain ? LISTS_SAID_CHAINED
        : list->overfull  ? LISTS_OVERFULL
        : list->recorded_logit > last + 2 * rounding_error(list_rounding(list), last)
            ? LISTS_SKIP_TOKEN
            : LIST_FAULT_COUNT;
    if (fault < LIST_FAULT_COUNT)
        tally_add(&faults->rows[fault], row->number);
    else if (list->shifted)
        look_for_cut(faults, &sampler->settings, row);
    return fault < LIST_FAULT_COUNT;
}

static bool cuts(const struct sample_sampler *sampler) {
    for (size_t i = 0; i < sampler->step_count; i++)
        if (!stage_is(sampler->steps[i], TRAIT_MASKS) &&
            stage_can_drop(&sampler->settings, sampler->steps[i]))
            return true;
    return false;
}

bool list_faults_finish(struct list_faults *faults, const struct sample_sampler *sampler,
                        bool accused) {
    bool all_complete = faults->complete == faults->lists && faults->ended.count && cuts(sampler);
    bool all_within = faults->within_top_k == faults->lists && faults->lists >= ROWS_FOR_TOP_K;
    if (accused && faults->only_chosen.count == faults->lists)
        faults->rows[LISTS_ONLY_CHOSEN] = faults->only_chosen;
    if (!faults->rows[LISTS_END_EARLY].count && (all_complete || (accused && all_within)))
        faults->rows[LISTS_MATCH_CUT].count = faults->lists;
    for (enum list_fault fault = 0; fault < LIST_FAULT_COUNT; fault++)
        if (faults->rows[fault].count)
            return true;
    return false;
}
