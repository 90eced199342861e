/* Top-p without finding its cut. The draw comes first, and the only question is whether its
 * winner lies inside; bounds on the total weight usually settle that. */
#ifndef SAMPLER_NUCLEUS_H
#define SAMPLER_NUCLEUS_H

#include "sampler/draw.h"
#include "sampler/ranking_state.h"

/* The stage, and the ranking as it stood when its turn came. */
struct nucleus {
    double mass, eps;
    rank_t last;
    double temperature;
    struct scale scale;

    /* The blocks whose maxima reach `weighed_to` have been weighed, in `rounds` steps. */
    struct bounds total, weighed;
    float weighed_to;
    size_t rounds;

    bool linear; /* use the linear estimate, until it is too rough to decide */
};

/* Later stages may only shorten the ranking, by rules that ignore its length and total weight, or
 * change its temperature. */
struct nucleus nucleus_defer(const struct ranking *ranking, double mass, double eps);

/* The winner among the candidates that are also in the nucleus, or among the first `min_keep`. */
struct candidate nucleus_draw(struct nucleus *nucleus, struct ranking *ranking, struct draw draw,
                              uint32_t min_keep);

#endif
