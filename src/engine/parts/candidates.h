/* An engine's array of candidates. It starts as the row itself, every token in id order, and is
 * written out as a list only when a stage reorders or shortens it.
 *
 * Sorting the row as the engine does is slow, and settles nothing but the order of ties. So the
 * first sort is put off: the list gets the right logits from the ranking, with places standing in
 * for tokens, and the engine's sort runs only if a tied place's token is asked for. */
#ifndef ENGINE_PARTS_CANDIDATES_H
#define ENGINE_PARTS_CANDIDATES_H

#include "engine/parts/sort.h"
#include "sampler/workspace.h"

struct candidates;

/* An engine's sort of the best `k` of candidates_row into `array->ranked`. It may use
 * `array->spare`. */
typedef void engine_sort(struct candidates *array, uint32_t k, struct interval wanted);

struct candidates {
    uint32_t size;           /* of the vocabulary */
    uint32_t count;          /* of the candidates, which may include some at -inf */
    struct candidate *items; /* NULL until they are listed */
    struct ranking *ranking; /* of the row, until then */
    struct row row;

    engine_sort *put_off; /* if set, each item's `token` is its place in `ranked` */
    uint32_t put_off_k;
    bool tie_broken; /* the result depends on the order of a tie, and so on the whole row */

    /* Room for `size` each; `ranked` has one more. */
    struct candidate *list, *ranked, *spare;
    float *logits, *weights;
    uint32_t *places;
};

/* Its arrays and its ranking are the workspace's. */
bool candidates_load(struct candidates *array, struct sample_workspace *workspace,
                     const struct row *row, struct error *error);

/* The row as floats, as it was when the candidates were listed. */
const float *candidates_row(struct candidates *array);

/* Lists every token, unless there is a list. */
void candidates_list(struct candidates *array);

/* Keeps the candidates whose logit is at least `least` and above -inf, in their order. */
void candidates_keep_from(struct candidates *array, float least);

/* Keeps one candidate of an array that is not listed. */
void candidates_keep_only(struct candidates *array, int32_t token);

/* The first `count` of the row in rank order, filled up with -inf. Lists nothing. */
const struct candidate *candidates_rank(struct candidates *array, uint32_t count);

/* Lists the first `count` of those just ranked, as `sort` of the best `k` would leave them. */
void candidates_list_ranked(struct candidates *array, uint32_t count, engine_sort *sort,
                            uint32_t k);

/* The token at an index of the list. After this, only candidates_load may follow. */
int32_t candidates_take(struct candidates *array, uint32_t index);

/* Gives every item its real token. */
void candidates_settle(struct candidates *array);

/* Changing logits: candidates_open, any candidates_find (NULL for no candidate), then
 * candidates_close, which fails if an array that is not listed has become a bad row.
 * candidates_divide does all three. */
void candidates_open(struct candidates *array);
float *candidates_find(struct candidates *array, int32_t token);
bool candidates_close(struct candidates *array, struct error *error);
bool candidates_divide(struct candidates *array, float divisor, struct error *error);

/* The greatest logit that is a number. */
float candidates_top(const struct candidates *array);

/* How many candidates are above -inf. */
uint32_t candidates_count_live(struct candidates *array);

/* Notes any tie among neighbours of a list that has just been sorted. */
void candidates_note_ties(struct candidates *array);

/* Whether a list holds +inf or NaN, or nothing above -inf. */
bool candidates_has_overflowed(const struct candidates *array);

/* The candidates as a ranking. NULL if they have overflowed. After this, only candidates_load may
 * follow.
 */
struct ranking *candidates_to_ranking(struct candidates *array, struct error *error);

#endif
