#include "report/diff.h"

#include <inttypes.h>
#include <math.h>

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

static void print_splits(struct page *page, const struct diff_summary *summary) {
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
        print_splits(page, summary);
    }
    page_paragraph(page);
    print_outcome(page, summary);
}
