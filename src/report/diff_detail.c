/* The parts of diff's report that come on request: --worst and --stats. */
#include "report/diff.h"
#include "report/escape.h"

#include <inttypes.h>

/* The bytes of all the tokens are joined first, since a character may be split between two. */
static struct piece join_texts(const struct pieces *texts, const struct row_context *context,
                               char *room, size_t size) {
    char *start = room + size;
    for (size_t i = context->count; i--;) {
        struct piece text = token_text(texts, context->tokens[i]);
        size_t length = text.length < (size_t)(start - room) ? text.length : (size_t)(start - room);
        start -= length;
        memcpy(start, text.bytes + text.length - length, length);
    }
    return (struct piece){start, (size_t)(room + size - start)};
}

enum { CONTEXT_BYTES = 1024 };

static void print_context(const struct page *page, const struct row_context *context) {
    char room[CONTEXT_BYTES];
    if (context->count == 0)
        return;
    printf("after%s", context->is_cut ? " ..." : "");
    for (size_t i = 0; !page->texts && i < context->count; i++)
        printf(" %d", context->tokens[i]);
    if (page->texts) {
        fputs(" \"", stdout);
        text_visible(stdout, join_texts(page->texts, context, room, sizeof room));
        putchar('"');
    }
    putchar('\n');
}

static const char *recorded_mark(const int32_t *recorded, int32_t token) {
    if (recorded[0] == recorded[1])
        return token == recorded[0] ? "<- recorded" : "";
    return token == recorded[0]   ? "<- recorded in A"
           : token == recorded[1] ? "<- recorded in B"
                                  : "";
}

static void print_worst_row(struct page *page, const struct worst_row *row) {
    const struct difference *difference = &row->difference;
    const struct distance *distance = &difference->distance;
    page_paragraph(page);
    page_say(page, TONE_STRONG, "Row %" PRIu64 ":", difference->row);
    printf(" KL %s%s, total variation %s, logit %s%s, overlap %s\n",
           KNOWN_PHRASE("%.3g", distance->kl).text,
           distance->listed_only ? " over the listed tokens" : "",
           KNOWN_PHRASE("%.3g", distance->tv).text,
           distance->listed_only && !isnan(distance->logit) ? ">=" : "",
           KNOWN_PHRASE("%.3g", distance->logit).text,
           percent(difference_overlap(difference)).text);
    print_context(page, &row->context);
    struct page same_paragraph = *page;
    same_paragraph.started = false;
    struct aligned_table table;
    aligned_begin(&table, &same_paragraph, "lrsrsl", "token|A||B||");
    for (const struct likely_token *at = row->leading; at < row->leading + row->count; at++) {
        aligned_token(&table, at->token);
        for (size_t side = 0; side < 2; side++) {
            aligned_add(&table, "%s", percent(at->p[side]).text);
            aligned_bar(&table, fmax(at->p[side], 0));
        }
        aligned_add(&table, "%s", recorded_mark(difference->recorded, at->token));
    }
    aligned_end(&table);
}

void worst_rows_print(struct page *page, const struct worst_rows *worst) {
    for (size_t i = 0; i < worst->count; i++)
        print_worst_row(page, worst->at[i]);
}

static void print_worst_row_json(struct json_writer *json, const struct worst_row *row) {
    char room[CONTEXT_BYTES];
    json_object(json, NULL);
    json_uint(json, "row", row->difference.row);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        json_metric(json, metric_key(metric), metric, metric_value(&row->difference, metric));
    if (row->difference.distance.one_sided)
        json_bool(json, "shared_only", true);
    if (row->difference.distance.listed_only)
        json_bool(json, "listed_only", true);
    json_array(json, "before");
    for (size_t i = 0; i < row->context.count; i++)
        json_int(json, NULL, row->context.tokens[i]);
    json_end(json);
    if (json->texts)
        json_piece(json, "text_before", join_texts(json->texts, &row->context, room, sizeof room));
    json_array(json, "leading");
    for (const struct likely_token *at = row->leading; at < row->leading + row->count; at++) {
        json_object(json, NULL);
        json_token(json, at->token);
        json_pair(json, "p", at->p);
        json_end(json);
    }
    json_end(json);
    json_end(json);
}

void worst_rows_print_json(struct json_writer *json, const struct worst_rows *worst) {
    json_array(json, "worst_rows");
    for (size_t i = 0; i < worst->count; i++)
        print_worst_row_json(json, worst->at[i]);
    json_end(json);
}

static void print_perplexity(const struct diff_stats *stats, uint64_t rows) {
    double a = diff_stats_perplexity(stats, 0), b = diff_stats_perplexity(stats, 1);
    if (stats->scored == 0) {
        puts("Perplexity is not known: no row has a recorded token that both sides score.");
        return;
    }
    printf("Perplexity on %s", counted(stats->scored, "recorded token").text);
    if (stats->scored < rows)
        printf(" of %" PRIu64 " rows", rows);
    printf(": A %.5g, B %.5g", a, b);
    if (isfinite(a) && isfinite(b))
        printf(" (%+.2f%%)", 100 * (b / a - 1));
    puts(".");
    for (size_t side = 0; side < 2; side++)
        if (stats->zeros[side])
            printf("%c gives %" PRIu64 " of them no probability.\n", "AB"[side],
                   stats -> zeros[side]);
}

void diff_stats_print(struct page *page, struct diff_stats *stats, uint64_t rows) {
    double values[PERCENTILE_COUNT];
    diff_stats_percentiles(stats, values);
    struct phrase headings = {"percentile"};
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        headings = phrase_of("%s|%g", headings.text, percentiles[i]);
    struct aligned_table table;
    aligned_begin(&table, page, "lrrrrrrr", headings.text);
    aligned_add(&table, "KL");
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        aligned_add(&table, "%s", KNOWN_PHRASE("%.3g", values[i]).text);
    aligned_end(&table);
    page_paragraph(page);
    print_perplexity(stats, rows);
}

void diff_stats_print_json(struct json_writer *json, struct diff_stats *stats) {
    double values[PERCENTILE_COUNT];
    diff_stats_percentiles(stats, values);
    json_object(json, "kl_percentiles");
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        json_measure(json, phrase_of("%g", percentiles[i]).text, values[i]);
    json_end(json);
    json_pair(json, "perplexity",
              (double[]){diff_stats_perplexity(stats, 0), diff_stats_perplexity(stats, 1)});
    json_uint(json, "scored_rows", stats->scored);
}
