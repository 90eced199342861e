#include "analysis/sweep/grid/digest.h"

#include <math.h>

#define UNROLL _Pragma("GCC unroll 8")

void digest_fill(struct digest *digest, const float *logits, uint32_t count, double top,
                 double hottest) {
    memset(digest, 0, sizeof *digest);
    digest->width = NEGLIGIBLE_NATS * hottest / DIGEST_BINS;
    double rate = 1 / digest->width;
    for (uint32_t i = 0; i < count; i++) {
        double place = (top - logits[i]) * rate;
        if (place >= DIGEST_BINS)
            continue;
        int bin = (int)place;
        double above = bin + 0.5 - place, square = above * above, pair[2] = {1, above};
        UNROLL for (int term = 0; term < DIGEST_TERMS; term += 2) {
            digest->powers[bin][term] += pair[0];
            digest->powers[bin][term + 1] += pair[1];
            pair[0] *= square;
            pair[1] *= square;
        }
    }
}

struct mass digest_weigh(const struct digest *digest, double temperature) {
    double step = digest->width / temperature, series[DIGEST_TERMS] = {1};
    for (int term = 1; term < DIGEST_TERMS; term++)
        series[term] = series[term - 1] * step / term;
    double middle = exp(-step / 2), fall = exp(-step);
    struct mass mass = {0};
    for (int bin = 0; bin < DIGEST_BINS && bin * step < NEGLIGIBLE_NATS; bin++) {
        const double *powers = digest->powers[bin];
        double weight = powers[0], above = 0;
        UNROLL for (int term = 1; term < DIGEST_TERMS; term++) {
            weight += series[term] * powers[term];
            above += series[term - 1] * powers[term];
        }
        mass.weight += middle * weight;
        mass.moment += middle * (above - (bin + 0.5) * weight);
        middle *= fall;
    }
    mass.moment *= digest->width;
    return mass;
}
