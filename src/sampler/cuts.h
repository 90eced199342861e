/* Where a rule on probability or mass cuts a ranking. Each sets the ranking's `needs_reference` if
 * the reference might cut elsewhere. */
#ifndef SAMPLER_CUTS_H
#define SAMPLER_CUTS_H

#include "sampler/ranking_state.h"

/* The rank through the candidates with logit - top >= offset, for an offset known within `error`.
 */
rank_t cut_at_offset(struct ranking *ranking, double offset, double error);

/* The same for ln(weight) >= bound, and for ln(p) >= bound. `error` is the bound's own. */
rank_t cut_at_log_weight(struct ranking *ranking, double bound, double error);
rank_t cut_at_log_p(struct ranking *ranking, double bound, double error);

/* The end of the shortest prefix whose mass reaches `mass`. */
rank_t cut_at_mass(struct ranking *ranking, double mass);

/* The candidates nearest in logit to the mean under p, up to `mass` and at least `min_keep` of
 * them, and ties with the last. */
struct span cut_typical(struct ranking *ranking, double mass, uint32_t min_keep);

#endif
