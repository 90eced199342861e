/* Small rules that several stages share. */
#ifndef SAMPLER_RULES_H
#define SAMPLER_RULES_H

#include "base/error.h"
#include "base/row.h"

#include <float.h>
#include <math.h>

/* A test on probability or mass is met by this share of its bound, so that five of ten equal
 * tokens reach a mass of 0.5 however their sum rounds. */
#define NEARLY (1 - 1e-12)

/* Always fails: names the row's first NaN or +inf, or else says that it has no candidate. */
bool row_is_bad(const struct row *row, struct error *error);

/* Tests on p are made on logarithms, where no p underflows. */
static inline double log_bound(double p) {
    return log(p) + log(NEARLY);
}

/* A logit past the range of a float stays at the end of that range. */
static inline float saturated(double logit) {
    return (float)(logit > FLT_MAX ? FLT_MAX : logit < -FLT_MAX ? -FLT_MAX : logit);
}

/* What mirostat and adaptive-p learn is rounded to a multiple of 2^-16, so that their state is the
 * same to the last bit on every kernel. */
static inline double rounded_feedback(double exact) {
    return rint(exact * 0x1p16) * 0x1p-16;
}

#endif
