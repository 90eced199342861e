/* Candidates as a plain sorted list. The reference rules work on it in double with compensated
 * sums, the slow and obvious way, and the fast path is tested against them. */
#ifndef SAMPLER_SORTED_H
#define SAMPLER_SORTED_H

#include "sampler/lazy.h"

/* What is known of the tokens that a partial row does not list. See partial.h. */
struct unlisted {
    double count;       /* at most so many are candidates */
    rank_t after;       /* each ranks after this */
    double least, most; /* their weight at temperature 1, in units of the weight at `after` */
};

struct sorted {
    struct candidate *at; /* by rank */
    uint32_t count;
    double temperature;
    uint32_t *places; /* by token: its index in `at`, if that entry names it */
    double *scratch;  /* two for each token */
    bool edited;

    /* NULL, except where a row falls back. `at` is then filled only as far as the functions below
     * have been asked, so a rule must read it through them. */
    struct lazy *lazy;

    /* For a partial row. */
    struct unlisted unlisted;
    uint32_t sure;        /* the first so many are candidates; the others only may be */
    bool lost;            /* nothing is sure any more */
    bool was_cut;         /* by an earlier stage */
    bool cut_by_weight;   /* by one that is not top-k */
    double magnitude;     /* the greatest absolute value of any logit so far */
    uint32_t enough;      /* see struct certainty */
    uint32_t top_p_keeps; /* at most so many listed tokens passed top-p; 0 if it was not bounded */
};

struct sorted *sorted_new(uint32_t vocab_size); /* NULL if memory runs out; `free` it */

/* Drops the candidates at -inf, and sorts the rest. */
void sorted_sort(struct sorted *list);

/* Keeps the places from `first` to before `end`, and one at least. */
void sorted_keep(struct sorted *list, uint32_t first, uint32_t end);

void sorted_to_ranking(const struct sorted *list, struct ranking *ranking);

/* Makes a lazy list show its ranking as that is now. */
void sorted_from_ranking(struct sorted *list);

/* `at`, for reading its first `count` candidates. */
static inline const struct candidate *sorted_head(const struct sorted *list, uint32_t count) {
    if (list->lazy && count > list->lazy->ready)
        lazy_sort(list->lazy, count);
    return list->at;
}

static inline double sorted_logit_minus_max(const struct sorted *list, uint32_t place) {
    return (double)sorted_head(list, place + 1)[place].logit - list->at[0].logit;
}

/* A candidate's weight is exp((logit - top) / temperature), so the top's is 1. */
static inline double sorted_log_weight(const struct sorted *list, uint32_t place) {
    return sorted_logit_minus_max(list, place) / list->temperature;
}

double sorted_total(const struct sorted *list); /* of the weights */
double sorted_log_total(const struct sorted *list);
double sorted_mean(const struct sorted *list); /* of logit - top, under p */
double sorted_entropy(const struct sorted *list);

/* The sum of logit - top - centre, or of its square. Without the square, `centre` must be 0. */
double sorted_deviations(const struct sorted *list, double centre, bool squared);

/* How many candidates have ln(weight) >= bound, and how many have ln(p) >= bound. */
uint32_t sorted_count_from(const struct sorted *list, double bound);
uint32_t sorted_count_from_log_p(const struct sorted *list, double bound);

#endif
