/* A row that lists only some of its tokens, as servers send it. */
#ifndef FORMAT_SERVER_ROW_H
#define FORMAT_SERVER_ROW_H

#include "format/json.h"
#include "format/reader.h"

struct listed_token {
    uint32_t id;
    float log_prob;
    bool invented;
};

/* Start it zeroed but for `names`. */
struct server_row {
    struct names *names;
    struct {
        struct listed_token *at;
        size_t count, capacity;
    } tokens;
    int32_t chosen;
    uint64_t number; /* of the row, from 1, through the whole stream */
    bool after_chain;
    bool chosen_unlisted; /* and so the last of `tokens` */
};

void server_row_start(struct server_row *row, uint64_t number);

/* `item` has "token" and "logprob" or "prob", and may have "id" and "bytes". */
bool server_row_add(struct server_row *row, const cJSON *item, struct error *error);

/* The older completions API: a text and its log-probability. */
bool server_row_add_text(struct server_row *row, const char *text, const cJSON *log_prob,
                         bool chosen, struct error *error);

/* Like server_row_add, for the token that the server chose, which may be in the list already. */
bool server_row_choose(struct server_row *row, const cJSON *item, struct error *error);

/* The size of the vocabulary if the row lists all of it, else 0. */
uint32_t server_row_whole_size(const struct server_row *row);

bool server_row_fill(const struct server_row *row, struct slot *slot, struct error *error);

#endif
