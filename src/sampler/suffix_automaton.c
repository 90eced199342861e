/* A suffix automaton (Blumer et al., 1985). A state stands for the strings that end at the same
 * places of the text, and an edge for a token that has followed them. A state's link leads to their
 * shorter suffixes, so the links form a tree.
 *
 * A new token is the latest end of every state from the whole text's up to the root. That path may
 * be as long as the text, so the tree is kept as a link-cut tree (Sleator and Tarjan, 1983): it is
 * split into paths whose states have the same latest end, and each path is a splay tree. */
#include "sampler/suffix_automaton.h"

#include "base/array.h"
#include "base/hash.h"

#include <stdlib.h>

enum { ROOT = 1 };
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
static uint32_t split(struct suffix_automaton *automaton, uint32_t from, int32_t token,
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

static bool start(struct suffix_automaton *automaton, struct error *error) {
    if (!array_grow(&automaton->states, 2, error) || !make_room_for_edge(automaton, error))
        return false;
    automaton->edges.at[automaton->edges.count++] = (struct suffix_edge){0};
    add_state(automaton, 0);
    automaton->whole = add_state(automaton, 0);
    return true;
}

bool automaton_push(struct suffix_automaton *automaton, int32_t token, struct error *error) {
    if ((!automaton->whole && !start(automaton, error)) ||
        !array_grow(&automaton->states, 2, error))
        return false;
    struct suffix_state *states = automaton->states.at;
    uint32_t from = automaton->whole, whole = add_state(automaton, ++automaton->length);
    for (; from && !*slot_of(automaton, from, token); from = states[from].link)
        if (!add_edge(automaton, from, token, whole, error))
            return false;
    uint32_t link = from ? edge_of(automaton, from, token)->to : ROOT;
    if (from && states[link].length > states[from].length + 1)
        link = split(automaton, from, token, error);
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

bool automaton_copy(struct suffix_automaton *copy, const struct suffix_automaton *automaton,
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
