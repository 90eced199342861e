/* An index of a growing text. It finds the tokens that would extend a repeat in about log n steps
 * for each, whatever the text is. It takes about 100 bytes a token. */
#ifndef SAMPLER_SUFFIX_AUTOMATON_H
#define SAMPLER_SUFFIX_AUTOMATON_H

#include "sampler/token_table.h"

/* Zeroed is empty. In the arrays, index 0 means none. */
struct suffix_automaton {
    uint32_t length; /* of the text */
    uint32_t whole;  /* the state of the whole text */
    struct {
        struct suffix_state *at;
        size_t count, capacity;
    } states;
    struct {
        struct suffix_edge *at;
        size_t count, capacity;
    } edges;
    struct {
        uint32_t *at;
        size_t count, capacity;
    } slots; /* a hash table of the edges; the count is a power of two */
};

/* If either fails, the automaton can only be freed. `copy` must be empty. */
bool automaton_push(struct suffix_automaton *automaton, int32_t token, struct error *error);
bool automaton_copy(struct suffix_automaton *copy, const struct suffix_automaton *automaton,
                    struct error *error);

/* Gives each token the length of the longest copy of the text's end that it has followed, among the
 * last `span` tokens. Copies below `shortest`, which is at least 1, are passed over, and those
 * above `longest` are cut to it. `found` must be empty. */
bool automaton_search(struct suffix_automaton *automaton, uint32_t span, uint32_t shortest,
                      uint32_t longest, struct token_table *found, struct error *error);

void automaton_free(struct suffix_automaton *automaton);

#endif
