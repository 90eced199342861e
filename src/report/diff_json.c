#include "report/diff.h"

#include <math.h>

const char *metric_key(enum metric metric) {
    return metric == METRIC_KEPT ? "overlap" : metric_name(metric);
}

void json_metric(struct json_writer *json, const char *key, enum metric metric, double value) {
    json_measure(json, key, metric == METRIC_KEPT ? 1 - value : value);
}

void json_pair(struct json_writer *json, const char *key, const double *values) {
    json_array(json, key);
    for (size_t side = 0; side < 2; side++)
        json_measure(json, NULL, values[side]);
    json_end(json);
}

static void print_tokens(struct json_writer *json, const char *key, const int32_t *tokens) {
    json_array(json, key);
    for (size_t side = 0; side < 2; side++)
        json_token_object(json, NULL, tokens[side]);
    json_end(json);
}

static void print_counts(struct json_writer *json, const uint32_t *kept, uint32_t shared,
                         bool known) {
    json_array(json, "kept");
    for (size_t side = 0; side < 2; side++)
        json_count(json, NULL, kept[side], known);
    json_end(json);
    json_count(json, "shared", shared, known);
}

static void print_ok(struct json_writer *json, bool ok, bool undecided) {
    json_raw(json, "ok", undecided ? "null" : ok ? "true" : "false");
}

static void print_stages(struct json_writer *json, const enum stage *stages) {
    json_array(json, "stages");
    for (size_t side = 0; side < 2; side++)
        json_string(json, NULL, stages[side] == STAGE_COUNT ? NULL : stage_name(stages[side]));
    json_end(json);
}

void difference_print_json(const struct pieces *texts, const struct difference *difference,
                           bool chains, enum row_verdict verdict) {
    const struct distance *distance = &difference->distance;
    struct json_writer json = json_begin(stdout, texts);
    json_string(&json, "type", "row");
    json_uint(&json, "row", difference->row);
    print_ok(&json, verdict == ROW_WITHIN, verdict == ROW_UNDECIDED);
    json_measure(&json, "logit", distance->logit);
    json_measure(&json, "kl", distance->kl);
    json_measure(&json, "tv", distance->tv);
    if (!isnan(difference->log_p[0]) || !isnan(difference->log_p[1]))
        json_pair(&json, "log_p", difference->log_p);
    json_uint(&json, "one_sided", distance->one_sided);
    print_counts(&json, difference->kept, difference->shared, !difference->kept_unknown);
    json_measure(&json, "overlap", difference_overlap(difference));
    print_tokens(&json, "top", distance->tops);
    print_tokens(&json, "drawn", difference->drawn);
    if (!chains) {
        print_tokens(&json, "recorded", difference->recorded);
    } else if (distance->one_sided && !difference->split.unknown) {
        json_object(&json, "parting");
        print_stages(&json, difference->split.stages);
        print_counts(&json, difference->split.kept, difference->split.shared, true);
        json_end(&json);
    }
    if (distance->one_sided)
        json_bool(&json, "shared_only", true);
    if (distance->listed_only)
        json_bool(&json, "listed_only", true);
    bool kept = difference->kept_unknown;
    json_unknown(&json, (struct doubtful_key[]){{"ok", verdict == ROW_UNDECIDED},
                                                {"logit", isnan(distance->logit)},
                                                {"kl", isnan(distance->kl)},
                                                {"tv", isnan(distance->tv)},
                                                {"kept", kept},
                                                {"shared", kept},
                                                {"overlap", kept},
                                                {"top", distance->tops[0] == NO_TOKEN},
                                                {"drawn", difference->drawn_unknown},
                                                {"parting", difference->split.unknown},
                                                {0}});
    json_end(&json);
}

static void print_metric(struct json_writer *json, const struct diff_summary *summary,
                         enum metric metric) {
    const struct metric_summary *stats = &summary->metrics[metric];
    json_object(json, metric_key(metric));
    json_metric(json, "mean", metric, metric_mean(summary, metric));
    json_metric(json, "worst", metric, stats->rows ? stats->worst : NAN);
    if (stats->rows)
        json_uint(json, "row", stats->worst_row);
    else
        json_null(json, "row");
    if (stats->rows < summary->rows)
        json_uint(json, "known", stats->rows);
    json_end(json);
}

static void print_occurrence(struct json_writer *json, const struct diff_summary *summary,
                             const char *key, const struct occurrence *occurrence) {
    json_object(json, key);
    json_uint(json, "rows", occurrence->rows);
    if (occurrence->rows)
        json_uint(json, "first", occurrence->first.row);
    else
        json_null(json, "first");
    if (occurrence->known < summary->rows)
        json_uint(json, "known", occurrence->known);
    json_end(json);
}

static void print_splits(struct json_writer *json, const struct diff_summary *summary) {
    json_array(json, "partings");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (summary->splits[a][b] == 0)
                continue;
            json_object(json, NULL);
            print_stages(json, (enum stage[]){a, b});
            json_uint(json, "rows", summary->splits[a][b]);
            json_end(json);
        }
    }
    json_end(json);
}

void diff_report_print_json(const struct pieces *texts, const struct diff_report *report) {
    const struct diff_summary *summary = report->summary;
    struct json_writer json = json_begin(stdout, texts);
    json_string(&json, "type", "summary");
    print_ok(&json, !diff_summary_failed(summary), diff_summary_undecided(summary));
    json_uint(&json, "rows", summary->rows);
    json_uint(&json, "bad_rows", report->bad_rows);
    json_string(&json, "longer", summary->longer[0] ? "A" : summary->longer[1] ? "B" : NULL);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        print_metric(&json, summary, metric);
    json_measure(&json, "top_agreement",
                 1 - (double)summary->tops.rows / (double)summary->tops.known);
    print_occurrence(&json, summary, "differing", &summary->differing);
    print_occurrence(&json, summary, "beyond", &summary->beyond);
    print_occurrence(&json, summary, "one_sided", &summary->one_sided);
    print_occurrence(&json, summary, "kept", &summary->kept);
    print_occurrence(&json, summary, "top", &summary->tops);
    print_occurrence(&json, summary, "drawn", &summary->drawn);
    if (summary->chains)
        print_splits(&json, summary);
    else
        print_occurrence(&json, summary, "recorded", &summary->recorded);
    if (summary->one_sided.rows)
        json_bool(&json, "shared_only", true);
    if (summary->listed_only.rows)
        print_occurrence(&json, summary, "listed_only", &summary->listed_only);
    if (summary->undecided.rows)
        print_occurrence(&json, summary, "undecided", &summary->undecided);
    if (summary->prompts_differ_at >= 0)
        json_int(&json, "prompts_differ_at", summary->prompts_differ_at);
    if (report->stats)
        diff_stats_print_json(&json, report->stats);
    if (report->worst)
        worst_rows_print_json(&json, report->worst);
    json_end(&json);
}
