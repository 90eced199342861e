#include "analysis/diff/stats.h"

#include "base/array.h"

#include <stdlib.h>

const double percentiles[PERCENTILE_COUNT] = {10, 25, 50, 75, 90, 99, 99.9};

bool diff_stats_add(struct diff_stats *stats, const struct difference *difference,
                    struct error *error) {
    const double *log_p = difference->log_p;
    if (!isnan(log_p[0]) && !isnan(log_p[1])) {
        stats->scored++;
        for (size_t side = 0; side < 2; side++) {
            stats->zeros[side] += isinf(log_p[side]) != 0;
            sum_add(&stats->losses[side], isinf(log_p[side]) ? 0 : -log_p[side]);
        }
    }
    if (isnan(difference->distance.kl))
        return true;
    if (!array_grow(&stats->kls, 1, error))
        return false;
    stats->kls.at[stats->kls.count++] = difference->distance.kl;
    return true;
}

static int rising(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double interpolate(const double *sorted, double place) {
    double low = sorted[(size_t)place], high = sorted[(size_t)ceil(place)];
    return low == high ? low : low + (place - floor(place)) * (high - low);
}

void diff_stats_percentiles(struct diff_stats *stats, double *values) {
    size_t count = stats->kls.count;
    if (count)
        qsort(stats->kls.at, count, sizeof *stats->kls.at, rising);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        values[i] =
            count ? interpolate(stats->kls.at, (double)(count - 1) * percentiles[i] / 100) : NAN;
}

double diff_stats_perplexity(const struct diff_stats *stats, size_t side) {
    return stats->zeros[side] ? INFINITY
                              : exp(sum_value(stats->losses[side]) / (double)stats->scored);
}

void diff_stats_free(struct diff_stats *stats) {
    free(stats->kls.at);
}
