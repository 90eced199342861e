/* A stage's exact rule gives a first guess. Each value is then tried on the sampler itself, as the
 * decimal that is printed, so it also holds under an engine's float32 sums and order of ties. */
#include "analysis/explain/keep_threshold.h"

#include "base/checked.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The values tried are whole multiples of a power of ten. */
static double grid_value(double multiple, int power) {
    char text[48];
    snprintf(text, sizeof text, "%.0fe%d", multiple, power);
    return strtod(text, NULL);
}

/* The power that gives three digits of the limit, or of a mass's distance from 1. */
static int grid_power(struct limit limit) {
    if (param_info(limit.param)->whole)
        return 0;
    double size = limit.keeping == KEPT_ABOVE ? fmin(limit.value, 1 - limit.value) : limit.value;
    double finest = limit.keeping == KEPT_ABOVE ? 1e-12 : 1e-300;
    return (int)floor(log10(fmax(size, finest))) - 2;
}

/* A multiple that should keep the token. */
static double loose_multiple(const struct inspector *inspector, struct limit limit, double unit) {
    if (limit.keeping == KEPT_UP_TO)
        return 0;
    if (param_info(limit.param)->whole)
        return inspector->row->size;
    return round(
        fmin(limit.keeping == KEPT_FROM ? 2 * limit.value : 1, param_info(limit.param)->high) /
        unit);
}

/* Tries the guess and its neighbour, and then bisects. Gives NaN if a partial row cannot tell. */
static bool search(struct inspector *inspector, int32_t token, struct obstacle *obstacle,
                   struct error *error) {
    struct limit limit = obstacle->removal.limit;
    obstacle->keep_threshold = NAN;
    if (isnan(limit.value))
        return true;
    int power = grid_power(limit);
    double unit = grid_value(1, power), given = inspector->settings->value[limit.param] / unit;
    bool falls = limit.keeping == KEPT_UP_TO;
    double keeps = loose_multiple(inspector, limit, unit);
    double drops = falls ? fmin(ceil(given), 1e6) : floor(given);
    double guess = falls ? floor(limit.value / unit) : ceil(limit.value / unit);
    for (int trials = 0; fabs(keeps - drops) > 1; trials++) {
        double trial = trials == 0 ? guess : guess + ((keeps == guess) == falls ? 1 : -1);
        if (trials > 1 || trial <= fmin(keeps, drops) || trial >= fmax(keeps, drops))
            trial = floor((keeps + drops) / 2);
        struct ranking *output = inspector_kept_if(inspector, limit.param, grid_value(trial, power),
                                                   obstacle->removal.step + 1, error);
        if (!inspector_row_is_good(inspector, output))
            return false;
        enum membership membership =
            kept_membership(inspector->row, output, &inspector->workspace->certainty, token);
        if (membership == MAY_BE_KEPT)
            return true;
        *(membership == IS_KEPT ? &keeps : &drops) = trial;
    }
    obstacle->keep_threshold = grid_value(keeps, power);
    return true;
}

/* Top-p and --eps are one stage, so --eps is lifted during the search for top-p. */
static bool find_threshold(struct inspector *inspector, int32_t token, struct obstacle *obstacle,
                           struct error *error) {
    double *value = inspector->settings->value, eps = value[PARAM_EPS];
    if (obstacle->removal.limit.param == PARAM_TOP_P && eps > 0)
        value[PARAM_EPS] = EPS_AUTO;
    bool ok = search(inspector, token, obstacle, error);
    value[PARAM_EPS] = eps;
    return ok;
}

/* Applies one threshold after another, until the whole chain keeps the token. If a flag removes it
 * a second time, its threshold becomes the value that removes nothing, and after that NaN. */
static bool find_thresholds(struct inspector *inspector, int32_t token, struct obstacles *obstacles,
                            struct error *error) {
    for (;;) {
        struct removal removal;
        if (!inspector_removal(inspector, token, &removal, error))
            return false;
        if ((obstacles->incomplete = removal.doubt) || removal.fate == TOKEN_KEPT)
            return true;
        enum param param = removal.limit.param;
        struct obstacle *obstacle = obstacles->at;
        while (obstacle < obstacles->at + obstacles->count &&
               obstacle->removal.limit.param != param)
            obstacle++;
        bool first = obstacle == obstacles->at + obstacles->count;
        if (first)
            obstacles->at[obstacles->count++] = (struct obstacle){.removal = removal};
        double loosest = param == PARAM_COUNT ? NAN : param_keeping_all(inspector->settings, param);
        if (isnan(loosest) || inspector->settings->value[param] == loosest) {
            obstacle->keep_threshold = NAN;
            obstacles->count = (size_t)(obstacle - obstacles->at) + 1;
            return true;
        }
        obstacle->keep_threshold = loosest;
        if (first && param != PARAM_TEMP && !find_threshold(inspector, token, obstacle, error))
            return false;
        if ((obstacles->incomplete = isnan(obstacle->keep_threshold)))
            return true;
        if (!inspector_set(inspector, param, obstacle->keep_threshold, error))
            return false;
    }
}

/* For a last obstacle that is --temp 0. Other temperatures than its threshold need not keep the
 * token, since a cut may follow. So this tries a very low one, and the highest that vLLM takes. */
static void try_any_temperature(struct inspector *inspector, int32_t token,
                                struct obstacles *obstacles) {
    struct obstacle *obstacle = &obstacles->at[obstacles->count - 1];
    static const double extremes[] = {1e-6, 2};
    for (size_t i = 0; i < COUNT_OF(extremes); i++) {
        struct removal removal;
        struct error refusal;
        if (!inspector_set(inspector, PARAM_TEMP, extremes[i], &refusal) ||
            !inspector_removal(inspector, token, &removal, &refusal) ||
            (obstacles->incomplete = removal.doubt == DOUBT_FATE) || removal.fate != TOKEN_KEPT)
            return;
    }
    obstacle->any_temperature = true;
    obstacle->keep_threshold = NAN;
}

bool find_obstacles(struct inspector *inspector, int32_t token, struct obstacles *obstacles,
                    struct error *error) {
    const struct sample_sampler given = *inspector->sampler;
    obstacles->count = 0;
    bool ok = find_thresholds(inspector, token, obstacles, error);
    struct obstacle *last = obstacles->count ? &obstacles->at[obstacles->count - 1] : NULL;
    if (ok && last && !obstacles->incomplete && last->removal.limit.param == PARAM_TEMP &&
        given.settings.value[PARAM_TEMP] == 0)
        try_any_temperature(inspector, token, obstacles);
    *inspector->sampler = given;
    return ok;
}
