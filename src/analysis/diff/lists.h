/* What partial rows tell about the difference between the full rows. */
#ifndef ANALYSIS_DIFF_LISTS_H
#define ANALYSIS_DIFF_LISTS_H

#include "analysis/diff/difference.h"

/* Whether anything can be learnt by comparing the values of two dumps' rows. */
bool lists_are_comparable(const struct inspector *sides);

/* Corrects a distance that was measured on the tokens that two dumps both list, whose differences
 * A - B span `shared`. `raw` are the rows' rankings. Its logit difference becomes a lower bound on
 * that of the full rows. */
bool lists_bound_distance(const struct inspector *sides, struct ranking *const *raw,
                          struct contrast shared, struct distance *distance, struct error *error);

/* For two chains whose kept sets are at least bounded: how many tokens are surely in one only. */
uint32_t lists_count_one_sided(const struct inspector *sides, struct ranking *const *kept);

#endif
