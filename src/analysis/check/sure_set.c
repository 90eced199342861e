#include "analysis/check/sure_set.h"

#include "analysis/check/list_faults.h"
#include "base/array.h"
#include "base/checked.h"

#include <math.h>
#include <stdlib.h>

bool perturbed_row_reserve(struct perturbed_row *perturbed, const struct row *row,
                           struct error *error) {
    return array_grow(&perturbed->memory, 2 * ((size_t)row->list->count + 1), error);
}

void perturbed_row_free(struct perturbed_row *perturbed) {
    free(perturbed->memory.at);
}

static int by_rank(const void *a, const void *b) {
    return ORDER(rank_of(*(const struct candidate *)a), rank_of(*(const struct candidate *)b));
}

/* An unlisted token ranks after the list, and has at most the mass of the rest. But a server lists
 * tied tokens as it likes, so it may win a tie with the last. */
static float unlisted_logit(const struct top_list *list, int direction) {
    float last = list->logits[list->count - 1];
    double error = rounding_error(list_rounding(list), last);
    bool lower = isfinite(list->recorded_logit) && list->recorded_logit < last - 2 * error;
    direction = lower ? -1 : direction;
    float logit = nextafterf((float)(last + 3 * direction * error), (float)direction * FLT_MAX);
    return list->rest_high > -INFINITY && list->rest_high < last
               ? fminf(logit, (float)list->rest_high)
               : logit;
}

/* ln(exp(whole) - exp(part)) */
static double log_less(double whole, double part) {
    return whole > part ? whole + log1p(-exp(part - whole)) : -INFINITY;
}

/* In the token's favour, those before it go down and those after it go up, which leaves the least
 * mass before it. The token itself moves furthest, so it passes any that it may be tied with. */
const struct row *row_perturbed(struct perturbed_row *perturbed, const struct row *row,
                                int32_t token, int direction) {
    const struct top_list *list = row->list;
    struct candidate *entries = perturbed->memory.at;
    struct list_rounding rounding = list_rounding(list);
    float own = row_logit(row, (uint32_t)token);
    bool sorted = true;
    uint32_t count = list->count;
    perturbed->list = *list;
    for (uint32_t i = 0; i < count; i++) {
        float logit = list->logits[i];
        int steps = list->ids[i] == token ? 3 : logit > own ? -1 : 1;
        entries[i] = (struct candidate){
            list->ids[i], (float)(logit + direction * steps * rounding_error(rounding, logit))};
    }
    if (own == -INFINITY) {
        own = unlisted_logit(list, direction);
        entries[count++] = (struct candidate){token, own};
        perturbed->list.rest_low = log_less(list->rest_low, own);
        perturbed->list.rest_high = log_less(list->rest_high, own);
    }
    for (uint32_t i = 1; i < count; i++)
        sorted &= by_rank(&entries[i - 1], &entries[i]) < 0;
    if (!sorted)
        qsort(entries, count, sizeof *entries, by_rank);
    int32_t *ids = (int32_t *)(entries + count);
    float *logits = (float *)(ids + count);
    for (uint32_t i = 0; i < count; i++) {
        ids[i] = entries[i].token;
        logits[i] = entries[i].logit;
    }
    perturbed->list.count = count;
    perturbed->list.ids = ids;
    perturbed->list.logits = logits;
    perturbed->row = *row;
    perturbed->row.list = &perturbed->list;
    return &perturbed->row;
}

static enum membership when_perturbed(const struct inspector *inspector,
                                      struct perturbed_row *perturbed, int32_t token, int direction,
                                      size_t steps) {
    struct error ignored;
    struct ranking *kept =
        sampler_kept(inspector->sampler, inspector->workspace,
                     row_perturbed(perturbed, inspector->row, token, direction), steps, &ignored);
    return kept ? listed_membership(kept, &inspector->workspace->certainty, token) : MAY_BE_KEPT;
}

/* Where some unlisted tokens may be kept, only a ban rules one of them out. */
bool certain_tokens_rules_out(const struct certain_tokens *set, const struct inspector *inspector,
                              struct perturbed_row *perturbed) {
    const struct sample_sampler *sampler = inspector->sampler;
    int32_t token = inspector->row->recorded;
    for (size_t i = 0; i < set->tokens.count; i++)
        if (set->tokens.at[i].token == token)
            return false;
    if (is_recorded_absent(inspector->row))
        return true;
    size_t steps = sampler->step_count;
    if (set->keeps_unlisted && is_recorded_unlisted(inspector->row))
        for (steps = 0;
             steps < sampler->step_count && stage_is(sampler->steps[steps], TRAIT_ADJUSTS);)
            steps++;
    return steps > 0 && when_perturbed(inspector, perturbed, token, 1, steps) == IS_DROPPED &&
           when_perturbed(inspector, perturbed, token, -1, steps) == IS_DROPPED;
}

/* The last listed token may have tied with an unlisted one, which the cut kept in its place. */
static bool is_on_edge(const struct certain_tokens *set, const struct inspector *inspector,
                       struct perturbed_row *perturbed, int32_t token) {
    const struct top_list *list = inspector->row->list;
    if (!set->keeps_unlisted && row_has_unlisted(inspector->row) &&
        row_logit(inspector->row, (uint32_t)token) == list->logits[list->count - 1])
        return true;
    return list->shifted && when_perturbed(inspector, perturbed, token, -1,
                                           inspector->sampler->step_count) != IS_KEPT;
}

static double weight_of(const struct certain_tokens *set, size_t from, size_t to) {
    double weight = 0, top = set->tokens.at->logit;
    for (size_t i = from; i < to; i++)
        weight += exp((set->tokens.at[i].logit - top) / set->temperature);
    return weight;
}

bool certain_tokens_find(struct certain_tokens *set, const struct inspector *inspector,
                         struct perturbed_row *perturbed, struct error *error) {
    const struct top_list *list = inspector->row->list;
    struct ranking *kept = inspector_kept(inspector, inspector->sampler->step_count, error);
    struct certainty certainty = inspector->workspace->certainty;
    *set = (struct certain_tokens){.level = SURE_OF_NOTHING, .tokens = set->tokens};
    set->tokens.count = 0;
    if (certainty.level == KEPT_SET_UNKNOWN)
        return true;
    if (!kept || !array_grow(&set->tokens, list->count, error) ||
        !perturbed_row_reserve(perturbed, inspector->row, error))
        return false;
    bool known = certainty.level == KEPT_SET_KNOWN;
    const struct candidate *tokens = set->tokens.at;
    uint32_t count = ranking_head(kept, list->count, set->tokens.at);
    uint32_t sure = known ? count : certainty.sure ? ranking_count_to(kept, certainty.sure) : 0;
    set->tokens.count = count;
    set->temperature = ranking_temperature(kept);
    set->keeps_unlisted = !known && certainty.unlisted_logit > -INFINITY;
    while (sure > 0 && is_on_edge(set, inspector, perturbed, tokens[sure - 1].token)) {
        set->on_edge = true;
        for (float edge = tokens[sure - 1].logit; sure > 0 && tokens[sure - 1].logit == edge;)
            sure--;
    }
    set->sure = sure;
    set->level = known && !set->on_edge ? SURE_OF_ALL : SURE_OF_SOME;
    double slack = exp(2 * rounding_error(list_rounding(list), list->logits[list->count - 1]) /
                       set->temperature);
    /* An engine may keep every token of a tie, so at an edge there is no upper bound. */
    set->others_least = known ? 0 : certainty.unlisted_least / slack;
    set->others_most = set->on_edge ? INFINITY
                       : known      ? 0
                               : (certainty.unlisted_most + weight_of(set, sure, count)) * slack;
    return true;
}

void certain_tokens_free(struct certain_tokens *set) {
    free(set->tokens.at);
}

/* Moves the sure tokens outside these places to the others. They are still surely kept. */
static void narrow(struct certain_tokens *set, uint32_t first, uint32_t count) {
    struct candidate *tokens = set->tokens.at;
    double moved = weight_of(set, 0, first) + weight_of(set, first + count, set->sure);
    double scale =
        count ? exp(((double)tokens->logit - tokens[first].logit) / set->temperature) : 1;
    set->others_least = (set->others_least + moved) * scale;
    set->others_most = (set->others_most + moved) * scale;
    memmove(tokens, tokens + first, count * sizeof *tokens);
    set->tokens.count = set->sure = count;
    set->level = SURE_OF_SOME;
}

/* XTC drops the leading tokens, so the shared ones are a run that starts where `b` does. */
void certain_tokens_intersect(struct certain_tokens *a, struct certain_tokens *b) {
    uint32_t first = 0, count = 0;
    while (first < a->sure && a->tokens.at[first].token != b->tokens.at->token)
        first++;
    while (a->temperature == b->temperature && first + count < a->sure && count < b->sure &&
           rank_of(a->tokens.at[first + count]) == rank_of(b->tokens.at[count]))
        count++;
    narrow(a, first, count);
    narrow(b, 0, count);
}

void certain_tokens_outside(const struct certain_tokens *set, double *least, double *most) {
    double inside = weight_of(set, 0, set->sure);
    *least = set->sure ? 1 - inside / (inside + set->others_least) : 0;
    *most = set->sure ? 1 - inside / (inside + set->others_most) : 1;
}

void certain_tokens_load(const struct certain_tokens *set, struct ranking *ranking) {
    ranking_load_list(ranking, set->tokens.at, set->sure);
    ranking_set_temperature(ranking, set->temperature);
}

uint32_t list_length_needed(const struct inspector *inspector) {
    const struct certainty *certainty = &inspector->workspace->certainty;
    struct error ignored;
    uint32_t enough = 0;
    for (size_t steps = 1; steps <= inspector->sampler->step_count; steps++) {
        if (!inspector_kept(inspector, steps, &ignored) || certainty->level != KEPT_SET_BOUNDED)
            break;
        enough = certainty->enough;
    }
    return enough;
}
