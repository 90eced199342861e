#include "report/explain_transcript.h"

#include "report/explain_spans.h"
#include "report/removal.h"

#include <inttypes.h>

static const char *const mark_names[MARK_COUNT] = {NULL, "unlikely", "cannot tell", "impossible"};

static const char *const cause_texts[CAUSE_COUNT] = {
    [CAUSE_UNREPLAYABLE] = "the dump says that it cannot be replayed",
    [CAUSE_NO_PROMPT] = "the chain depends on a prompt, and the input has none",
    [CAUSE_LOST_HISTORY] = "the chain depends on earlier tokens or state that the input lacks",
};

static bool is_removed(const struct transcript_token *entry) {
    return entry->mark >= MARK_UNSURE;
}

static const char *remover(const struct transcript_token *entry, const struct settings *settings) {
    return entry->removal.doubt == DOUBT_NONE ? removal_name(&entry->removal, settings) : NULL;
}

static void print_shaded(const struct page *page, const struct shade *shade, const char *text) {
    if (page->colour && shade != shades)
        printf("\033[%sm%s\033[0m", shade->terminal, text);
    else
        fputs(text, stdout);
}

static void print_text(struct page *page, const struct spans *spans) {
    page_paragraph(page);
    for (size_t i = 0; i < spans->count; i++) {
        const struct text_span *span = &spans->at[i];
        if (i == 0 || span->line != span[-1].line)
            page_say(page, TONE_FAINT, "%s%*" PRIu64 " |", i ? "\n" : "", spans->row_digits,
                     span->row);
        print_shaded(page, span->shade, span->text);
    }
    putchar('\n');
    if (!page->colour)
        return;
    page_paragraph(page);
    for (size_t i = 0; i < SHADE_COUNT; i++) {
        print_shaded(page, &shades[i], phrase_of(" %s ", shades[i].name).text);
        putchar(i + 1 < SHADE_COUNT ? ' ' : '\n');
    }
}

static void print_marked(struct page *page, const struct transcript *transcript) {
    struct aligned_table table;
    aligned_begin(&table, page, "rlrrlll", "row|token|rank|p|mark|removed by|which needs");
    for (size_t i = 0; i < transcript->count; i++) {
        const struct transcript_token *entry = &transcript->at[i];
        if (!entry->mark)
            continue;
        const char *stage = remover(entry, transcript->audit.inspector->settings);
        table.tone = entry->mark == MARK_IMPOSSIBLE ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%" PRIu64, entry->row);
        aligned_token(&table, entry->token);
        aligned_add(&table, "%s", entry->rank ? phrase_of("%u", entry->rank).text : "");
        aligned_add(&table, "%s%s", isnan(entry->p) ? "<=" : "", percent(entry->most_p).text);
        aligned_add(&table, "%s", mark_names[entry->mark]);
        aligned_add(&table, "%s", !is_removed(entry) ? "" : stage ? stage : "?");
        aligned_add(&table, "%s", is_removed(entry) ? limit_phrase(entry->removal.limit).text : "");
    }
    aligned_end(&table);
}

static struct phrase totals_phrase(const struct transcript *transcript) {
    return phrase_of(
        "%s: %" PRIu64 " impossible [!row], %" PRIu64 " unlikely [?row] with p < %g%%.",
        counted(transcript->recorded, "token").text, transcript->marks[MARK_IMPOSSIBLE],
        transcript->marks[MARK_UNLIKELY], 100 * transcript->unlikely);
}

static struct phrase unjudged_phrase(const struct transcript *transcript) {
    return phrase_of("Cannot tell whether %" PRIu64 " of them %s possible", transcript->unjudged,
                     transcript->unjudged == 1 ? "is" : "are");
}

static void print_totals(struct page *page, const struct transcript *transcript) {
    const char *cause = "the rows say too little; see sample-check(1)";
    for (size_t i = 0; i < transcript->count; i++)
        cause = transcript->at[i].cause ? cause_texts[transcript->at[i].cause] : cause;
    page_paragraph(page);
    puts(totals_phrase(transcript).text);
    if (transcript->unjudged)
        printf("%s: %s.\n", unjudged_phrase(transcript).text, cause);
}

bool transcript_print(struct page *page, const struct transcript *transcript, struct error *error) {
    struct spans spans;
    bool ok = spans_lay_out(&spans, transcript, page->texts, error);
    if (ok) {
        print_text(page, &spans);
        print_marked(page, transcript);
        print_totals(page, transcript);
    }
    spans_free(&spans);
    return ok;
}

bool transcript_print_svg(const struct pieces *texts, const struct transcript *transcript,
                          struct error *error) {
    struct spans spans;
    bool ok = spans_lay_out(&spans, transcript, texts, error);
    if (ok)
        spans_draw(&spans, totals_phrase(transcript).text,
                   transcript->unjudged ? phrase_of("%s.", unjudged_phrase(transcript).text).text
                                        : NULL);
    spans_free(&spans);
    return ok;
}

void transcript_print_json(const struct pieces *texts, const struct transcript *transcript) {
    for (size_t i = 0; i < transcript->count; i++) {
        const struct transcript_token *entry = &transcript->at[i];
        if (entry->token == NO_TOKEN)
            continue;
        struct json_writer json = json_begin(stdout, texts);
        json_uint(&json, "row", entry->row);
        json_token(&json, entry->token);
        json_count(&json, "rank", entry->rank, entry->rank);
        json_measure(&json, "raw_p", entry->p);
        json_raw(&json, "possible",
                 !entry->judged                   ? "null"
                 : entry->mark == MARK_IMPOSSIBLE ? "false"
                                                  : "true");
        json_string(&json, "mark", mark_names[entry->mark]);
        json_string(&json, "removed_by", is_removed(entry) ? remover(entry, NULL) : NULL);
        json_end(&json);
    }
}
