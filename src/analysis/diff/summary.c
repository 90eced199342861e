#include "analysis/diff/summary.h"

#include "sampler/rules.h"

#include <math.h>

const char *metric_name(enum metric metric) {
    static const char *const names[METRIC_COUNT] = {"logit", "kl", "kept", "tv"};
    return names[metric];
}

double metric_value(const struct difference *difference, enum metric metric) {
    const struct distance *distance = &difference->distance;
    const double values[METRIC_COUNT] = {distance->logit, distance->kl,
                                         1 - difference_overlap(difference), distance->tv};
    return values[metric];
}

static bool count_if(struct occurrence *occurrence, bool holds,
                     const struct difference *difference) {
    occurrence->known++;
    if (holds && occurrence->rows++ == 0)
        occurrence->first = *difference;
    return holds;
}

bool diff_summary_exceeds(const struct diff_summary *summary, enum metric metric, double value) {
    return value * NEARLY > summary->tolerance[metric];
}

static void add_metric(struct metric_summary *stats, double value, uint64_t row) {
    if (isnan(value))
        return;
    sum_add(&stats->total, value);
    if (stats->rows++ == 0 || value > stats->worst) {
        stats->worst = value;
        stats->worst_row = row;
    }
}

/* A row fails only by what is sure of the full rows, and passes only by what was measured. */
static enum row_verdict add_metrics(struct diff_summary *summary,
                                    const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    bool beyond = false, in_doubt = false;
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        double value = metric_value(difference, metric);
        add_metric(&summary->metrics[metric], value, difference->row);
        beyond |=
            diff_summary_exceeds(summary, metric, metric == METRIC_KL ? distance->least_kl : value);
        in_doubt |= summary->tolerance[metric] < INFINITY &&
                    (isnan(value) || diff_summary_exceeds(summary, metric, value));
    }
    /* KL leaves out the tokens that only one side has. Pinsker's inequality bounds it with them. */
    beyond |= distance->one_sided &&
              diff_summary_exceeds(summary, METRIC_KL, 2 * distance->tv * distance->tv);
    return beyond ? ROW_BEYOND : in_doubt ? ROW_UNDECIDED : ROW_WITHIN;
}

static void count_agreements(struct diff_summary *summary, const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    if (distance->tops[0] != NO_TOKEN)
        count_if(&summary->tops, distance->tops[0] != distance->tops[1], difference);
    if (!difference->drawn_unknown)
        count_if(&summary->drawn, difference->drawn[0] != difference->drawn[1], difference);
    bool surely_apart = summary->chains && distance->one_sided;
    if ((surely_apart || !difference->kept_unknown) &&
        count_if(&summary->kept, surely_apart || difference_overlap(difference) < 1, difference) &&
        summary->chains && !difference->split.unknown)
        summary->splits[difference->split.stages[0]][difference->split.stages[1]]++;
}

enum row_verdict diff_summary_add(struct diff_summary *summary,
                                  const struct difference *difference) {
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    bool both_recorded = !summary->chains && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    summary->rows++;
    summary->recorded_rows += both_recorded;
    count_agreements(summary, difference);
    count_if(&summary->listed_only, distance->listed_only, difference);

    bool masked = count_if(&summary->one_sided, distance->one_sided, difference);
    bool recorded_differ =
        count_if(&summary->recorded, both_recorded && recorded[0] != recorded[1], difference);
    bool moved = distance->logit > distance->rounding || distance->disjoint;
    bool differs = count_if(&summary->differing, masked || recorded_differ || moved, difference);
    enum row_verdict verdict = add_metrics(summary, difference);
    if (summary->tolerant ? masked && summary->tolerance[METRIC_LOGIT] < INFINITY : differs)
        verdict = ROW_BEYOND;
    /* Two chains may differ just in the tokens that are not listed. */
    bool blind =
        isnan(distance->logit) || distance->disjoint || (summary->chains && distance->listed_only);
    if (verdict == ROW_WITHIN && blind)
        verdict = ROW_UNDECIDED;
    count_if(&summary->beyond, verdict == ROW_BEYOND, difference);
    count_if(&summary->undecided, verdict == ROW_UNDECIDED, difference);
    return verdict;
}

double metric_mean(const struct diff_summary *summary, enum metric metric) {
    const struct metric_summary *stats = &summary->metrics[metric];
    return isinf(stats->worst) ? INFINITY : sum_value(stats->total) / (double)stats->rows;
}

bool diff_summary_undecided(const struct diff_summary *summary) {
    return summary->undecided.rows == summary->rows && !diff_summary_failed(summary);
}

bool diff_summary_failed(const struct diff_summary *summary) {
    return summary->beyond.rows || summary->longer[0] || summary->longer[1];
}
