/* The tokens so far: their counts, and the search for repeats. */
#include "lib/rules.h"

#include <stdlib.h>

static uint32_t *bucket_of(const struct token_table *table, int32_t token) {
    return &table->buckets[(uint64_t)((uint32_t)token * 0x9E3779B1U) * table->capacity >> 32];
}

/* The link that leads to the token, or the 0 that ends its bucket. */
static uint32_t *link_to(const struct token_table *table, int32_t token) {
    uint32_t *link = bucket_of(table, token);
    while (*link && table->at[*link - 1].token != token)
        link = &table->at[*link - 1].next;
    return link;
}

/* Counts from 1, so 0 means that the token is not there. */
static uint32_t token_place(const struct token_table *table, int32_t token) {
    return table->count ? *link_to(table, token) : 0;
}

uint64_t *token_table_find(const struct token_table *table, int32_t token) {
    uint32_t place = token_place(table, token);
    return place ? &table->at[place - 1].value : NULL;
}

static void link_entry(struct token_table *table, size_t index) {
    uint32_t *bucket = bucket_of(table, table->at[index].token);
    table->at[index].next = *bucket;
    *bucket = (uint32_t)index + 1;
}

static bool token_table_grow(struct token_table *table, struct error *error) {
    size_t capacity = table->capacity ? 2 * table->capacity : 16;
    uint32_t *buckets = calloc(capacity, sizeof *buckets);
    if (!buckets ||
        !array_reserve(&table->at, &table->capacity, capacity, sizeof *table->at, error)) {
        free(buckets);
        return fail_memory(error);
    }
    free(table->buckets);
    table->buckets = buckets;
    for (size_t i = 0; i < table->count; i++)
        link_entry(table, i);
    return true;
}

uint64_t *token_table_add(struct token_table *table, int32_t token, struct error *error) {
    uint32_t place = token_place(table, token);
    if (place)
        return &table->at[place - 1].value;
    if ((!table->at || table->count == table->capacity) && !token_table_grow(table, error))
        return NULL;
    table->at[table->count] = (struct token_entry){.token = token};
    link_entry(table, table->count);
    return &table->at[table->count++].value;
}

/* The token must be there. */
static void token_table_remove(struct token_table *table, int32_t token) {
    uint32_t *link = link_to(table, token);
    uint32_t place = *link;
    *link = table->at[place - 1].next;
    if (place == table->count--)
        return;
    *link_to(table, table->at[table->count].token) = place;
    table->at[place - 1] = table->at[table->count];
}

void token_table_clear(struct token_table *table) {
    while (table->count)
        *bucket_of(table, table->at[--table->count].token) = 0;
}

/* `copy` must be empty. */
static bool token_table_copy(struct token_table *copy, const struct token_table *table,
                             struct error *error) {
    for (size_t i = 0; i < table->count; i++) {
        uint64_t *value = token_table_add(copy, table->at[i].token, error);
        if (!value)
            return false;
        *value = table->at[i].value;
    }
    return true;
}

void token_table_free(struct token_table *table) {
    free(table->at);
    free(table->buckets);
    *table = (struct token_table){0};
}

/* A suffix automaton (Blumer et al., 1985). A state stands for the strings that end at the same
 * places of the text, and an edge for a token that has followed them. A state's link leads to their
 * shorter suffixes, so the links form a tree.
 *
 * A new token is the latest end of every state from the whole text's up to the root. That path may
 * be as long as the text, so the tree is kept as a link-cut tree (Sleator and Tarjan, 1983): it is
 * split into paths whose states have the same latest end, and each path is a splay tree. */

enum { ROOT_STATE = 1 };
enum side { SHORTER, LONGER };

struct suffix_state {
    uint32_t length; /* of its longest string */
    uint32_t link;
    uint32_t first_edge, edge_count;
    uint32_t child[2];   /* in its splay tree, by side */
    uint32_t parent;     /* in that tree; at the top, the link that leaves the path */
    uint32_t latest_end; /* of the path, counting from 1; valid only at the top */
};

struct suffix_edge {
    int32_t token;
    uint32_t from, to;
    uint32_t next; /* of the same state */
};

static bool is_top(const struct suffix_state *states, uint32_t state) {
    const struct suffix_state *parent = &states[states[state].parent];
    return parent->child[SHORTER] != state && parent->child[LONGER] != state;
}

static enum side side_of(const struct suffix_state *states, uint32_t state) {
    return states[states[state].parent].child[LONGER] == state ? LONGER : SHORTER;
}

static void attach(struct suffix_state *states, uint32_t parent, enum side side, uint32_t child) {
    states[parent].child[side] = child;
    if (child)
        states[child].parent = parent;
}

static void rotate_up(struct suffix_state *states, uint32_t state) {
    uint32_t parent = states[state].parent, grandparent = states[parent].parent;
    enum side side = side_of(states, state), other = side == LONGER ? SHORTER : LONGER;
    if (!is_top(states, parent))
        states[grandparent].child[side_of(states, parent)] = state;
    states[state].parent = grandparent;
    states[state].latest_end = states[parent].latest_end;
    attach(states, parent, side, states[state].child[other]);
    attach(states, state, other, parent);
}

/* Brings a state to the top of its splay tree. */
static void splay(struct suffix_state *states, uint32_t state) {
    while (!is_top(states, state)) {
        uint32_t parent = states[state].parent;
        if (!is_top(states, parent))
            rotate_up(states, side_of(states, parent) == side_of(states, state) ? parent : state);
        rotate_up(states, state);
    }
}

/* Makes one path from the state to the root, and gives it a new end. */
static void mark_end(struct suffix_state *states, uint32_t state, uint32_t end) {
    for (uint32_t below = 0; state; below = state, state = states[state].parent) {
        splay(states, state);
        states[states[state].child[LONGER]].latest_end = states[state].latest_end;
        states[state].child[LONGER] = below;
        states[state].latest_end = end;
    }
}

/* The slot that holds this edge, or the empty one where it belongs. */
static uint32_t *slot_of(const struct suffix_automaton *automaton, uint32_t from, int32_t token) {
    for (uint64_t i = draw_mix((uint64_t)from << 32 | (uint32_t)token);; i++) {
        uint32_t *slot = &automaton->slots.at[i & (automaton->slots.count - 1)];
        const struct suffix_edge *edge = &automaton->edges.at[*slot];
        if (!*slot || (edge->from == from && edge->token == token))
            return slot;
    }
}

static struct suffix_edge *edge_of(const struct suffix_automaton *automaton, uint32_t from,
                                   int32_t token) {
    return &automaton->edges.at[*slot_of(automaton, from, token)];
}

static bool make_room_for_edge(struct suffix_automaton *automaton, struct error *error) {
    if (!array_grow(&automaton->edges, 1, error))
        return false;
    if (2 * automaton->edges.count < automaton->slots.count)
        return true;
    size_t more = automaton->slots.count ? automaton->slots.count : 16;
    if (!array_grow(&automaton->slots, more, error))
        return false;
    automaton->slots.count += more;
    memset(automaton->slots.at, 0, automaton->slots.count * sizeof *automaton->slots.at);
    for (uint32_t i = 1; i < automaton->edges.count; i++)
        *slot_of(automaton, automaton->edges.at[i].from, automaton->edges.at[i].token) = i;
    return true;
}

static bool add_edge(struct suffix_automaton *automaton, uint32_t from, int32_t token, uint32_t to,
                     struct error *error) {
    if (!make_room_for_edge(automaton, error))
        return false;
    struct suffix_state *state = &automaton->states.at[from];
    uint32_t edge = (uint32_t)automaton->edges.count++;
    automaton->edges.at[edge] = (struct suffix_edge){token, from, to, state->first_edge};
    *slot_of(automaton, from, token) = state->first_edge = edge;
    state->edge_count++;
    return true;
}

/* There must be room for it. */
static uint32_t add_state(struct suffix_automaton *automaton, uint32_t length) {
    automaton->states.at[automaton->states.count] = (struct suffix_state){.length = length};
    return (uint32_t)automaton->states.count++;
}

/* Moves the strings of `from` with the token added, and their suffixes, out of the state that they
 * share with longer strings. Returns their new state, or 0 if memory runs out. */
static uint32_t split_state(struct suffix_automaton *automaton, uint32_t from, int32_t token,
                            struct error *error) {
    struct suffix_state *states = automaton->states.at;
    uint32_t longer = edge_of(automaton, from, token)->to;
    uint32_t shorter = add_state(automaton, states[from].length + 1);
    for (uint32_t i = states[longer].first_edge; i; i = automaton->edges.at[i].next)
        if (!add_edge(automaton, shorter, automaton->edges.at[i].token, automaton->edges.at[i].to,
                      error))
            return 0;
    for (; from && edge_of(automaton, from, token)->to == longer; from = states[from].link)
        edge_of(automaton, from, token)->to = shorter;
    states[shorter].link = states[longer].link;
    states[longer].link = shorter;
    splay(states, longer);
    attach(states, shorter, SHORTER, states[longer].child[SHORTER]);
    attach(states, longer, SHORTER, shorter);
    return shorter;
}

static bool automaton_start(struct suffix_automaton *automaton, struct error *error) {
    if (!array_grow(&automaton->states, 2, error) || !make_room_for_edge(automaton, error))
        return false;
    automaton->edges.at[automaton->edges.count++] = (struct suffix_edge){0};
    add_state(automaton, 0);
    automaton->whole = add_state(automaton, 0);
    return true;
}

bool automaton_push(struct suffix_automaton *automaton, int32_t token, struct error *error) {
    if ((!automaton->whole && !automaton_start(automaton, error)) ||
        !array_grow(&automaton->states, 2, error))
        return false;
    struct suffix_state *states = automaton->states.at;
    uint32_t from = automaton->whole, whole = add_state(automaton, ++automaton->length);
    for (; from && !*slot_of(automaton, from, token); from = states[from].link)
        if (!add_edge(automaton, from, token, whole, error))
            return false;
    uint32_t link = from ? edge_of(automaton, from, token)->to : ROOT_STATE;
    if (from && states[link].length > states[from].length + 1)
        link = split_state(automaton, from, token, error);
    if (!link)
        return false;
    states[whole].link = states[whole].parent = link;
    automaton->whole = whole;
    mark_end(states, whole, automaton->length);
    return true;
}

/* The next state towards the root with more edges, or 0. A shorter string has every edge of a
 * longer one, and the whole text's path is one splay tree, so this is a binary search. */
static uint32_t next_with_more_edges(struct suffix_state *states, uint32_t state) {
    uint32_t found = 0, visited = state;
    splay(states, state);
    for (uint32_t next = states[state].child[SHORTER]; next;) {
        bool more = states[next].edge_count > states[state].edge_count;
        found = more ? next : found;
        visited = next;
        next = states[next].child[more ? LONGER : SHORTER];
    }
    splay(states, visited);
    return found;
}

/* The state has a copy of `length` tokens with one token after it. Returns the longest end of that
 * copy which has stood before that token, with no part among the first `skipped` of the text. */
static int64_t length_in_span(struct suffix_state *states, uint32_t state, int64_t length,
                              uint32_t skipped) {
    int64_t best = 0;
    while (length > best) {
        splay(states, state);
        int64_t room = (int64_t)states[state].latest_end - 1 - skipped;
        if (room >= length)
            return length;
        best = room > best ? room : best;
        state = states[state].parent;
        length = states[state].length <= length ? (int64_t)states[state].length - 1 : length;
    }
    return best;
}

bool automaton_search(struct suffix_automaton *automaton, uint32_t span, uint32_t shortest,
                      uint32_t longest, struct token_table *found, struct error *error) {
    struct suffix_state *states = automaton->states.at;
    const struct suffix_edge *edges = automaton->edges.at;
    uint32_t skipped = automaton->length - span;
    for (uint32_t state = next_with_more_edges(states, automaton->whole);
         states[state].length >= shortest; state = next_with_more_edges(states, state)) {
        uint32_t most = states[state].length < longest ? states[state].length : longest;
        for (uint32_t i = states[state].first_edge; i; i = edges[i].next) {
            if (token_table_find(found, edges[i].token))
                continue;
            int64_t length = skipped ? length_in_span(states, edges[i].to, most, skipped) : most;
            if (length < shortest)
                continue;
            uint64_t *value = token_table_add(found, edges[i].token, error);
            if (!value)
                return false;
            *value = (uint64_t)length;
        }
    }
    return true;
}

static bool automaton_copy(struct suffix_automaton *copy, const struct suffix_automaton *automaton,
                           struct error *error) {
    copy->length = automaton->length;
    copy->whole = automaton->whole;
    return array_copy(&copy->states, &automaton->states, error) &&
           array_copy(&copy->edges, &automaton->edges, error) &&
           array_copy(&copy->slots, &automaton->slots, error);
}

void automaton_free(struct suffix_automaton *automaton) {
    free(automaton->states.at);
    free(automaton->edges.at);
    free(automaton->slots.at);
    *automaton = (struct suffix_automaton){0};
}

/* In steps along the links: what one search may take, and what all of them may take beyond that,
 * for each token of the window, before an automaton is built. */
enum { STEPS_ALLOWED = 128, STEPS_TO_INDEX = 32 };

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
    repeats->debt -= min_u32(repeats->debt, STEPS_ALLOWED + (uint32_t)repeats->latest.count);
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
        *best = max_u32((uint32_t)*best, length);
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
    return automaton_search(automaton, span, max_u32(rule->shortest, 1), rule->longest,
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
        uint32_t span = min_u32(history->length, rule->window);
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
