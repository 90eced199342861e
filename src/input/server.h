/* The answers of servers: server_answer.c finds their tokens and rows, and server.c judges them. */
#ifndef INPUT_SERVER_H
#define INPUT_SERVER_H

#include "input/engine_facts.h"
#include "input/format.h"

/* An object that has the key `lists` holds rows. If that is a list of tokens, the object is one
 * row, and names the chosen token itself. Otherwise it is a list of such lists, one for each row,
 * and `chosen` is an array beside it. */
struct server_shape {
    const char *lists, *chosen;
    const char *chosen_values; /* a third array, if `chosen` has only texts */
    const char *after_chain;   /* if these lists alone are, a phrase that says when; or NULL */
    bool omits_zeros;          /* a value or an id of 0 is left out, as protobuf does */
    bool index_is_step;        /* "index" counts tokens, not completions */
    bool cumulative; /* an event may repeat the rows before it, and a batch is a bare array */
};

struct chars {
    char *at;
    size_t count, capacity;
};

struct server_token {
    const char *problem; /* an error once the token is in a row, or NULL */
    size_t text_start;
    uint32_t text_length;
    int32_t id;    /* or NO_TOKEN */
    uint32_t rank; /* from 1, or 0 if not given */
    float value;
    bool has_text, has_value, from_prob;
};

/* Held compactly until their rows are known to be wanted. Start it zeroed. */
struct server_tokens {
    struct server_token *at;
    size_t count, capacity;
    struct chars texts;
    /* What all tokens so far have shown, cleared ones included. */
    int decimals, digits; /* the most that a value was printed with */
    uint32_t value_bits;  /* the union of the values' bits, as float32 */
    bool any_id, any_text;
    bool float32_sum; /* they are spelled as llama-server spells them */
};

static inline struct piece server_token_text(const struct server_tokens *tokens,
                                             const struct server_token *token) {
    return (struct piece){tokens->texts.at + token->text_start, token->text_length};
}

/* How exact the values are, as far as their digits and bits tell. */
struct rounding server_tokens_rounding(const struct server_tokens *tokens);

#define NO_ENTRY SIZE_MAX

/* Indices into an answer's tokens, or into its lists. */
struct index_range {
    size_t first, count;
};

struct server_row {
    const struct server_shape *shape;
    struct index_range list;
    size_t chosen;     /* or NO_ENTRY */
    int64_t choice;    /* which of several completions it is part of */
    bool after_chain;  /* set once the row is selected */
    bool verbose;      /* it is in llama-server's "__verbose" */
    bool nested;       /* its completion has an object of its own, inside the outermost one */
    size_t echo_place; /* in a list that begins with an echoed prompt; else 0 */
};

/* The object that has one completion's share of an answer: a choice, or the outermost object. It
 * can be read as an answer by itself. */
struct server_part {
    uint64_t offset, rows;
    int64_t choice;
    const struct server_shape *shape; /* of its rows, or NULL */
    bool verbose;
    cJSON *fields;
    char *text; /* or NULL */
};

/* A token that was drawn, or is in a prompt. */
struct server_chosen {
    struct token_label label;
    float value;
    enum { CHOSEN_DRAWN, CHOSEN_PROMPT, CHOSEN_ECHOED } kind; /* an echo has both in one list */
    bool has_list;
    size_t part; /* its index, or NO_ENTRY */
};

/* An open object or array. */
struct answer_level {
    char key[JSON_KEY_SIZE]; /* under which its parent has it */
    cJSON *fields;           /* the members that matter here */
    size_t first_row, children;
    const struct server_shape *shape; /* if it has lists */
    bool is_row;                      /* it has one list, and not one for each row */
    struct index_range lists, chosen, chosen_values;
    struct server_part part; /* so far: its offset, and the rows inside it that no part has taken */
    size_t first_text, first_chosen;
};

/* One answer: an outermost JSON object, such as a stream's event. The rows are held until it ends,
 * because the keys that say whose they are, or that they are repeats, may come after them. Zero all
 * but `walk.source` and what it wants. */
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
    const struct engine_facts *server; /* if the answer has shown whose it is */
    unsigned root;                     /* that object's level */
    bool open;                         /* more of this answer is to come */

    size_t echoes, echo_tokens; /* its lists that begin with an echoed prompt, and their length */

    bool wants_parts;
    struct {
        struct server_part *at;
        size_t count, capacity;
    } parts;           /* whole once the answer has ended; the outermost object is the last */
    struct chars text; /* generated text that no part has taken */

    bool wants_prompts, wants_drawn; /* each needs `wants_parts`, and the second the first */
    struct {
        struct server_chosen *at;
        size_t count, capacity;
    } chosen; /* whole once the answer has ended */
};

bool chars_append(struct chars *chars, const char *text, struct error *error);

/* Drops the rows held and reads on: to the end of an answer, or until more than `most_tokens` are
 * held. INPUT_ROW does not promise a row, and after INPUT_ERROR the rows held are still good. */
enum input_status server_answer_read(struct server_answer *answer, size_t most_tokens,
                                     struct error *error);

/* How many tokens the prompt has that an answer echoes, or 0 if it does not tell. */
uint64_t server_echo_length(const struct server_answer *answer);

void server_answer_free(struct server_answer *answer);

#endif
