#include "sampler/history.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

/* In steps along the links: what one search may take, and what all of them may take beyond that,
 * for each token of the window, before an automaton is built. */
enum { STEPS_ALLOWED = 128, STEPS_TO_INDEX = 32 };

static uint32_t smaller(uint64_t a, uint32_t b) {
    return a < b ? (uint32_t)a : b;
}

static uint32_t larger(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

static uint32_t *link_back(const struct history *history, const struct repeats *repeats,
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
    *link_back(history, repeats, 0) = *latest ? (uint32_t)(history->length - *latest) : 0;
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

static bool links_are_too_slow(const struct repeats *repeats, uint32_t span) {
    return repeats->debt > (uint64_t)span * STEPS_TO_INDEX;
}

/* Visits the places where the newest token stood before, since no copy ends elsewhere. It stops
 * short if that is too slow. */
static bool search_links(const struct history *history, struct repeats *repeats,
                         const struct repeat_rule *rule, uint32_t span, struct error *error) {
    /* A row has a logit for each different token, so a step for each adds little to its cost. */
    repeats->debt -= smaller(repeats->debt, STEPS_ALLOWED + (uint32_t)repeats->latest.count);
    for (uint32_t distance = 0, step; (step = *link_back(history, repeats, distance)) &&
                                      (distance += step) < span &&
                                      !links_are_too_slow(repeats, span);) {
        uint32_t length = 1;
        while (length < rule->longest && distance + length < span &&
               history_back(history, length) == history_back(history, distance + length))
            length++;
        repeats->debt += length;
        if (length < rule->shortest)
            continue;
        uint64_t *best =
            token_table_add(&repeats->found, history_back(history, distance - 1), error);
        if (!best)
            return false;
        *best = larger((uint32_t)*best, length);
    }
    return true;
}

static uint64_t tokens_not_indexed(const struct history *history, const struct repeats *repeats) {
    return history->length - repeats->origin - repeats->automaton.length;
}

static bool search_automaton(const struct history *history, struct repeats *repeats,
                             const struct repeat_rule *rule, uint32_t span, struct error *error) {
    struct suffix_automaton *automaton = &repeats->automaton;
    if (!automaton->length)
        repeats->origin = history->length - span;
    for (uint64_t left = tokens_not_indexed(history, repeats); left > 0; left--) {
        if (!automaton_push(automaton, history_back(history, left - 1), error)) {
            automaton_free(automaton);
            return false;
        }
    }
    return automaton_search(automaton, span, larger(rule->shortest, 1), rule->longest,
                            &repeats->found, error);
}

/* Finds earlier copies of the history's last tokens. In ordinary text, a search along the links is
 * short and needs little memory. In a loop, or among few different tokens, it grows with the text.
 * The automaton takes over once those searches have cost too much. */
static bool find_copies(const struct history *history, struct repeats *repeats,
                        const struct repeat_rule *rule, uint32_t span, struct error *error) {
    /* An automaton cannot forget a token, so it is dropped when half of its text is too old. */
    if (repeats->automaton.length &&
        (repeats->automaton.length >= 2 * span || tokens_not_indexed(history, repeats) > span))
        automaton_free(&repeats->automaton);
    if (!repeats->automaton.length) {
        if (!search_links(history, repeats, rule, span, error))
            return false;
        if (!links_are_too_slow(repeats, span))
            return true;
        repeats->debt = 0;
        token_table_clear(&repeats->found);
    }
    return search_automaton(history, repeats, rule, span, error);
}

bool history_search(struct history *history, const struct history_plan *plan, struct error *error) {
    for (size_t i = 0; i < REPEAT_SEARCHES; i++) {
        const struct repeat_rule *rule = &plan->rules[i];
        struct repeats *repeats = &history->repeats[i];
        uint32_t span = smaller(history->length, rule->window);
        token_table_clear(&repeats->found);
        if (span == 0)
            continue;
        if ((rule->longest > 0 && !find_copies(history, repeats, rule, span, error)) ||
            (rule->shortest == 0 &&
             !find_empty_copies(history, repeats, span - !rule->follows_nothing, error)))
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
        to->debt = from->debt;
        to->origin = from->origin;
        ok = automaton_copy(&to->automaton, &from->automaton, error) &&
             token_table_copy(&to->found, &from->found, error) &&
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
        automaton_free(&history->repeats[i].automaton);
    }
    *history = (struct history){0};
}
