#include "sampler/history.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

static uint32_t smaller(uint64_t a, uint32_t b) {
    return a < b ? (uint32_t)a : b;
}

static uint32_t larger(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

static struct token_link *link_back(const struct history *history, const struct repeats *repeats,
                                    uint32_t distance) {
    return &repeats->links.at[(history->length - 1 - distance) & history->ring_mask];
}

static bool add_one(struct token_table *counts, int32_t token, struct error *error) {
    uint64_t *count = token_table_add(counts, token, error);
    if (count)
        ++*count;
    return count;
}

static bool count_newest(struct history *history, const struct history_plan *plan, int32_t token,
                         struct error *error) {
    if (plan->count_window > 0 && history->length > (uint64_t)plan->count_window) {
        int32_t leaving = history_back(history, (uint64_t)plan->count_window);
        if (--*token_table_find(&history->counts, leaving) == 0)
            token_table_remove(&history->counts, leaving);
    }
    return add_one(&history->counts, token, error) &&
           (!plan->counts_output || history->length <= history->prompt_length ||
            add_one(&history->output_counts, token, error));
}

static bool link_newest(const struct history *history, struct repeats *repeats, uint32_t window,
                        struct error *error) {
    if (history->length > window) {
        int32_t leaving = history_back(history, window);
        if (token_table_get(&repeats->latest, leaving) == history->length - window)
            token_table_remove(&repeats->latest, leaving);
    }
    uint64_t *latest = token_table_add(&repeats->latest, history_back(history, 0), error);
    if (!latest || !array_grow(&repeats->links, history->ring.count - repeats->links.count, error))
        return false;
    repeats->links.count = history->ring.count;
    *link_back(history, repeats, 0) =
        (struct token_link){.earlier = *latest ? (uint32_t)(history->length - *latest) : 0};
    *latest = history->length;
    return true;
}

bool history_push(struct history *history, const struct history_plan *plan, int32_t token,
                  struct error *error) {
    /* One more than the reach, for the token that leaves a window. */
    while (history->ring_mask < plan->reach)
        history->ring_mask = 2 * history->ring_mask + 1;
    if (history->length > history->ring_mask)
        history->ring.at[history->length & history->ring_mask] = token;
    else if (!ids_push(&history->ring, token, error))
        return false;
    history->length++;
    bool ok = plan->count_window == 0 || count_newest(history, plan, token, error);
    for (size_t i = 0; ok && i < REPEAT_SEARCHES; i++)
        if (plan->rules[i].window)
            ok = link_newest(history, &history->repeats[i], plan->rules[i].window, error);
    return ok;
}

/* Every token of the window follows a copy of length 0. */
static bool find_empty_copies(const struct history *history, struct repeats *repeats, uint32_t span,
                              struct error *error) {
    for (size_t i = 0; i < repeats->latest.count; i++) {
        struct token_entry entry = repeats->latest.at[i];
        if (history->length - entry.value < span &&
            !token_table_add(&repeats->found, entry.token, error))
            return false;
    }
    return true;
}

/* Finds earlier copies of the history's last tokens, by the Z algorithm run backwards. It visits
 * only the places where the newest token stood before, since no copy ends elsewhere. Inside the
 * match that reaches furthest back, a length starts from the one already found at the same offset.
 *
 * If two places have a copy of the longest length and the same token after it, the older one can
 * never change a result again. It is unlinked, so a text that loops costs no more as it grows. */
static bool find_copies(const struct history *history, struct repeats *repeats,
                        const struct repeat_rule *rule, uint32_t span, struct error *error) {
    uint32_t mirror = 0, reach = 0, distance = 0;
    struct token_link *newer = link_back(history, repeats, 0);
    for (uint32_t step = newer->earlier; step && (distance += step) < span;) {
        struct token_link *here = link_back(history, repeats, distance);
        uint32_t length = 1;
        if (distance < reach)
            length = larger(1, smaller(reach - distance,
                                       link_back(history, repeats, distance - mirror)->match));
        while (length < rule->longest && distance + length < span &&
               history_back(history, length) == history_back(history, distance + length))
            length++;
        if (distance + length >= reach) {
            mirror = distance;
            reach = distance + length;
        }
        uint64_t none = 0, *best = &none;
        if (length >= rule->shortest &&
            !(best = token_table_add(&repeats->found, history_back(history, distance - 1), error)))
            return false;
        bool redundant = *best == rule->longest && length == rule->longest;
        *best = larger((uint32_t)*best, length);
        here->match = redundant ? 0 : length;
        step = here->earlier;
        if (redundant)
            newer->earlier = step ? newer->earlier + step : 0;
        else
            newer = here;
    }
    return true;
}

bool history_search(struct history *history, const struct history_plan *plan, struct error *error) {
    for (size_t i = 0; i < REPEAT_SEARCHES; i++) {
        const struct repeat_rule *rule = &plan->rules[i];
        struct repeats *repeats = &history->repeats[i];
        uint32_t span = smaller(history->length, rule->window);
        token_table_clear(&repeats->found);
        if (span > 0 &&
            !((rule->shortest > 0 ||
               find_empty_copies(history, repeats, span - !rule->follows_nothing, error)) &&
              (rule->longest == 0 || find_copies(history, repeats, rule, span, error))))
            return false;
    }
    return true;
}

bool history_copy(struct history *copy, const struct history *history, struct error *error) {
    *copy = (struct history){.ring_mask = history->ring_mask,
                             .length = history->length,
                             .prompt_length = history->prompt_length,
                             .break_start = history->break_start,
                             .break_end = history->break_end};
    bool ok = array_copy(&copy->ring, &history->ring, error) &&
              token_table_copy(&copy->counts, &history->counts, error) &&
              token_table_copy(&copy->output_counts, &history->output_counts, error) &&
              token_table_copy(&copy->breaking, &history->breaking, error);
    for (size_t i = 0; ok && i < REPEAT_SEARCHES; i++) {
        struct repeats *to = &copy->repeats[i];
        const struct repeats *from = &history->repeats[i];
        ok = token_table_copy(&to->found, &from->found, error) &&
             token_table_copy(&to->latest, &from->latest, error) &&
             array_copy(&to->links, &from->links, error);
    }
    return ok;
}

void history_free(struct history *history) {
    ids_free(&history->ring);
    token_table_free(&history->counts);
    token_table_free(&history->output_counts);
    token_table_free(&history->breaking);
    for (size_t i = 0; i < REPEAT_SEARCHES; i++) {
        token_table_free(&history->repeats[i].found);
        token_table_free(&history->repeats[i].latest);
        free(history->repeats[i].links.at);
    }
    *history = (struct history){0};
}
