/* Partial rows, for every format that has them: only the leading tokens are listed. */
#ifndef FORMAT_LISTED_H
#define FORMAT_LISTED_H

#include "format/input.h"

/* Makes `given` the buffer's row, whose `size` is set already. The arrays of `given` are copied,
 * and may be in any order. Entries of -inf are dropped whatever their ids, so they may be padding.
 * NaN, +inf, and an id that comes twice or lies outside the row are errors. `recorded` is a token
 * or NO_TOKEN; it is never added to the list, and `given->recorded_logit` is ignored if it is
 * listed. A list of every token makes a full row, whose `list` is NULL. */
bool listed_fill(struct row_buffer *buffer, const struct top_list *given, int32_t recorded,
                 struct error *error);

/* How far a stored value may be from the true one: the greater of these two. */
struct rounding {
    double absolute;
    double relative; /* to the value: 2^-8 for bf16, 2^-11 for f16 */
};

/* For a list of log-probabilities, before listed_fill: sets `shifted`, `overfull` and the bounds
 * on the rest, which is 1 less the listed mass. The errors of float32 arithmetic are always allowed
 * for, so f32 values need only a zeroed `rounding`. `recorded_logit` must be NaN unless the
 * recorded token is unlisted. */
void listed_bound_rest(struct top_list *list, struct rounding rounding);

/* Turns a row whose unlisted tokens are -inf into its list. Such rows also hold a recorded token
 * from outside the list, so one that ranks last is taken as unlisted. A bad row is left as it is.
 */
bool listed_from_padded(struct row_buffer *buffer, bool log_probs, struct error *error);

#endif
