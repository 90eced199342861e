/* The differences of all rows, added up. */
#include "diff/diff.h"
#include "lib/rules.h"

#include <math.h>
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

void worst_rows_follow(struct worst_rows *worst, int32_t token) {
    struct row_context *context = &worst->context;
    if (token == NO_TOKEN) {
        *context = (struct row_context){.is_cut = true};
        return;
    }
    if (context->count == CONTEXT_TOKENS) {
        memmove(context->tokens, context->tokens + 1, --context->count * sizeof token);
        context->is_cut = true;
    }
    context->tokens[context->count++] = token;
}

static double value_at(const struct worst_rows *worst, size_t place) {
    return metric_value(&worst->at[place]->difference, worst->metric);
}

bool worst_rows_want(const struct worst_rows *worst, const struct difference *difference) {
    return worst->most > 0 &&
           metric_value(difference, worst->metric) >
               (worst->count < worst->most ? 0 : value_at(worst, worst->count - 1));
}

static void add_token(struct worst_row *row, int32_t token) {
    for (size_t i = 0; i < row->count; i++)
        if (row->leading[i].token == token)
            return;
    if (token != NO_TOKEN)
        row->leading[row->count++].token = token;
}

static int by_falling_p(const void *a, const void *b) {
    const struct likely_token *first = a, *second = b;
    for (size_t side = 0; side < 2; side++) {
        double x = fmax(first->p[side], 0), y = fmax(second->p[side], 0);
        if (x != y)
            return x > y ? -1 : 1;
    }
    return first->token - second->token;
}

static void find_leading(struct worst_row *row, const struct inspector *sides, uint32_t leading) {
    struct ranking *rankings[2];
    for (size_t side = 0; side < 2; side++) {
        struct candidate head[MAX_LEADING];
        rankings[side] = compared_ranking(sides, side);
        uint32_t count =
            rankings[side] && leading ? ranking_head(rankings[side], leading, head) : 0;
        for (uint32_t i = 0; i < count; i++)
            add_token(row, head[i].token);
        add_token(row, sides[side].row->recorded);
    }
    for (struct likely_token *at = row->leading; at < row->leading + row->count; at++)
        for (size_t side = 0; side < 2; side++)
            at->p[side] = exp(compared_log_p(sides, side, rankings[side], at->token));
    qsort(row->leading, row->count, sizeof *row->leading, by_falling_p);
}

bool worst_rows_add(struct worst_rows *worst, const struct inspector *sides,
                    const struct difference *difference, struct error *error) {
    if (worst->count == worst->most)
        free(worst->at[--worst->count]);
    if (!array_reserve((void *)&worst->at, &worst->capacity, worst->count + 1,
                       sizeof(struct worst_row *), error))
        return false;
    struct worst_row *row =
        calloc(1, sizeof *row + 2 * ((size_t)worst->leading + 1) * sizeof *row->leading);
    if (!row)
        return fail_memory(error);
    row->difference = *difference;
    row->context = worst->context;
    find_leading(row, sides, worst->leading);
    size_t place = worst->count++;
    for (double value = metric_value(difference, worst->metric);
         place > 0 && value_at(worst, place - 1) < value; place--)
        worst->at[place] = worst->at[place - 1];
    worst->at[place] = row;
    return true;
}

void worst_rows_free(struct worst_rows *worst) {
    for (size_t i = 0; i < worst->count; i++)
        free(worst->at[i]);
    free((void *)worst->at);
}
