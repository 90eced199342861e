/* A ranking that stands in for a sorted list, so that a row which falls back need not be sorted.
 * The reference's rules get the same values from it as from the plain list, to the last bit. */
#ifndef SAMPLER_LAZY_H
#define SAMPLER_LAZY_H

#include "sampler/ranking.h"

struct lazy {
    struct ranking *ranking;
    struct candidate *at; /* the first `ready` candidates, by rank */
    uint32_t count, ready;

    /* Over the candidates after the top: the sums of weight, and of weight * (logit - top). */
    enum lazy_sums { LAZY_NOTHING, LAZY_REST, LAZY_MOMENT } known; /* the moment implies the rest */
    double rest, moment;
};

/* Starts on the ranking's candidates as they are now, with only the top sorted. */
void lazy_start(struct lazy *lazy);

/* Sorts at least the first `count` candidates. */
void lazy_sort(struct lazy *lazy, uint32_t count);

/* Keeps the places from `first` to before `end`, and starts again. */
void lazy_keep(struct lazy *lazy, uint32_t first, uint32_t end);

/* How many candidates have (logit - top) / temperature >= bound. */
uint32_t lazy_count_from(const struct lazy *lazy, double bound);

/* These two add in any order. They return false where a sum in rank order might round otherwise,
 * or would cost as little. The first makes `wanted` known. The second adds up
 * logit - top - centre, or its square; the terms must all have one sign. */
bool lazy_weigh(struct lazy *lazy, enum lazy_sums wanted);
bool lazy_deviations(const struct lazy *lazy, double centre, bool squared, double *result);

#endif
