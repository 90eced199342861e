/* A row that lists only some of its tokens, as servers send it. */
#ifndef FORMAT_LISTED_H
#define FORMAT_LISTED_H

#include "format/json.h"
#include "format/reader.h"

struct listed_token {
    uint32_t id;
    float log_prob;
    bool invented;
};

/* Start it zeroed but for `names`. */
struct listed {
    struct names *names;
    struct {
        struct listed_token *at;
        size_t count, capacity;
    } tokens;
    int32_t chosen;
    uint64_t number; /* of the row, from 1, through the whole stream */
    bool after_chain;
};

void listed_start(struct listed *row, uint64_t number);

/* `item` has "token" and "logprob" or "prob", and may have "id" and "bytes". */
bool listed_add(struct listed *row, const cJSON *item, struct error *error);

/* The older completions API: a text and its log-probability. */
bool listed_add_text(struct listed *row, const char *text, const cJSON *log_prob, bool chosen,
                     struct error *error);

/* Like listed_add, for the token that the server chose, which may be in the list already. */
bool listed_choose(struct listed *row, const cJSON *item, struct error *error);

/* The size of the vocabulary if the row lists all of it, else 0. */
uint32_t listed_whole_size(const struct listed *row);

/* Fills the slot, with -inf for every token not listed. */
bool listed_fill(const struct listed *row, struct slot *slot, struct error *error);

#endif
