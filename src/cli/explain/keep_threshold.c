/* The flags that would keep a token. The exact rule says where to look, and the sampler itself is
 * asked about each value, so a cure holds under an engine's float32 sums and its ties too. */
#include "cli/explain/trace.h"

#include <math.h>
#include <stdlib.h>

/* Values are whole multiples of a power of ten. */
static double grid_value(double multiple, int power) {
    return strtod(phrase_of("%.0fe%d", multiple, power).text, NULL);
}

/* Three digits of the limit, or of a mass's distance from 1. */
static int grid_power(struct limit limit) {
    if (param_info(limit.param)->whole)
        return 0;
    double size = limit.keeping == KEPT_ABOVE ? fmin(limit.value, 1 - limit.value) : limit.value;
    double finest = limit.keeping == KEPT_ABOVE ? 1e-12 : 1e-300;
    return (int)floor(log10(fmax(size, finest))) - 2;
}

/* A multiple at which the stage drops nothing, or at least not this token. */
static double safe_multiple(const struct probe *probe, struct limit limit, double unit) {
    if (limit.keeping == KEPT_UP_TO)
        return 0;
    if (limit.param == PARAM_TOP_K)
        return probe->row->size;
    return round((limit.param == PARAM_TOP_N_SIGMA ? 2 * limit.value : 1) / unit);
}

static bool find_threshold(const struct probe *probe, int32_t token, struct obstacle *obstacle,
                           struct error *error) {
    struct limit limit = obstacle->removal.limit;
    int power = grid_power(limit);
    double unit = grid_value(1, power), given = probe->settings->value[limit.param] / unit;
    bool falls = limit.keeping == KEPT_UP_TO;
    double keeps = safe_multiple(probe, limit, unit);
    double drops = falls ? fmin(ceil(given), 1e6) : floor(given);
    double guess = falls ? floor(limit.value / unit) : ceil(limit.value / unit);
    for (int probes = 0; fabs(keeps - drops) > 1; probes++) {
        double trial = probes == 0 ? guess : guess + ((keeps == guess) == falls ? 1 : -1);
        if (probes > 1 || trial <= fmin(keeps, drops) || trial >= fmax(keeps, drops))
            trial = floor((keeps + drops) / 2);
        struct ranking *output = probe_kept_if(probe, limit.param, grid_value(trial, power),
                                               obstacle->removal.step + 1, error);
        if (!output)
            return false;
        *(ranking_logit(output, token) > -INFINITY ? &keeps : &drops) = trial;
    }
    obstacle->keep_threshold = grid_value(keeps, power);
    return true;
}

/* Top-p and its floor are one stage, so the floor is lifted while the mass is cured. */
static bool find_threshold_alone(const struct probe *probe, int32_t token,
                                 struct obstacle *obstacle, struct error *error) {
    double *value = probe->settings->value, eps = value[PARAM_EPS];
    if (obstacle->removal.limit.param == PARAM_TOP_P && eps > 0)
        value[PARAM_EPS] = EPS_AUTO;
    bool ok = find_threshold(probe, token, obstacle, error);
    value[PARAM_EPS] = eps;
    return ok;
}

static bool find_thresholds(const struct probe *probe, int32_t token, struct trace *trace,
                            struct error *error) {
    while (trace->obstacle_count < MOST_OBSTACLES) {
        struct obstacle obstacle = {.keep_threshold = NAN};
        if (!trace_removal(probe, token, &obstacle.removal, error))
            return false;
        if (obstacle.removal.fate == TOKEN_KEPT)
            break;
        enum param param = obstacle.removal.limit.param;
        bool has_threshold = param != PARAM_COUNT && param != PARAM_TEMP;
        if (has_threshold && !find_threshold_alone(probe, token, &obstacle, error))
            return false;
        if (obstacle.keep_threshold == probe->settings->value[has_threshold ? param : PARAM_TEMP])
            break;
        trace->obstacles[trace->obstacle_count++] = obstacle;
        if (!has_threshold)
            break;
        probe->settings->value[param] = obstacle.keep_threshold;
    }
    return true;
}

bool find_obstacles(const struct probe *probe, int32_t token, struct trace *trace,
                    struct error *error) {
    double given[PARAM_NUMBERS];
    memcpy(given, probe->settings->value, sizeof given);
    bool ok = find_thresholds(probe, token, trace, error);
    memcpy(probe->settings->value, given, sizeof given);
    return ok;
}
