/* What `sample diff` found, for programs. */
#include "cli/diff/comparison.h"

static void print_tokens(struct json_line *line, const char *key, const int32_t *tokens) {
    line_array(line, key);
    for (size_t side = 0; side < 2; side++)
        line_token_object(line, NULL, tokens[side]);
    line_end(line);
}

static void print_counts(struct json_line *line, const uint32_t *kept, uint32_t shared) {
    line_array(line, "kept");
    for (size_t side = 0; side < 2; side++)
        line_count(line, NULL, kept[side]);
    line_end(line);
    line_count(line, "shared", shared);
}

static void print_stages(struct json_line *line, const enum stage *stages) {
    line_array(line, "stages");
    for (size_t side = 0; side < 2; side++)
        line_string(line, NULL, stages[side] == STAGE_COUNT ? NULL : stage_name(stages[side]));
    line_end(line);
}

void comparison_list_json(const struct comparison *comparison, const struct difference *difference,
                          bool beyond) {
    const struct distance *distance = &difference->distance;
    struct json_line line = line_begin(comparison->inquiry.page.vocab);
    line_string(&line, "type", "row");
    line_count(&line, "row", difference->row);
    line_bool(&line, "ok", !beyond);
    line_real(&line, "logit", distance->logit);
    line_real(&line, "kl", distance->kl);
    line_count(&line, "one_sided", distance->one_sided);
    print_counts(&line, difference->kept, difference->shared);
    line_real(&line, "overlap", difference_overlap(difference));
    print_tokens(&line, "top", distance->tops);
    print_tokens(&line, "drawn", difference->drawn);
    if (!comparison->verdict.chains) {
        print_tokens(&line, "recorded", difference->recorded);
    } else if (distance->one_sided) {
        line_object(&line, "parting");
        print_stages(&line, difference->parting.stages);
        print_counts(&line, difference->parting.kept, difference->parting.shared);
        line_end(&line);
    }
    line_end(&line);
}

static void print_gauge(struct json_line *line, const struct verdict *verdict, enum gauge gauge) {
    const struct gauge_summary *summary = &verdict->gauges[gauge];
    bool overlap = gauge == GAUGE_KEPT;
    double mean = gauge_mean(verdict, gauge);
    line_object(line, overlap ? "overlap" : gauge_name(gauge));
    line_real(line, "mean", overlap ? 1 - mean : mean);
    line_real(line, "worst", overlap ? 1 - summary->worst : summary->worst);
    line_count(line, "row", summary->worst_row);
    line_end(line);
}

static void print_occurrence(struct json_line *line, const char *key,
                             const struct occurrence *occurrence) {
    line_object(line, key);
    line_count(line, "rows", occurrence->rows);
    if (occurrence->rows)
        line_count(line, "first", occurrence->first.row);
    else
        line_null(line, "first");
    line_end(line);
}

static void print_partings(struct json_line *line, const struct verdict *verdict) {
    line_array(line, "partings");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (verdict->partings[a][b] == 0)
                continue;
            line_object(line, NULL);
            print_stages(line, (enum stage[]){a, b});
            line_count(line, "rows", verdict->partings[a][b]);
            line_end(line);
        }
    }
    line_end(line);
}

void comparison_print_json(const struct comparison *comparison) {
    const struct verdict *verdict = &comparison->verdict;
    struct json_line line = line_begin(NULL);
    line_string(&line, "type", "summary");
    line_bool(&line, "ok", !verdict_failed(verdict));
    line_count(&line, "rows", verdict->rows);
    line_count(&line, "bad_rows", comparison->inquiry.bad_rows);
    line_string(&line, "longer", verdict->longer[0] ? "A" : verdict->longer[1] ? "B" : NULL);
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++)
        print_gauge(&line, verdict, gauge);
    line_real(&line, "top_agreement", 1 - (double)verdict->tops.rows / (double)verdict->rows);
    print_occurrence(&line, "differing", &verdict->differing);
    print_occurrence(&line, "beyond", &verdict->beyond);
    print_occurrence(&line, "one_sided", &verdict->one_sided);
    print_occurrence(&line, "kept", &verdict->kept);
    print_occurrence(&line, "top", &verdict->tops);
    print_occurrence(&line, "drawn", &verdict->drawn);
    if (verdict->chains)
        print_partings(&line, verdict);
    else
        print_occurrence(&line, "recorded", &verdict->recorded);
    line_end(&line);
}
