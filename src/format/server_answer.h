/* Finds the rows in one answer of a server: an outermost JSON object, such as a stream's event.
 * The rows are held until the answer ends, because the keys that say whose they are, or that they
 * are repeats, may come after them. */
#ifndef FORMAT_SERVER_ANSWER_H
#define FORMAT_SERVER_ANSWER_H

#include "format/json_walk.h"
#include "format/server_tokens.h"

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

#endif
