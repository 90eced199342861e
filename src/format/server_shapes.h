/* Where each kind of server puts its rows, and how it spells a token. */
#ifndef FORMAT_SERVER_SHAPES_H
#define FORMAT_SERVER_SHAPES_H

#include "format/json.h"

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

/* If `key` names an array of completions, the number of its first; else -1. */
int server_first_choice(const char *key);

/* The members of one token, each NULL if absent. */
struct server_entry {
    const cJSON *id, *bytes, *log_prob, *prob, *rank;
    const char *text;
};

/* Reads an object, SGLang's [logprob, id, text], a bare text or a bare value. */
struct server_entry server_entry(const cJSON *item);

/* Whether `item` is one token, and not a row's list of them. */
bool server_is_entry(const cJSON *item);

/* The first token in one row's list: an array, a map from texts to values, or Gemini's object. */
const cJSON *server_first_entry(const cJSON *list, bool *is_map);

/* Whether server_entry reads the member `key`. */
bool server_is_entry_key(const char *key);

#endif
