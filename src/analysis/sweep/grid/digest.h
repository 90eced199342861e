/* A histogram of logit - top from which the sum of the weights can be had at many temperatures.
 * Each bin holds the power sums of its logits' distances from its middle. Those give the Taylor
 * series of the exponential at any temperature. Sums are good to a relative 1e-12. */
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

/* The series is precise enough only if a bin is at most an eighth of a nat wide. */
static inline bool digest_serves(const struct digest *digest, double temperature) {
    return temperature >= 8 * digest->width;
}

/* The weight and the moment. */
struct mass digest_weigh(const struct digest *digest, double temperature);

#endif
