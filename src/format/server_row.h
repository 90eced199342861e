/* Makes a partial row of a server's list and the token that it chose. */
#ifndef FORMAT_SERVER_ROW_H
#define FORMAT_SERVER_ROW_H

#include "format/server_answer.h"

struct stream;

/* What the rows of a file have in common. Start it zeroed. */
struct server_lists {
    size_t shortest, longest; /* of the lists that are not empty */
    int32_t greatest_id;
    bool omits_chosen; /* a list lacks its chosen token, so this server never adds one */
    bool raw;          /* a value is above 0, so they are logits, not log-probabilities */
    struct {
        int32_t *at;
        size_t count, capacity;
    } ids;
    struct {
        float *at;
        size_t count, capacity;
    } values;
};

/* Call for each row of an answer before any of them is filled. */
void server_row_survey(struct server_lists *lists, struct server_tokens *tokens,
                       const struct server_row *row);

/* The size of the vocabulary if the row lists all of it, else 0. */
uint32_t server_row_whole_size(const struct server_lists *lists, const struct server_tokens *tokens,
                               const struct server_row *row);

/* Gives the tokens' texts to `stream->names`, which numbers those that have no id. */
bool server_row_fill(struct server_lists *lists, const struct server_tokens *tokens,
                     const struct server_row *row, struct stream *stream, struct row_buffer *buffer,
                     struct error *error);

void server_lists_free(struct server_lists *lists);

#endif
