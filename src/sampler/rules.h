/* The stages' formulas on single numbers. The reference and the fast path share them. */
#ifndef SAMPLER_RULES_H
#define SAMPLER_RULES_H

#include "base/row.h"
#include "kernel/rank.h"
#include "sampler/settings.h"

/* A test on probability or mass is met by this share of its bound, so that five of ten equal
 * tokens reach a mass of 0.5 however their sum rounds. */
#define NEARLY (1 - 1e-12)

/* How many leading candidates mirostat 1 fits its Zipf law to. */
#define MIROSTAT_HEAD 100

/* The greatest logit that adaptive-p gives. */
#define ADAPTIVE_PEAK 5

/* Always fails: names the row's first NaN or +inf, or else says that it has no candidate. */
bool row_is_bad(const struct row *row, struct error *error);

/* Tests on p are made on logarithms, where no p underflows. */
double log_bound(double p);
double eta_log_bound(double eta, double entropy);

/* Each gives a logit on the row's own scale: what is subtracted after the logits were divided by
 * `temperature` is multiplied by it. Results past the range of a float stay at its ends. */
float biased_logit(float logit, double bias);
float penalized_logit(const struct settings *settings, float logit, int64_t seen,
                      double temperature);
float dry_logit(const struct settings *settings, float logit, int64_t exponent, double temperature);

/* For `count` candidates, at least 2. It never falls as the entropy rises. */
double dynamic_temperature(const struct settings *settings, double entropy, uint32_t count);

/* How many candidates mirostat 1 keeps, given the first `count` of them. */
uint32_t mirostat_keeps(const struct candidate *head, uint32_t count, double temperature, double mu,
                        uint32_t vocab_size);

double adaptive_logit(double p, double target);

/* What mirostat (surprise in bits) or adaptive-p (p) learns from a token. It is rounded to a
 * multiple of 2^-16, so that the state is the same to the last bit on every kernel. */
double feedback_of(enum stage stage, double log_p);

#endif
