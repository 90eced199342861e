/* The answers of servers. */
#ifndef INPUT_SERVER_H
#define INPUT_SERVER_H

#include "input/format.h"

/* Where each kind of server puts its rows, and how it spells a token. */

/* An object that has the key `lists` holds rows. If that is a list of tokens, the object is one
 * row, and names the chosen token itself. Otherwise it is a list of such lists, one for each row,
 * and `chosen` is an array beside it. */
struct server_shape {
    const char *lists, *chosen;
    const char *chosen_values; /* a third array, if `chosen` has only texts */
    const char *warning;       /* what the server has done to the values, or NULL */
    bool after_chain;
    bool omits_zeros;   /* a value or an id of 0 is left out, as protobuf does */
    bool index_is_step; /* "index" counts tokens, not completions */
    bool cumulative;    /* an event may repeat the rows before it, and a batch is a bare array */
};

enum server_key { KEY_OTHER, KEY_LISTS, KEY_CHOSEN, KEY_CHOSEN_VALUES };

/* What an array under `key` holds. `*shape` is set for KEY_LISTS. */
enum server_key server_key(const char *key, const struct server_shape **shape);

/* The members of one token, each NULL if absent. */
struct server_entry {
    const cJSON *id, *bytes, *log_prob, *prob, *rank;
    const char *text;
};

/* Reads an object, SGLang's [logprob, id, text], a bare text or a bare value. */
struct server_entry server_entry(const cJSON *item);

/* The tokens of a server's answer, held compactly until their rows are known to be wanted. */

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

struct piece server_token_text(const struct server_tokens *tokens,
                               const struct server_token *token);

/* How exact the values are, as far as their digits and bits tell. */
struct rounding server_tokens_rounding(const struct server_tokens *tokens);

/* Finds the rows in one answer of a server: an outermost JSON object, such as a stream's event.
 * The rows are held until the answer ends, because the keys that say whose they are, or that they
 * are repeats, may come after them. */

#define NO_ENTRY SIZE_MAX

/* Indices into an answer's tokens, or into its lists. */
struct index_range {
    size_t first, count;
};

struct server_row {
    const struct server_shape *shape;
    struct index_range list;
    size_t chosen;  /* or NO_ENTRY */
    int64_t choice; /* which of several completions it is part of */
    bool verbose;   /* it is in llama-server's "__verbose" */
};

/* An open object or array. */
struct answer_level {
    char key[JSON_KEY_SIZE]; /* under which its parent has it */
    cJSON *fields;           /* the members that matter here */
    size_t first_row, children;
    const struct server_shape *shape; /* if it has lists */
    bool is_row;                      /* it has one list, and not one for each row */
    struct index_range lists, chosen, chosen_values;
};

/* Zero all but `walk.source`. */
struct server_answer {
    struct json_walk walk;
    struct answer_level levels[JSON_MAX_DEPTH];
    struct server_tokens tokens;
    struct {
        struct index_range *at;
        size_t count, capacity;
    } lists;
    struct {
        struct server_row *at;
        size_t count, capacity;
    } rows;
    /* The outermost object's members that matter, with those of "meta_info" and "response". */
    const cJSON *fields;
    unsigned root; /* that object's level */
    bool open;     /* more of this answer is to come */
};

/* Drops the rows held and reads on: to the end of an answer, or until more than `most_tokens` are
 * held. INPUT_ROW does not promise a row, and after INPUT_ERROR the rows held are still good. */
enum input_status server_answer_read(struct server_answer *answer, size_t most_tokens,
                                     struct error *error);

void server_answer_free(struct server_answer *answer);

/* llama-server's "generation_settings" as the flags that repeat them. */

/* Makes a partial row of a server's list and the token that it chose. */

struct stream;

#endif
