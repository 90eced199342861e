/* The tokens of a server's answer, held compactly until their rows are known to be wanted. */
#ifndef FORMAT_SERVER_TOKENS_H
#define FORMAT_SERVER_TOKENS_H

#include "base/pieces.h"
#include "format/listed.h"
#include "format/server_shapes.h"

struct server_token {
    const char *problem; /* an error once the token is in a row, or NULL */
    size_t text_start;
    uint32_t text_length;
    int32_t id;    /* or NO_TOKEN */
    uint32_t rank; /* from 1, or 0 if not given */
    float value;
    bool has_text, has_value, from_prob;
};

/* Start it zeroed. */
struct server_tokens {
    struct server_token *at;
    size_t count, capacity;
    struct {
        char *at;
        size_t count, capacity;
    } texts;
    /* What all tokens so far have shown, cleared ones included. */
    int decimals, digits; /* the most that a value was printed with */
    uint32_t value_bits;  /* the union of the values' bits, as float32 */
    bool any_id, any_text;
    bool float32_sum; /* they are spelled as llama-server spells them */
};

bool server_tokens_add(struct server_tokens *tokens, struct server_entry entry,
                       struct error *error);

struct piece server_token_text(const struct server_tokens *tokens,
                               const struct server_token *token);

/* How exact the values are, as far as their digits and bits tell. */
struct rounding server_tokens_rounding(const struct server_tokens *tokens);

void server_tokens_free(struct server_tokens *tokens);

#endif
