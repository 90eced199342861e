/* A row's candidates in rank order (higher logit, then lower id), never sorted: questions about
 * them are answered from the greatest logit of each block of 64 tokens. */
#ifndef SAMPLER_RANKING_H
#define SAMPLER_RANKING_H

#include "base/row.h"
#include "kernel/kernel.h"
#include "sampler/mask.h"

struct ranking;

/* `kernel` is a name from --kernel, or NULL; "reference" gives the portable loops. */
struct ranking *ranking_new(uint32_t vocab_size, const char *kernel, struct error *error);
void ranking_free(struct ranking *ranking); /* NULL too */

/* The one pass over the row, which must outlive the questions. Every finite logit that the row's
 * own mask allows becomes a candidate, at temperature 1; of a partial row, the listed ones. Fails
 * for a bad row, naming the token. */
bool ranking_load(struct ranking *ranking, const struct row *row, struct error *error);

/* The same under a second mask, or NULL. Only for a full row. */
bool ranking_load_masked(struct ranking *ranking, const struct row *row, const struct mask *mask,
                         struct error *error);

/* Makes these the candidates, but for those at -inf. False if one is NaN or +inf, or none is left.
 */
bool ranking_load_list(struct ranking *ranking, const struct candidate *items, uint32_t count);

/* Candidates. */

struct candidate ranking_top(const struct ranking *ranking);
uint32_t ranking_count(struct ranking *ranking);

/* With its patches, and not divided by the temperature; -inf if it is no candidate. */
float ranking_logit(const struct ranking *ranking, int32_t token);

/* How many candidates rank at or before `rank`. */
uint32_t ranking_count_to(struct ranking *ranking, rank_t rank);

/* The rank of the `count`-th candidate, from 1; of the last if there are fewer. */
rank_t ranking_nth(struct ranking *ranking, uint32_t count);

/* Writes the first `count` candidates in rank order, and returns how many there were. */
uint32_t ranking_head(struct ranking *ranking, uint32_t count, struct candidate *head);

/* Writes the candidates that rank at or before `rank`, by rising id, and returns how many. */
uint32_t ranking_gather(struct ranking *ranking, rank_t rank, struct candidate *candidates);

/* Weights. A candidate's is exp((logit - top) / temperature); sums are good to 1e-13. */

double ranking_temperature(const struct ranking *ranking);

/* Of the candidates at or before `rank`; RANK_LAST takes them all. */
double ranking_weight_to(struct ranking *ranking, rank_t rank);
struct mass ranking_mass_to(struct ranking *ranking, rank_t rank);

/* The natural logarithm of a token's probability among the candidates; -inf if it is none. */
double ranking_log_p(struct ranking *ranking, int32_t token);
double ranking_entropy(struct ranking *ranking);

/* Changes. */

/* Keeps the candidates at or before `rank`, and always the top. */
void ranking_keep_to(struct ranking *ranking, rank_t rank);

/* Drops the candidates before `rank`. One at least must remain. */
void ranking_drop_before(struct ranking *ranking, rank_t rank);

void ranking_set_temperature(struct ranking *ranking, double temperature); /* above 0 */

/* Gives a candidate another logit, finite or -inf, at the cost of its block. Only ranking_logit
 * may be asked until ranking_patched, which returns false if no candidate is left. */
void ranking_patch(struct ranking *ranking, int32_t token, float logit);
bool ranking_patched(struct ranking *ranking);

#endif
