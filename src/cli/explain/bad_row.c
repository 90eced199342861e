/* Where a bad row is bad. The runs of ids often name the culprit: a shard, a tile, the padding. */
#include "cli/explain/trace.h"

#include <inttypes.h>
#include <math.h>

enum kind { KIND_NAN, KIND_PLUS_INF, KIND_MINUS_INF, KIND_FINITE, KIND_COUNT };
enum { LISTED_RUNS = 16, SHOWN_RUNS = 4 };

static const struct {
    const char *name, *key;
} kinds[KIND_COUNT] = {
    {"NaN", "nan"}, {"+inf", "plus_inf"}, {"-inf", "minus_inf"}, {"finite", "finite"}};

struct id_runs {
    uint32_t tokens, run_count;
    struct id_range runs[LISTED_RUNS];
};

static enum kind kind_of(float logit) {
    if (isinf(logit))
        return logit > 0 ? KIND_PLUS_INF : KIND_MINUS_INF;
    return isnan(logit) ? KIND_NAN : KIND_FINITE;
}

static void count_kinds(const struct row *row, struct id_runs *by_kind) {
    enum kind previous = KIND_COUNT;
    for (int32_t token = 0; token < (int32_t)row->size; token++) {
        enum kind kind = kind_of(row_logit(row, (uint32_t)token));
        struct id_runs *runs = &by_kind[kind];
        runs->tokens++;
        if (kind != previous && runs->run_count++ < LISTED_RUNS)
            runs->runs[runs->run_count - 1].first = token;
        if (runs->run_count <= LISTED_RUNS)
            runs->runs[runs->run_count - 1].last = token;
        previous = kind;
    }
}

static struct phrase runs_phrase(const struct id_runs *runs) {
    struct phrase list = {""};
    for (uint32_t i = 0; i < runs->run_count && i < SHOWN_RUNS; i++) {
        struct id_range run = runs->runs[i];
        list = phrase_of("%s%s%d", list.text, i ? "," : "", run.first);
        if (run.last != run.first)
            list = phrase_of("%s-%d", list.text, run.last);
    }
    return runs->run_count > SHOWN_RUNS ? phrase_of("%s,...", list.text) : list;
}

static void print_table(struct page *page, const struct row *row, const struct id_runs *by_kind) {
    page_paragraph(page);
    page_say(page, TONE_BAD, "Row %" PRIu64 " is bad.\n", row->number);
    struct aligned_table table;
    aligned_begin(&table, page, "lrl", "logits|tokens|ids");
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        if (by_kind[kind].tokens == 0)
            continue;
        aligned_add(&table, "%s", kinds[kind].name);
        aligned_add(&table, "%u", by_kind[kind].tokens);
        aligned_add(&table, "%s", runs_phrase(&by_kind[kind]).text);
    }
    aligned_end(&table);
}

static void print_runs(struct json_writer *json, const char *key, const struct id_runs *runs) {
    json_object(json, key);
    json_uint(json, "tokens", runs->tokens);
    json_array(json, "runs");
    for (uint32_t i = 0; i < runs->run_count && i < LISTED_RUNS; i++) {
        json_array(json, NULL);
        json_uint(json, NULL, (uint64_t)runs->runs[i].first);
        json_uint(json, NULL, (uint64_t)runs->runs[i].last);
        json_end(json);
    }
    json_end(json);
    json_end(json);
}

void bad_row_print(struct inquiry *inquiry, const struct row *row, const struct error *error) {
    struct id_runs by_kind[KIND_COUNT] = {0};
    count_kinds(row, by_kind);
    if (!inquiry->json) {
        print_table(&inquiry->page, row, by_kind);
        return;
    }
    struct json_writer json = json_begin(stdout, NULL);
    json_uint(&json, "row", row->number);
    json_string(&json, "error", error->text);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        print_runs(&json, kinds[kind].key, &by_kind[kind]);
    json_end(&json);
}
