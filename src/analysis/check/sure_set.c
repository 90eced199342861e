#include "analysis/check/sure_set.h"

#include "analysis/check/list_faults.h"
#include "base/array.h"
#include "base/checked.h"

#include <math.h>
#include <stdlib.h>

bool nudged_row_reserve(struct nudged_row *nudged, const struct row *row, struct error *error) {
    return array_grow(&nudged->memory, 2 * ((size_t)row->list->count + 1), error);
}

void nudged_row_free(struct nudged_row *nudged) {
    free(nudged->memory.at);
}

static int by_rank(const void *a, const void *b) {
    return ORDER(rank_of(*(const struct candidate *)a), rank_of(*(const struct candidate *)b));
}

/* A server lists tied tokens as it likes, so an unlisted token may win a tie with the last. */
static float best_unlisted_logit(const struct top_list *list, int direction) {
    float last = list->logits[list->count - 1];
    bool lower = isfinite(list->recorded_logit) && list->recorded_logit < last;
    return nextafterf(last, lower || direction < 0 ? -FLT_MAX : FLT_MAX);
}

/* In the token's favour, those before it go down and those after it go up, which leaves the least
 * mass before it. The token itself moves furthest, so it passes any that it may be tied with. */
const struct row *row_nudged(struct nudged_row *nudged, const struct row *row, int32_t token,
                             int direction) {
    const struct top_list *list = row->list;
    struct candidate *entries = nudged->memory.at;
    struct list_rounding rounding = list_rounding(list);
    float own = list_logit(list, token);
    bool sorted = true;
    uint32_t count = list->count;
    nudged->list = *list;
    for (uint32_t i = 0; i < count; i++) {
        float logit = list->logits[i];
        int steps = list->ids[i] == token ? 3 : logit > own ? -1 : 1;
        entries[i] = (struct candidate){
            list->ids[i], (float)(logit + direction * steps * rounding_error(rounding, logit))};
    }
    if (own == -INFINITY) {
        own = best_unlisted_logit(list, direction);
        bool far_down = list->recorded_logit < own - 4 * rounding_error(rounding, own) &&
                        isfinite(list->recorded_logit);
        own += (float)((far_down ? -3 : 3 * direction) * rounding_error(rounding, own));
        entries[count++] = (struct candidate){token, own};
        nudged->list.rest_low =
            list->rest_low > own ? list->rest_low + log1p(-exp(own - list->rest_low)) : -INFINITY;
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
    nudged->list.count = count;
    nudged->list.ids = ids;
    nudged->list.logits = logits;
    nudged->row = *row;
    nudged->row.logits = NULL;
    nudged->row.list = &nudged->list;
    return &nudged->row;
}

enum fate { SURELY_DROPPED, MAYBE_KEPT, SURELY_KEPT };

static enum fate fate_when_nudged(struct probe *probe, struct nudged_row *nudged, int32_t token,
                                  int direction) {
    const struct certainty *certainty = &probe->workspace->certainty;
    struct error ignored;
    struct ranking *kept = sampler_kept(probe->sampler, probe->workspace,
                                        row_nudged(nudged, probe->row, token, direction),
                                        probe->sampler->step_count, &ignored);
    if (!kept || certainty->level == KEPT_SET_UNKNOWN)
        return MAYBE_KEPT;
    if (ranking_logit(kept, token) == -INFINITY)
        return SURELY_DROPPED;
    return certainty->level == KEPT_SET_KNOWN || ranking_rank(kept, token) <= certainty->sure
               ? SURELY_KEPT
               : MAYBE_KEPT;
}

bool is_surely_dropped(struct probe *probe, struct nudged_row *nudged, int32_t token) {
    return list_rules_out(probe->row->list, token) ||
           (fate_when_nudged(probe, nudged, token, 1) == SURELY_DROPPED &&
            fate_when_nudged(probe, nudged, token, -1) == SURELY_DROPPED);
}

/* `ends_in_list`: no unlisted token is kept, unless it wins a tie. */
static bool is_on_edge(struct probe *probe, struct nudged_row *nudged, int32_t token,
                       bool ends_in_list) {
    const struct top_list *list = probe->row->list;
    if (ends_in_list && list->rest_high > -INFINITY &&
        list_logit(list, token) == list->logits[list->count - 1])
        return true;
    return list->shifted && fate_when_nudged(probe, nudged, token, -1) != SURELY_KEPT;
}

static double weight_of(const struct sure_set *set, size_t from, size_t to) {
    double weight = 0, top = set->tokens.at->logit;
    for (size_t i = from; i < to; i++)
        weight += exp((set->tokens.at[i].logit - top) / set->temperature);
    return weight;
}

bool sure_set_find(struct sure_set *set, struct probe *probe, struct nudged_row *nudged,
                   struct error *error) {
    const struct top_list *list = probe->row->list;
    struct ranking *kept = probe_kept(probe, probe->sampler->step_count, error);
    struct certainty certainty = probe->workspace->certainty;
    *set = (struct sure_set){.level = SURE_OF_NOTHING, .tokens = set->tokens};
    set->tokens.count = 0;
    if (certainty.level == KEPT_SET_UNKNOWN)
        return true;
    if (!kept || !array_grow(&set->tokens, list->count, error) ||
        !nudged_row_reserve(nudged, probe->row, error))
        return false;
    bool known = certainty.level == KEPT_SET_KNOWN;
    const struct candidate *tokens = set->tokens.at;
    uint32_t count = ranking_head(kept, list->count, set->tokens.at);
    uint32_t sure = known ? count : certainty.sure ? ranking_count_to(kept, certainty.sure) : 0;
    set->tokens.count = count;
    set->temperature = ranking_temperature(kept);
    while (sure > 0 && is_on_edge(probe, nudged, tokens[sure - 1].token,
                                  known || certainty.unlisted_logit == -INFINITY)) {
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

void sure_set_free(struct sure_set *set) {
    free(set->tokens.at);
}

/* Moves the sure tokens outside these places to the others. They are still surely kept. */
static void narrow(struct sure_set *set, uint32_t first, uint32_t count) {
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
void sure_sets_intersect(struct sure_set *a, struct sure_set *b) {
    uint32_t first = 0, count = 0;
    while (first < a->sure && a->tokens.at[first].token != b->tokens.at->token)
        first++;
    while (a->temperature == b->temperature && first + count < a->sure && count < b->sure &&
           rank_of(a->tokens.at[first + count]) == rank_of(b->tokens.at[count]))
        count++;
    narrow(a, first, count);
    narrow(b, 0, count);
}

void sure_set_outside(const struct sure_set *set, double *least, double *most) {
    double inside = weight_of(set, 0, set->sure);
    *least = set->sure ? 1 - inside / (inside + set->others_least) : 0;
    *most = set->sure ? 1 - inside / (inside + set->others_most) : 1;
}

void sure_set_load(const struct sure_set *set, struct ranking *ranking) {
    ranking_load_list(ranking, set->tokens.at, set->sure);
    ranking_set_temperature(ranking, set->temperature);
}

bool sure_set_has(const struct sure_set *set, int32_t token) {
    for (size_t i = 0; i < set->tokens.count; i++)
        if (set->tokens.at[i].token == token)
            return true;
    return false;
}

uint32_t list_length_needed(const struct probe *probe) {
    const struct certainty *certainty = &probe->workspace->certainty;
    struct error ignored;
    uint32_t enough = 0;
    for (size_t steps = 1; steps <= probe->sampler->step_count; steps++) {
        if (!probe_kept(probe, steps, &ignored) || certainty->level != KEPT_SET_BOUNDED)
            break;
        enough = certainty->enough;
    }
    return enough;
}
