/* The tokens so far, and what the stages need to know of them. Memory grows with the tokens, up to
 * what the plan asks for. */
#ifndef SAMPLER_HISTORY_H
#define SAMPLER_HISTORY_H

#include "base/ids.h"
#include "sampler/suffix_automaton.h"

/* A search for the tokens that would extend a repeat: those that followed an earlier copy of the
 * history's last tokens. */
struct repeat_rule {
    uint32_t window;            /* how far back to look; 0 for no search */
    uint32_t shortest, longest; /* shorter copies are passed over, and longer ones cut to this */
    bool follows_nothing;       /* the window's oldest token counts as following an empty copy */
};

enum { REPEATS_DRY, REPEATS_NGRAM, REPEAT_SEARCHES };

struct history_plan {
    uint32_t reach;       /* the last so many tokens can be read */
    int64_t count_window; /* the last so many are counted; -1: all */
    bool counts_output;   /* those after the prompt are also counted apart */
    struct repeat_rule rules[REPEAT_SEARCHES];
};

struct repeats {
    struct token_table found;  /* the result: for each token, its longest copy */
    struct token_table latest; /* the last position of each token of the window */
    struct {
        uint32_t *at; /* how far back the same token stood before, or 0 */
        size_t count, capacity;
    } links;       /* a ring beside the history's */
    uint64_t debt; /* the steps that searches along the links have taken beyond their allowance */

    /* Empty until the debt is too high. Its text starts after `origin` tokens of the history. */
    struct suffix_automaton automaton;
    uint64_t origin;
};

/* Zeroed is empty. Positions count from 1. */
struct history {
    struct ids ring;
    uint64_t ring_mask, length, prompt_length;
    struct token_table counts, output_counts;
    struct repeats repeats[REPEAT_SEARCHES];

    /* DRY's sequence breakers: the tokens that hold a whole one, and where the latest one is. */
    struct token_table breaking;
    uint64_t break_start, break_end;
};

/* 0 is the newest. */
static inline int32_t history_back(const struct history *history, uint64_t distance) {
    return history->ring.at[(history->length - 1 - distance) & history->ring_mask];
}

/* The repeats are out of date from a push until the next search. */
bool history_push(struct history *history, const struct history_plan *plan, int32_t token,
                  struct error *error);
bool history_search(struct history *history, const struct history_plan *plan, struct error *error);

/* If it fails, `copy` must still be freed. */
bool history_copy(struct history *copy, const struct history *history, struct error *error);
void history_free(struct history *history);

#endif
