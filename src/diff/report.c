/* The report, as text and as JSON. */
#include "diff/diff.h"

#include <inttypes.h>
#include <math.h>

/* JSON has the overlap of the kept sets, where the metric is 1 minus that. */
static const char *metric_key(enum metric metric) {
    return metric == METRIC_KEPT ? "overlap" : metric_name(metric);
}

static void json_metric(struct json_writer *json, const char *key, enum metric metric,
                        double value) {
    json_measure(json, key, metric == METRIC_KEPT ? 1 - value : value);
}

/* A measure of A and one of B. */
static void json_pair(struct json_writer *json, const char *key, const double *values) {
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

static void diff_json_print_splits(struct json_writer *json, const struct diff_summary *summary) {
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

static void diff_stats_print_json(struct json_writer *json, struct diff_stats *stats);

static void worst_rows_print_json(struct json_writer *json, const struct worst_rows *worst);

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
        diff_json_print_splits(&json, summary);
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

/* The parts of diff's report that come on request: --worst and --stats. */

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

/* The parts of those. */
static void worst_rows_print(struct page *page, const struct worst_rows *worst) {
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

static void worst_rows_print_json(struct json_writer *json, const struct worst_rows *worst) {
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

static void diff_stats_print(struct page *page, struct diff_stats *stats, uint64_t rows) {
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

static void diff_stats_print_json(struct json_writer *json, struct diff_stats *stats) {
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

void difference_begin(struct aligned_table *table, struct page *page) {
    aligned_begin(table, page, "rrrrrrll",
                  "row|logit|KL|A keeps|B keeps|both|first apart at|differs in");
}

static struct phrase stages_phrase(enum stage a, enum stage b) {
    if (a == b)
        return phrase_of("%s", a == STAGE_COUNT ? "the last stage" : stage_name(a));
    if (a == STAGE_COUNT || b == STAGE_COUNT)
        return phrase_of("%s in %c", stage_name(b == STAGE_COUNT ? a : b),
                         b == STAGE_COUNT ? 'A' : 'B');
    return phrase_of("%s in A, %s in B", stage_name(a), stage_name(b));
}

void difference_add(struct aligned_table *table, const struct difference *difference, bool chains) {
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    aligned_add(table, "%" PRIu64, difference->row);
    aligned_add(table, "%s%s", distance->listed_only && !isnan(distance->logit) ? ">=" : "",
                KNOWN_PHRASE("%.3g", distance->logit).text);
    aligned_add(table, "%s", KNOWN_PHRASE("%.3g", distance->kl).text);
    const uint32_t counts[] = {difference->kept[0], difference->kept[1], difference->shared};
    for (size_t i = 0; i < 3; i++)
        aligned_add(table, "%s", difference->kept_unknown ? "?" : phrase_of("%u", counts[i]).text);
    const enum stage *stages = difference->split.stages;
    aligned_add(table, "%s",
                !chains || !distance->one_sided ? ""
                : difference->split.unknown     ? "?"
                                                : stages_phrase(stages[0], stages[1]).text);
    bool drawn_differ = !difference->drawn_unknown && difference->drawn[0] != difference->drawn[1];
    bool recorded_differ =
        recorded[0] != recorded[1] && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    struct phrase list = phrase_of("%s%s%s%s%s", !chains && distance->one_sided ? ", mask" : "",
                                   distance->lists_differ || distance->disjoint ? ", list" : "",
                                   distance->tops[0] != distance->tops[1] ? ", top" : "",
                                   drawn_differ ? ", draw" : "", recorded_differ ? ", record" : "");
    aligned_add(table, "%s", list.text + strspn(list.text, ", "));
}

static void print_metrics(struct page *page, const struct diff_summary *summary, bool with_tv) {
    static const char *const names[METRIC_COUNT] = {"largest logit difference", "KL divergence",
                                                    "overlap of the kept sets", "total variation"};
    struct aligned_table table;
    aligned_begin(&table, page, "lrrr", "|mean|worst|in row");
    for (enum metric metric = 0; metric < (with_tv ? METRIC_COUNT : METRIC_TV); metric++) {
        const struct metric_summary *stats = &summary->metrics[metric];
        const double values[] = {metric_mean(summary, metric), stats->rows ? stats->worst : NAN};
        table.tone = diff_summary_exceeds(summary, metric, stats->worst) ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%s", names[metric]);
        for (size_t i = 0; i < 2; i++)
            aligned_add(&table, "%s",
                        metric == METRIC_KEPT ? percent(1 - values[i]).text
                                              : KNOWN_PHRASE("%.3g", values[i]).text);
        aligned_add(&table, "%s",
                    stats->worst > 0 ? phrase_of("%" PRIu64, stats->worst_row).text : "");
    }
    aligned_end(&table);
    if (summary->chains && summary->one_sided.rows)
        printf("Logit difference and KL are over shared tokens only; the kept sets differ in %s.\n",
               counted(summary->one_sided.rows, "row").text);
    if (summary->listed_only.rows)
        printf("In %s only the listed tokens could be compared: there the logit difference is "
               "a\nlower bound, and KL is over the tokens that both list.\n",
               counted(summary->listed_only.rows, "row").text);
    if (summary->kept.known < summary->rows || summary->drawn.known < summary->rows)
        printf("The kept sets can be compared in %" PRIu64
               " of %s, and the drawn tokens in %" PRIu64 ".\n",
               summary->kept.known, counted(summary->rows, "row").text, summary->drawn.known);
}

/* `tokens` are the two of its first row, or NULL. */
static void add_agreement(struct aligned_table *table, const char *name,
                          const struct occurrence *apart, uint64_t rows, const int32_t *tokens) {
    double agreement = 1 - (double)apart->rows / (double)rows;
    aligned_add(table, "%s", name);
    aligned_add(table, "%s", percent(agreement).text);
    aligned_bar(table, rows ? agreement : 0);
    aligned_add(table, "%s", apart->rows ? phrase_of("%" PRIu64, apart->first.row).text : "");
    for (size_t side = 0; side < 2; side++)
        aligned_token(table, apart->rows && tokens ? tokens[side] : NO_TOKEN);
}

static void print_agreements(struct page *page, const struct diff_summary *summary) {
    struct aligned_table table;
    uint64_t rows = summary->rows;
    aligned_begin(&table, page, "lrbrll", "|agree||first apart|A|B");
    if (!summary->chains && summary->one_sided.rows)
        add_agreement(&table, "tokens at -inf", &summary->one_sided, rows, NULL);
    add_agreement(&table, "kept set", &summary->kept, summary->kept.known, NULL);
    add_agreement(&table, "top token", &summary->tops, summary->tops.known,
                  summary->tops.first.distance.tops);
    add_agreement(&table, "drawn token", &summary->drawn, summary->drawn.known,
                  summary->drawn.first.drawn);
    if (summary->recorded_rows)
        add_agreement(&table, "recorded token", &summary->recorded, summary->recorded_rows,
                      summary->recorded.first.recorded);
    aligned_end(&table);
}

static void diff_print_splits(struct page *page, const struct diff_summary *summary) {
    struct aligned_table table;
    aligned_begin(&table, page, "lrb", "first apart at|rows|");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (summary->splits[a][b] == 0)
                continue;
            aligned_add(&table, "%s", stages_phrase(a, b).text);
            aligned_add(&table, "%" PRIu64, summary->splits[a][b]);
            aligned_bar(&table, (double)summary->splits[a][b] / (double)summary->rows);
        }
    }
    aligned_end(&table);
}

static void print_verdict(const struct page *page, const struct diff_summary *summary) {
    const struct occurrence *beyond = &summary->beyond, *differing = &summary->differing;
    struct phrase rows =
        counted(summary->rows - (beyond->rows ? 0 : summary->undecided.rows), "row");
    const char *scope =
        !summary->chains && summary->listed_only.rows ? ", as far as they are listed" : "";
    page_mark(page, beyond->rows);
    if (beyond->rows)
        printf("%s in %" PRIu64 " of %s, first in row %" PRIu64 ".\n",
               summary->tolerant ? "Past the tolerance" : "A and B differ", beyond->rows, rows.text,
               beyond->first.row);
    else if (differing->rows)
        printf("Within the tolerance in %s%s; the first to differ at all is row %" PRIu64 ".\n",
               rows.text, scope, differing->first.row);
    else
        printf("A and B %s in %s%s.\n",
               summary->chains ? "give the same distribution" : "agree, but for any shift,",
               rows.text, scope);
}

static void print_outcome(const struct page *page, const struct diff_summary *summary) {
    const struct occurrence *undecided = &summary->undecided;
    if (undecided->rows < summary->rows)
        print_verdict(page, summary);
    if (undecided->rows)
        printf("?     Cannot tell in %" PRIu64 " of %s, first in row %" PRIu64
               ": too few tokens are listed.\n",
               undecided->rows, counted(summary->rows, "row").text, undecided->first.row);
    if (summary->chains && summary->kept.rows && !summary->kept.first.split.unknown) {
        const struct split *split = &summary->kept.first.split;
        printf("      Row %" PRIu64 " parts at %s: A keeps %u, B keeps %u, and they share %u.\n",
               summary->kept.first.row, stages_phrase(split->stages[0], split->stages[1]).text,
               split->kept[0], split->kept[1], split->shared);
    }
    if (summary->recorded.rows)
        printf("      Rows after %" PRIu64 " follow different tokens; --rows :%" PRIu64
               " leaves them out.\n",
               summary->recorded.first.row, summary->recorded.first.row + 1);
    if (summary->longer[0] || summary->longer[1]) {
        page_mark(page, true);
        printf("%c has more rows than %c.\n", "BA"[summary->longer[0]], "AB"[summary->longer[0]]);
    }
}

void diff_report_print(struct page *page, const struct diff_report *report) {
    const struct diff_summary *summary = report->summary;
    uint64_t listed = report->listed;
    if (listed && summary->beyond.rows > listed)
        page_say(page, TONE_FAINT, "and %" PRIu64 " more\n", summary->beyond.rows - listed);
    if (report->worst)
        worst_rows_print(page, report->worst);
    if (report->stats || summary->differing.rows || summary->beyond.rows || summary->drawn.rows ||
        summary->one_sided.rows) {
        print_metrics(page, summary, report->stats || summary->tolerance[METRIC_TV] < INFINITY);
        if (report->stats)
            diff_stats_print(page, report->stats, summary->rows);
        print_agreements(page, summary);
        diff_print_splits(page, summary);
    }
    page_paragraph(page);
    print_outcome(page, summary);
}
