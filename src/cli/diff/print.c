/* What `sample diff` found, for people. */
#include "cli/diff/comparison.h"
#include "cli/text.h"

#include <inttypes.h>
#include <math.h>

void comparison_begin_report(struct comparison *comparison) {
    struct page *page = &comparison->inquiry.page;
    page_paragraph(page);
    for (size_t side = 0; side < 2; side++) {
        page_say(page, TONE_STRONG, "%c:", "AB"[side]);
        for (size_t i = 0; i < comparison->names[side].count; i++) {
            putchar(' ');
            text_shell(stdout, comparison->names[side].at[i]);
        }
        putchar('\n');
    }
    aligned_begin(&comparison->listing, page, "rrrrrrll",
                  "row|logit|KL|A keeps|B keeps|both|first apart at|differs in");
}

static struct phrase stages_phrase(enum stage a, enum stage b) {
    if (a == b)
        return phrase_of("%s", a == STAGE_COUNT ? "the last stage" : stage_name(a));
    if (a == STAGE_COUNT || b == STAGE_COUNT)
        return phrase_of("%s in %c", stage_name(a < b ? a : b), a < b ? 'A' : 'B');
    return phrase_of("%s in A, %s in B", stage_name(a), stage_name(b));
}

void comparison_list(struct comparison *comparison, const struct difference *difference) {
    struct aligned_table *table = &comparison->listing;
    const struct distance *distance = &difference->distance;
    const int32_t *recorded = difference->recorded;
    bool chains = comparison->verdict.chains;
    aligned_add(table, "%" PRIu64, difference->row);
    aligned_add(table, "%.3g", distance->logit);
    aligned_add(table, "%.3g", distance->kl);
    aligned_add(table, "%u", difference->kept[0]);
    aligned_add(table, "%u", difference->kept[1]);
    aligned_add(table, "%u", difference->shared);
    const enum stage *stages = difference->parting.stages;
    aligned_add(table, "%s",
                chains && distance->one_sided ? stages_phrase(stages[0], stages[1]).text : "");
    bool parted = recorded[0] != recorded[1] && recorded[0] != NO_TOKEN && recorded[1] != NO_TOKEN;
    struct phrase list = phrase_of("%s%s%s%s", !chains && distance->one_sided ? ", mask" : "",
                                   distance->tops[0] != distance->tops[1] ? ", top" : "",
                                   difference->drawn[0] != difference->drawn[1] ? ", draw" : "",
                                   parted ? ", record" : "");
    aligned_add(table, "%s", list.text + strspn(list.text, ", "));
}

static void print_gauges(struct page *page, const struct verdict *verdict) {
    static const char *const names[GAUGE_COUNT] = {"largest logit difference", "KL divergence",
                                                   "overlap of the kept sets"};
    struct aligned_table table;
    aligned_begin(&table, page, "lrrr", "|mean|worst|in row");
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++) {
        const struct gauge_summary *summary = &verdict->gauges[gauge];
        const double values[] = {gauge_mean(verdict, gauge), summary->worst};
        table.tone = verdict_exceeds(verdict, gauge, summary->worst) ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%s", names[gauge]);
        for (size_t i = 0; i < 2; i++)
            aligned_add(&table, "%s",
                        gauge == GAUGE_KEPT ? percent(1 - values[i]).text
                                            : phrase_of("%.3g", values[i]).text);
        aligned_add(&table, "%s",
                    summary->worst > 0 ? phrase_of("%" PRIu64, summary->worst_row).text : "");
    }
    aligned_end(&table);
}

/* `tokens` are the two of its first row, or NULL. */
static void add_agreement(struct aligned_table *table, const char *name,
                          const struct occurrence *apart, uint64_t rows, const int32_t *tokens) {
    double agreement = 1 - (double)apart->rows / (double)rows;
    aligned_add(table, "%s", name);
    aligned_add(table, "%s", percent(agreement).text);
    aligned_bar(table, agreement);
    aligned_add(table, "%s", apart->rows ? phrase_of("%" PRIu64, apart->first.row).text : "");
    for (size_t side = 0; side < 2; side++)
        aligned_token(table, apart->rows && tokens ? tokens[side] : NO_TOKEN);
}

static void print_agreements(struct page *page, const struct verdict *verdict) {
    struct aligned_table table;
    uint64_t rows = verdict->rows;
    aligned_begin(&table, page, "lrbrll", "|agree||first apart|A|B");
    if (!verdict->chains && verdict->one_sided.rows)
        add_agreement(&table, "tokens at -inf", &verdict->one_sided, rows, NULL);
    add_agreement(&table, "kept set", &verdict->kept, rows, NULL);
    add_agreement(&table, "top token", &verdict->tops, rows, verdict->tops.first.distance.tops);
    add_agreement(&table, "drawn token", &verdict->drawn, rows, verdict->drawn.first.drawn);
    if (verdict->recorded_rows)
        add_agreement(&table, "recorded token", &verdict->recorded, verdict->recorded_rows,
                      verdict->recorded.first.recorded);
    aligned_end(&table);
}

static void print_partings(struct page *page, const struct verdict *verdict) {
    struct aligned_table table;
    aligned_begin(&table, page, "lrb", "first apart at|rows|");
    for (enum stage a = 0; a <= STAGE_COUNT; a++) {
        for (enum stage b = 0; b <= STAGE_COUNT; b++) {
            if (verdict->partings[a][b] == 0)
                continue;
            aligned_add(&table, "%s", stages_phrase(a, b).text);
            aligned_add(&table, "%" PRIu64, verdict->partings[a][b]);
            aligned_bar(&table, (double)verdict->partings[a][b] / (double)verdict->rows);
        }
    }
    aligned_end(&table);
}

static void print_outcome(const struct page *page, const struct verdict *verdict) {
    const struct occurrence *beyond = &verdict->beyond, *differing = &verdict->differing;
    struct phrase rows = counted(verdict->rows, "row");
    page_mark(page, beyond->rows);
    if (beyond->rows)
        printf("%s in %" PRIu64 " of %s, first in row %" PRIu64 ".\n",
               verdict->tolerant ? "Past the tolerance" : "A and B differ", beyond->rows, rows.text,
               beyond->first.row);
    else if (differing->rows)
        printf("Within the tolerance in %s; the first to differ at all is row %" PRIu64 ".\n",
               rows.text, differing->first.row);
    else
        printf("A and B %s in %s.\n",
               verdict->chains ? "give the same distribution" : "agree, but for any shift,",
               rows.text);
    if (verdict->chains && verdict->kept.rows) {
        const struct parting *parting = &verdict->kept.first.parting;
        printf("      Row %" PRIu64 " parts at %s: A keeps %u, B keeps %u, and they share %u.\n",
               verdict->kept.first.row, stages_phrase(parting->stages[0], parting->stages[1]).text,
               parting->kept[0], parting->kept[1], parting->shared);
    }
    if (verdict->recorded.rows)
        printf("      Rows after %" PRIu64 " follow different tokens; --rows :%" PRIu64
               " leaves them out.\n",
               verdict->recorded.first.row, verdict->recorded.first.row + 1);
    if (verdict->longer[0] || verdict->longer[1]) {
        page_mark(page, true);
        printf("%c has more rows than %c.\n", "BA"[verdict->longer[0]], "AB"[verdict->longer[0]]);
    }
}

void comparison_print(struct comparison *comparison) {
    struct page *page = &comparison->inquiry.page;
    const struct verdict *verdict = &comparison->verdict;
    if (comparison->most_listed && verdict->beyond.rows > comparison->most_listed)
        page_say(page, TONE_FAINT, "and %" PRIu64 " more\n",
                 verdict->beyond.rows - comparison->most_listed);
    if (verdict->differing.rows || verdict->beyond.rows || verdict->drawn.rows ||
        verdict->one_sided.rows) {
        print_gauges(page, verdict);
        print_agreements(page, verdict);
        print_partings(page, verdict);
    }
    page_paragraph(page);
    print_outcome(page, verdict);
}
