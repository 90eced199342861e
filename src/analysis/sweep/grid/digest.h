/* Many logits boiled down so that they can be weighed at many temperatures. Each falls in a narrow
 * bin of logit - top, which keeps the sums of the powers of their distances from its middle: the
 * terms of the exponential's series at any temperature. Sums are good to a relative 1e-12. */
#ifndef ANALYSIS_SWEEP_GRID_DIGEST_H
#define ANALYSIS_SWEEP_GRID_DIGEST_H

#include "kernel/kernel.h"

/* All the tokens of a row that are this many nats down add less than 1e-15 to its entropy. */
#define NEGLIGIBLE_NATS 56

enum { DIGEST_BINS = 4096, DIGEST_TERMS = 8 };

struct digest {
    double width;
    double powers[DIGEST_BINS][DIGEST_TERMS]; /* of distances in widths */
};

/* For logits at or below `top`, and temperatures up to `hottest`. */
void digest_fill(struct digest *digest, const float *logits, uint32_t count, double top,
                 double hottest);

/* A bin may be an eighth of a nat wide, so a much colder temperature is not served. */
static inline bool digest_serves(const struct digest *digest, double temperature) {
    return temperature >= 8 * digest->width;
}

/* The weight and the moment. */
struct mass digest_weigh(const struct digest *digest, double temperature);

#endif
