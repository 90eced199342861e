#include "sampler/rules.h"

#include <float.h>
#include <math.h>

bool row_is_bad(const struct row *row, struct error *error) {
    bool finite = false;
    for (uint32_t token = 0; token < row->size; token++) {
        float logit = row_logit(row, token);
        if (isnan(logit) || logit == INFINITY)
            return fail(error, "token %u is %s", token, isnan(logit) ? "NaN" : "+inf");
        finite |= isfinite(logit);
    }
    return fail(error, "no candidate: %s",
                finite ? "--allow, --ban and --logit-bias leave no token with a finite logit"
                       : "every logit is -inf");
}

double log_bound(double p) {
    return log(p) + log(NEARLY);
}

double eta_log_bound(double eta, double entropy) {
    return fmin(log(eta), log(eta) / 2 - entropy) + log(NEARLY);
}

static float saturated(double logit) {
    return (float)(logit > FLT_MAX ? FLT_MAX : logit < -FLT_MAX ? -FLT_MAX : logit);
}

float biased_logit(float logit, double bias) {
    return bias == -INFINITY ? -INFINITY : saturated(logit + bias);
}

float penalized_logit(const struct settings *settings, float logit, int64_t seen,
                      double temperature) {
    const double *value = settings->value;
    double repeat = value[PARAM_REPEAT_PENALTY];
    double scaled = logit > 0 ? logit / repeat : logit * repeat;
    return saturated(
        scaled - ((double)seen * value[PARAM_FREQUENCY_PENALTY] + value[PARAM_PRESENCE_PENALTY]) *
                     temperature);
}

float dry_logit(const struct settings *settings, float logit, int64_t exponent,
                double temperature) {
    const double *value = settings->value;
    return saturated(logit - value[PARAM_DRY_MULTIPLIER] *
                                 pow(value[PARAM_DRY_BASE], (double)exponent) * temperature);
}

double dynamic_temperature(const struct settings *settings, double entropy, uint32_t count) {
    const double *value = settings->value;
    double coldest = fmax(0, value[PARAM_TEMP] - value[PARAM_DYNATEMP_RANGE]);
    double hottest = value[PARAM_TEMP] + value[PARAM_DYNATEMP_RANGE];
    return coldest +
           (hottest - coldest) * pow(fmin(entropy / log(count), 1), value[PARAM_DYNATEMP_EXP]);
}

uint32_t mirostat_keeps(const struct candidate *head, uint32_t count, double temperature, double mu,
                        uint32_t vocab_size) {
    /* Least squares for s in ln(p[i] / p[i+1]) = s ln((i+2) / (i+1)). */
    double products = 0, squares = 0;
    for (uint32_t i = 0; i + 1 < count; i++) {
        double step = log((i + 2.0) / (i + 1.0));
        products += step * (((double)head[i].logit - head[i + 1].logit) / temperature);
        squares += step * step;
    }
    double exponent = products / squares;
    double excess = exponent - 1;
    double scale = excess == 0 ? 1 / log(vocab_size) : excess / -expm1(-excess * log(vocab_size));
    double keeps = exp((log(scale) + mu * M_LN2) / exponent);
    /* NaN, from a lone candidate or an infinite exponent, keeps one. */
    return keeps >= vocab_size ? vocab_size : keeps >= 1 ? (uint32_t)keeps : 1;
}

double adaptive_logit(double p, double target) {
    const double width = 0.3, sharpness = 10;
    double distance = fabs(p - target) / width;
    return ADAPTIVE_PEAK - sharpness * distance * distance / (1 + distance);
}

double feedback_of(enum stage stage, double log_p) {
    /* A recorded token may be kept and yet have a surprise too large for a double. */
    double exact = stage == STAGE_MIROSTAT ? fmin(-log_p / M_LN2, FLT_MAX) : exp(log_p);
    return rint(exact * 0x1p16) * 0x1p-16;
}
