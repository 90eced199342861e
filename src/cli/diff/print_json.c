/* What `sample diff` found, for programs. */
#include "cli/diff/comparison.h"

static void print_tokens(struct json_writer *json, const char *key, const int32_t *tokens) {
    json_array(json, key);
    for (size_t side = 0; side < 2; side++)
        json_token_object(json, NULL, tokens[side]);
    json_end(json);
}

static void print_counts(struct json_writer *json, const uint32_t *kept, uint32_t shared) {
    json_array(json, "kept");
    for (size_t side = 0; side < 2; side++)
        json_uint(json, NULL, kept[side]);
    json_end(json);
    json_uint(json, "shared", shared);
}

static void print_stages(struct json_writer *json, const enum stage *stages) {
    json_array(json, "stages");
    for (size_t side = 0; side < 2; side++)
        json_string(json, NULL, stages[side] == STAGE_COUNT ? NULL : stage_name(stages[side]));
    json_end(json);
}

void comparison_list_json(const struct comparison *comparison, const struct difference *difference,
                          bool beyond) {
    const struct distance *distance = &difference->distance;
    struct json_writer json = json_begin(stdout, comparison->inquiry.page.texts);
    json_string(&json, "type", "row");
    json_uint(&json, "row", difference->row);
    json_bool(&json, "ok", !beyond);
    json_measure(&json, "logit", distance->logit);
    json_measure(&json, "kl", distance->kl);
    json_uint(&json, "one_sided", distance->one_sided);
    print_counts(&json, difference->kept, difference->shared);
    json_measure(&json, "overlap", difference_overlap(difference));
    print_tokens(&json, "top", distance->tops);
    print_tokens(&json, "drawn", difference->drawn);
    if (!comparison->verdict.chains) {
        print_tokens(&json, "recorded", difference->recorded);
    } else if (distance->one_sided) {
        json_object(&json, "parting");
        print_stages(&json, difference->parting.stages);
        print_counts(&json, difference->parting.kept, difference->parting.shared);
        json_end(&json);
    }
    json_end(&json);
}

static void print_gauge(struct json_writer *json, const struct verdict *verdict, enum gauge gauge) {
    const struct gauge_summary *summary = &verdict->gauges[gauge];
    bool overlap = gauge == GAUGE_KEPT;
    double mean = gauge_mean(verdict, gauge);
    json_object(json, overlap ? "overlap" : gauge_name(gauge));
    json_measure(json, "mean", overlap ? 1 - mean : mean);
    json_measure(json, "worst", overlap ? 1 - summary->worst : summary->worst);
    json_uint(json, "row", summary->worst_row);
    json_end(json);
}

static void print_occurrence(struct json_writer *json, const char *key,
                             const struct occurrence *occurrence) {
    json_object(json, key);
    json_uint(json, "rows", occurrence->rows);
    if (occurrence->rows)
        json_uint(json, "first", occurrence->first.row);
    else
        json_null(json, "first");
    json_end(json);
}

static void print_partings(struct json_writer *json, const struct verdict *verdict) {
    json_array(json, "partings");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (verdict->partings[a][b] == 0)
                continue;
            json_object(json, NULL);
            print_stages(json, (enum stage[]){a, b});
            json_uint(json, "rows", verdict->partings[a][b]);
            json_end(json);
        }
    }
    json_end(json);
}

void comparison_print_json(const struct comparison *comparison) {
    const struct verdict *verdict = &comparison->verdict;
    struct json_writer json = json_begin(stdout, NULL);
    json_string(&json, "type", "summary");
    json_bool(&json, "ok", !verdict_failed(verdict));
    json_uint(&json, "rows", verdict->rows);
    json_uint(&json, "bad_rows", comparison->inquiry.bad_rows);
    json_string(&json, "longer", verdict->longer[0] ? "A" : verdict->longer[1] ? "B" : NULL);
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++)
        print_gauge(&json, verdict, gauge);
    json_measure(&json, "top_agreement", 1 - (double)verdict->tops.rows / (double)verdict->rows);
    print_occurrence(&json, "differing", &verdict->differing);
    print_occurrence(&json, "beyond", &verdict->beyond);
    print_occurrence(&json, "one_sided", &verdict->one_sided);
    print_occurrence(&json, "kept", &verdict->kept);
    print_occurrence(&json, "top", &verdict->tops);
    print_occurrence(&json, "drawn", &verdict->drawn);
    if (verdict->chains)
        print_partings(&json, verdict);
    else
        print_occurrence(&json, "recorded", &verdict->recorded);
    json_end(&json);
}
