/* --top: makes a partial row of the leading tokens of a row. */
#include "dump/dump.h"
#include "lib/rules.h"

#include <math.h>
#include <stdlib.h>

/* Far more than the relative error of a sum of weights, 1e-13, and far less than a truncation
 * can see. Bounds are multiples of it, so they seldom show the last bits, in which kernels differ.
 */
#define STEP 0x1p-36

/* Bounds on largest + ln(weight). For a huge logit, the rounding of that sum is the main error. */
static double log_mass_low(double largest, double weight) {
    double low = nextafter(largest + log(weight), -INFINITY);
    return fmax(largest, (floor(low / STEP) - 1) * STEP);
}

static double log_mass_high(double largest, double weight) {
    return (ceil(nextafter(largest + log(weight), INFINITY) / STEP) + 1) * STEP;
}

double list_missing_mass(const struct top_list *list) {
    if (!list->count || list->rest_high == INFINITY)
        return 1;
    double origin = list->shifted ? 0 : list->logits[0], listed = 0;
    for (uint32_t i = 0; i < list->count; i++)
        listed += exp(list->logits[i] - origin);
    return list->shifted ? fmax(0, 1 - listed) : 1 / (1 + listed * exp(origin - list->rest_high));
}

/* Adds the tokens after the first `count` to the rest. */
static struct top_list shorter_list(const struct top_list *given, uint32_t count) {
    struct top_list list = *given;
    double largest = list.logits[count], weight = 0;
    for (uint32_t i = list.count; i-- > count;)
        weight += exp(list.logits[i] - largest);
    double error = list.count * 0x1p-52;
    double origin = fmax(largest, list.rest_low);
    list.rest_low = log_mass_low(origin, (1 - error) * weight * exp(largest - origin) +
                                             exp(list.rest_low - origin));
    origin = fmax(largest, list.rest_high);
    if (origin < INFINITY)
        list.rest_high = log_mass_high(origin, (1 + error) * weight * exp(largest - origin) +
                                                   exp(list.rest_high - origin));
    list.count = count;
    return list;
}

/* The ranking holds the row. The rest is summed on a scale of its own, so it cannot underflow. */
static bool list_head(struct top_n_recorder *top, const struct row *row, uint32_t count,
                      struct error *error) {
    if (!array_grow(&top->memory, (2 * (size_t)count + 1) * sizeof(struct candidate), error))
        return false;
    struct candidate *head = (struct candidate *)top->memory.at;
    int32_t *ids = (int32_t *)(head + count + 1);
    float *logits = (float *)(ids + count);
    uint32_t found = ranking_head(top->ranking, count + 1, head);
    top->list = (struct top_list){.count = found < count ? found : count,
                                  .ids = ids,
                                  .logits = logits,
                                  .rest_low = -INFINITY,
                                  .rest_high = -INFINITY};
    for (uint32_t i = 0; i < top->list.count; i++) {
        ids[i] = head[i].token;
        logits[i] = row_logit(row, (uint32_t)ids[i]); /* the row has the sign of a 0 */
    }
    if (found <= count)
        return true;
    ranking_drop_before(top->ranking, rank_of(head[count]));
    if (top->rough)
        ranking_estimate_total(top->ranking);
    double weight = ranking_weight_to(top->ranking, RANK_LAST);
    /* The weight is at least 1, so the extra tenth covers ESTIMATE_FLOOR. */
    double off = top->rough ? 1.1 * ESTIMATE_ERROR * weight : 0;
    ranking_forget_estimate(top->ranking);
    top->list.rest_low = log_mass_low(head[count].logit, weight - off);
    top->list.rest_high = log_mass_high(head[count].logit, weight + off);
    return true;
}

/* NaN if the row does not have it. */
static float logit_of(const struct row *row, int32_t token) {
    float logit = row_logit(row, (uint32_t)token);
    if (!row->list || logit > -INFINITY)
        return logit;
    return token == row->recorded ? row->list->recorded_logit : NAN;
}

/* Lists the first `count` tokens, with `token` as the recorded one. A row with no more tokens than
 * that is left as it is, and so is a bad row, which must stay as evidence. */
static bool shorten(struct top_n_recorder *top, struct row *row, uint32_t count, int32_t token,
                    struct error *error) {
    struct row given = *row;
    struct error bad_row;
    if (!count || count >= (row->list ? row->list->count : row->size))
        return true;
    if (!row->list && !top->ranking && !(top->ranking = ranking_new(row->size, NULL, error)))
        return false;
    if (row->list)
        top->list = shorter_list(row->list, count);
    else if (!ranking_load(top->ranking, row, &bad_row))
        return true;
    else if (!list_head(top, row, count, error))
        return false;
    row->logits = NULL;
    row->list = &top->list;
    row->recorded = token;
    bool unlisted = token != NO_TOKEN && row_logit(row, (uint32_t)token) == -INFINITY;
    top->list.recorded_logit = unlisted ? logit_of(&given, token) : NAN;
    top->list.missing_mass = list_missing_mass(&top->list);
    return true;
}

enum {
    AUTO_LEAST = 20,     /* enough for check and explain to be useful */
    CHEAP_DETAIL = 1024, /* a list may grow to this just to make `kept` and `p` certain */
    HALVINGS = 3,        /* after doubling, so that a list is at most an eighth too long */
};

/* Whether a replay is certain of this row, and stays so for the rows after it. */
static bool is_certain(const struct top_n_recorder *top, struct row row, int32_t token,
                       bool detail) {
    const struct draw_state *now = &top->replay->now, *drawn = &top->replay->drawn;
    struct choice choice;
    struct error ignored;
    row.recorded = token;
    return sampler_draw(top->replay, top->workspace, &row, detail, &choice, &ignored) &&
           choice.certain && drawn->state_unknown == now->state_unknown &&
           drawn->generator_unknown == now->generator_unknown &&
           (!top->any_seed || top->workspace->certainty.level == KEPT_SET_KNOWN);
}

/* A search for the shortest list that is enough. */
struct search {
    struct top_n_recorder *top;
    const struct row *row;
    int32_t token;
    bool detail;
    uint32_t too_few, enough; /* 0 until one is found */
};

static bool try_count(struct search *search, uint32_t count, struct error *error) {
    struct row row = *search->row;
    if (!shorten(search->top, &row, count, search->token, error))
        return false;
    if (is_certain(search->top, row, search->token, search->detail))
        search->enough = count;
    else
        search->too_few = count;
    return true;
}

static bool find_count(struct search *search, uint32_t most, struct error *error) {
    for (uint32_t count = AUTO_LEAST; !search->enough && search->too_few < most; count *= 2)
        if (!try_count(search, count < most ? count : most, error))
            return false;
    for (int i = 0; i < HALVINGS && search->too_few && search->enough > search->too_few + 1; i++)
        if (!try_count(search, (search->too_few + search->enough) / 2, error))
            return false;
    return true;
}

/* A list of more than a third of the tokens would save little beside the whole row. */
static bool shorten_for_replay(struct top_n_recorder *top, struct row *row, int32_t token,
                               struct error *error) {
    uint32_t most = row->size / 3 > AUTO_LEAST ? row->size / 3 : AUTO_LEAST;
    struct search detailed = {top, row, token, .detail = true};
    struct search plain = {top, row, token, .detail = false};
    if (row->list || !is_certain(top, *row, token, false))
        return true;
    return find_count(&detailed, most < CHEAP_DETAIL ? most : CHEAP_DETAIL, error) &&
           (detailed.enough || find_count(&plain, most, error)) &&
           shorten(top, row, detailed.enough ? detailed.enough : plain.enough, token, error);
}

enum { BOUNDED_FIRST = 64, BOUNDED_GROWTH = 8, BOUNDED_SHARE = 64 };

/* If it sets `*drawn`, the replay has drawn from the row as it is left. */
static bool shorten_bounded(struct top_n_recorder *top, struct row *row, int32_t token, bool *drawn,
                            struct error *error) {
    const struct sample_sampler *replay = top->replay;
    const struct certainty *kept = &top->workspace->certainty;
    const struct row whole = *row;
    uint32_t most = max_u32(row->size / BOUNDED_SHARE, CHEAP_DETAIL);
    double k = replay->settings.value[PARAM_TOP_K];
    bool lost = replay->now.state_unknown || replay->now.generator_unknown;
    /* Top-p on a whole row takes the engine far longer than any search of ours. */
    bool has_time = k <= 0 && settings_stage_on(&replay->settings, STAGE_TOP_P);
    bool retries = !lost && (has_time || top->may_retry);
    uint32_t count = max_u32(k < most ? (uint32_t)fmin(1.5 * fmax(k, 0), most) : 0,
                             retries ? BOUNDED_FIRST : top->count);
    for (;; count = min_u32(count * BOUNDED_GROWTH, most), top->retries++) {
        *row = whole;
        if (!shorten(top, row, count, token, error))
            return false;
        if ((*drawn = is_certain(top, *row, token, false)))
            return true;
        if (!retries || count == most)
            break;
    }
    bool stays_whole = whole.size <= 2 * most || (!lost && kept->holds_kept && top->may_be_whole);
    if ((*drawn = !stays_whole && count == top->count))
        return true;
    *row = whole;
    return stays_whole || shorten(top, row, top->count, token, error);
}

bool top_shorten(struct top_n_recorder *top, struct row *row, int32_t token, struct error *error) {
    row->unmasked = NULL;
    if (!top->replay)
        return shorten(top, row, top->count, token, error);
    if (row->masked_by > MASKED_BY_REFUSAL) /* nothing was drawn from it */
        return shorten(top, row, AUTO_LEAST, token, error);
    bool drawn = false;
    if (!(top->bounded ? shorten_bounded(top, row, token, &drawn, error)
                       : shorten_for_replay(top, row, token, error)))
        return false;
    if (drawn && token != NO_TOKEN)
        return sampler_accept(top->replay, token, true, error);
    struct row replayed = *row;
    struct choice choice;
    struct error bad_row;
    replayed.recorded = token;
    sampler_next(top->replay, top->workspace, &replayed, false, &choice, &bad_row);
    return true;
}

void top_n_recorder_free(struct top_n_recorder *top) {
    ranking_free(top->ranking);
    free(top->memory.at);
    *top = (struct top_n_recorder){0};
}
