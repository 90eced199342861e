#include "analysis/diff/summary.h"

#include "sampler/rules.h"

#include <math.h>

const char *metric_name(enum metric metric) {
    static const char *const names[METRIC_COUNT] = {"logit", "kl", "kept"};
    return names[metric];
}

static bool count_if(struct occurrence *occurrence, bool holds,
                     const struct difference *difference) {
    if (holds && occurrence->rows++ == 0)
        occurrence->first = *difference;
    return holds;
}

bool diff_summary_exceeds(const struct diff_summary *summary, enum metric metric, double value) {
    return value * NEARLY > summary->tolerance[metric];
}

static bool add_metrics(struct diff_summary *summary, const struct difference *difference) {
    const double values[METRIC_COUNT] = {difference->distance.logit, difference->distance.kl,
                                         1 - difference_overlap(difference)};
    bool beyond = false;
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        struct metric_summary *stats = &summary->metrics[metric];
        sum_add(&stats->total, values[metric]);
        if (summary->rows == 0 || values[metric] > stats->worst) {
            stats->worst = values[metric];
            stats->worst_row = difference->row;
        }
        beyond |= diff_summary_exceeds(summary, metric, values[metric]);
    }
    summary->rows++;
    return beyond;
}

bool diff_summary_add(struct diff_summary *summary, const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    bool both_recorded = !summary->chains && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    summary->recorded_rows += both_recorded;
    count_if(&summary->tops, distance->tops[0] != distance->tops[1], difference);
    count_if(&summary->drawn, difference->drawn[0] != difference->drawn[1], difference);
    if (count_if(&summary->kept, difference_overlap(difference) < 1, difference) && summary->chains)
        summary->splits[difference->split.stages[0]][difference->split.stages[1]]++;

    bool masked = count_if(&summary->one_sided, distance->one_sided, difference) &&
                  (summary->chains || !summary->partial);
    bool recorded_differ =
        count_if(&summary->recorded, both_recorded && recorded[0] != recorded[1], difference);
    bool moved = distance->logit > distance->rounding;
    bool differs = count_if(&summary->differing, masked || recorded_differ || moved, difference);
    bool beyond =
        add_metrics(summary, difference) || (masked && summary->tolerance[METRIC_LOGIT] < INFINITY);
    return count_if(&summary->beyond, summary->tolerant ? beyond : differs, difference);
}

double metric_mean(const struct diff_summary *summary, enum metric metric) {
    const struct metric_summary *stats = &summary->metrics[metric];
    return isinf(stats->worst) ? INFINITY : sum_value(stats->total) / (double)summary->rows;
}

bool diff_summary_failed(const struct diff_summary *summary) {
    return summary->beyond.rows || summary->longer[0] || summary->longer[1];
}
