/* An engine's array of candidates. It starts as the row itself, every token in id order, and is
 * written out as a list only when a stage reorders or shortens it.
 *
 * Sorting the row as the engine does is slow, and settles nothing but the order of ties. So the
 * first sort is put off: the list gets the right logits from the ranking, with places standing in
 * for tokens, and the engine's sort runs only if a tied place's token is asked for. */
#ifndef ENGINE_PARTS_POOL_H
#define ENGINE_PARTS_POOL_H

#include "engine/parts/sort.h"
#include "sampler/workspace.h"

struct pool;

/* An engine's sort of the best `k` of pool_row into `pool->ranked`. It may use `pool->spare`. */
typedef void engine_sort(struct pool *pool, uint32_t k, struct interval wanted);

struct pool {
    uint32_t size;           /* of the vocabulary */
    uint32_t count;          /* of the candidates, which may include some at -inf */
    struct candidate *items; /* NULL until they are listed */
    struct ranking *ranking; /* of the row, until then */
    struct row row;

    engine_sort *put_off; /* if set, each item's `token` is its place in `ranked` */
    uint32_t put_off_k;
    bool tie_broken; /* the result hangs on the order of a tie, and so on the whole row */

    /* Room for `size` each; `ranked` has one more. */
    struct candidate *list, *ranked, *spare;
    float *logits, *weights;
    uint32_t *places;
};

/* Its arrays and its ranking are the workspace's. */
bool pool_load(struct pool *pool, struct sample_workspace *workspace, const struct row *row,
               struct error *error);

/* The row as floats, as it was when the candidates were listed. */
const float *pool_row(struct pool *pool);

/* Lists every token, unless there is a list. */
void pool_list(struct pool *pool);

/* Keeps the candidates whose logit is at least `least` and above -inf, in their order. */
void pool_keep_from(struct pool *pool, float least);

/* Keeps one candidate of a pool that is not listed. */
void pool_keep_only(struct pool *pool, int32_t token);

/* The first `count` of the row in rank order, filled up with -inf. Lists nothing. */
const struct candidate *pool_rank(struct pool *pool, uint32_t count);

/* Lists the first `count` of those just ranked, as `sort` of the best `k` would leave them. */
void pool_list_ranked(struct pool *pool, uint32_t count, engine_sort *sort, uint32_t k);

/* The token at an index of the list. After this, only pool_load may follow. */
int32_t pool_take(struct pool *pool, uint32_t index);

/* Gives every item its real token. */
void pool_settle(struct pool *pool);

/* Changing logits: pool_open, any pool_find (NULL for no candidate), then pool_close, which fails
 * if a pool that is not listed has become a bad row. pool_divide does all three. */
void pool_open(struct pool *pool);
float *pool_find(struct pool *pool, int32_t token);
bool pool_close(struct pool *pool, struct error *error);
bool pool_divide(struct pool *pool, float divisor, struct error *error);

/* The greatest logit that is a number. */
float pool_top(const struct pool *pool);

/* How many candidates are above -inf. */
uint32_t pool_count_live(struct pool *pool);

/* Notes any tie among neighbours of a list that has just been sorted. */
void pool_note_ties(struct pool *pool);

/* Whether a list holds +inf or NaN, or nothing above -inf. */
bool pool_has_overflowed(const struct pool *pool);

/* The candidates as a ranking. NULL if they have overflowed. After this, only pool_load may follow.
 */
struct ranking *pool_to_ranking(struct pool *pool, struct error *error);

#endif
