/* The flags that would keep a token. The exact rule says where to look, and the sampler itself is
 * asked about each value, so a cure holds under an engine's float32 sums and its ties too. */
#include "cli/explain/story.h"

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
static double safe_multiple(const struct subject *subject, struct limit limit, double unit) {
    if (limit.keeping == KEPT_UP_TO)
        return 0;
    if (limit.param == PARAM_TOP_K)
        return subject->row->size;
    return round((limit.param == PARAM_TOP_N_SIGMA ? 2 * limit.value : 1) / unit);
}

static bool find_cure(const struct subject *subject, int32_t token, struct obstacle *obstacle,
                      struct error *error) {
    struct limit limit = obstacle->removal.limit;
    int power = grid_power(limit);
    double unit = grid_value(1, power), given = subject->settings->value[limit.param] / unit;
    bool falls = limit.keeping == KEPT_UP_TO;
    double keeps = safe_multiple(subject, limit, unit);
    double drops = falls ? fmin(ceil(given), 1e6) : floor(given);
    double guess = falls ? floor(limit.value / unit) : ceil(limit.value / unit);
    for (int probes = 0; fabs(keeps - drops) > 1; probes++) {
        double probe = probes == 0 ? guess : guess + ((keeps == guess) == falls ? 1 : -1);
        if (probes > 1 || probe <= fmin(keeps, drops) || probe >= fmax(keeps, drops))
            probe = floor((keeps + drops) / 2);
        struct ranking *output = subject_kept_if(subject, limit.param, grid_value(probe, power),
                                                 obstacle->removal.step + 1, error);
        if (!output)
            return false;
        *(ranking_logit(output, token) > -INFINITY ? &keeps : &drops) = probe;
    }
    obstacle->cure = grid_value(keeps, power);
    return true;
}

/* Top-p and its floor are one stage, so the floor is lifted while the mass is cured. */
static bool cure_alone(const struct subject *subject, int32_t token, struct obstacle *obstacle,
                       struct error *error) {
    double *value = subject->settings->value, eps = value[PARAM_EPS];
    if (obstacle->removal.limit.param == PARAM_TOP_P && eps > 0)
        value[PARAM_EPS] = EPS_AUTO;
    bool ok = find_cure(subject, token, obstacle, error);
    value[PARAM_EPS] = eps;
    return ok;
}

static bool cure_in_turn(const struct subject *subject, int32_t token, struct story *story,
                         struct error *error) {
    while (story->obstacle_count < MOST_OBSTACLES) {
        struct obstacle obstacle = {.cure = NAN};
        if (!trace_removal(subject, token, &obstacle.removal, error))
            return false;
        if (obstacle.removal.fate == TOKEN_KEPT)
            break;
        enum param param = obstacle.removal.limit.param;
        bool curable = param != PARAM_COUNT && param != PARAM_TEMP;
        if (curable && !cure_alone(subject, token, &obstacle, error))
            return false;
        if (obstacle.cure == subject->settings->value[curable ? param : PARAM_TEMP])
            break;
        story->obstacles[story->obstacle_count++] = obstacle;
        if (!curable)
            break;
        subject->settings->value[param] = obstacle.cure;
    }
    return true;
}

bool find_obstacles(const struct subject *subject, int32_t token, struct story *story,
                    struct error *error) {
    double given[PARAM_NUMBERS];
    memcpy(given, subject->settings->value, sizeof given);
    bool ok = cure_in_turn(subject, token, story, error);
    memcpy(subject->settings->value, given, sizeof given);
    return ok;
}
