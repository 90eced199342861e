/* sample explain --transcript. */
#include "explain/explain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A token is no likelier than its share among the listed ones, and an unlisted one is no likelier
 * than the last of those. */
static void measure_listed(const struct row *row, struct transcript_token *entry) {
    const struct top_list *list = row->list;
    if (list->count == 0 || list->after_chain || list->overfull)
        return;
    uint32_t place = 0;
    while (place < list->count && list->ids[place] != entry->token)
        place++;
    entry->rank = place < list->count ? place + 1 : 0;
    entry->p = exp(raw_log_p(row, NULL, entry->token));
    double logit = list->logits[entry->rank ? place : place - 1];
    double share = isnan(listed_share(row)) ? 1 : listed_share(row);
    entry->most_p =
        isnan(entry->p) ? share * exp(logit - list->logits[0]) / list_weight(list) : entry->p;
}

static void measure(const struct inspector *inspector, struct transcript_token *entry) {
    struct error reported_by_audit;
    struct ranking *raw =
        inspector->row->list ? NULL : inspector_kept(inspector, 0, &reported_by_audit);
    if (inspector->row->list)
        measure_listed(inspector->row, entry);
    if (!raw)
        return;
    entry->p = entry->most_p = ranking_p(raw, entry->token);
    if (ranking_logit(raw, entry->token) > -INFINITY)
        entry->rank = ranking_count_to(raw, ranking_rank(raw, entry->token));
}

/* The audit finds the tokens that are surely removed. On a partial row, the others need not be
 * kept. */
static bool may_be_removed(const struct inspector *inspector) {
    struct error reported_by_audit;
    const struct row *row = inspector->row;
    if (!row->list || row->recorded == NO_TOKEN)
        return false;
    struct ranking *kept =
        inspector_kept(inspector, inspector->sampler->step_count, &reported_by_audit);
    return !kept ||
           kept_membership(row, kept, &inspector->workspace->certainty, row->recorded) != IS_KEPT;
}

/* Adds the row of the audit's probe, and moves its sampler to the next, even after a bad one. */
static bool transcript_add(struct transcript *transcript, struct error *error) {
    struct audit *audit = &transcript->audit;
    const struct row *row = audit->inspector->row;
    if (!array_grow(transcript, 1, error))
        return false;
    struct transcript_token *entry = &transcript->at[transcript->count++];
    *entry = (struct transcript_token){.row = row->number,
                                       .token = row->recorded,
                                       .p = NAN,
                                       .most_p = 1,
                                       .cause = row->number >= transcript->unreplayable_from
                                                    ? CAUSE_UNREPLAYABLE
                                                    : transcript->cause};
    if (entry->token != NO_TOKEN)
        measure(audit->inspector, entry);
    uint64_t judged = audit->tokens;
    bool in_doubt = may_be_removed(audit->inspector);
    bool ok = audit_row(audit, &entry->removal, error);
    entry->judged =
        ok && audit->tokens > judged && (!in_doubt || entry->removal.fate != TOKEN_KEPT);
    const struct chain *chain = audit->inspector->sampler->chain;
    if (!transcript->cause && (entry->token == NO_TOKEN || !ok) &&
        (chain->reads_history || chain->learner))
        transcript->cause = CAUSE_LOST_HISTORY;
    return ok;
}

/* After the last row. `other_version` says that another version of the engine gives these tokens,
 * so that none is impossible. */
static void transcript_finish(struct transcript *transcript, bool other_version) {
    audit_finish(&transcript->audit);
    for (size_t i = 0; i < transcript->count; i++) {
        struct transcript_token *entry = &transcript->at[i];
        if (entry->token == NO_TOKEN)
            continue;
        /* Such lists are not the model's own, so they give no probability either. */
        if (transcript->audit.bad_lists)
            *entry = (struct transcript_token){entry->row, entry->token, .p = NAN, .most_p = 1};
        if (other_version && entry->removal.fate != TOKEN_KEPT)
            entry->judged = false;
        if (entry->judged && entry->removal.fate != TOKEN_KEPT)
            entry->mark = entry->cause ? MARK_UNSURE : MARK_IMPOSSIBLE;
        else if (entry->most_p < transcript->unlikely)
            entry->mark = MARK_UNLIKELY;
        entry->judged &= !entry->cause;
        transcript->recorded++;
        transcript->unjudged += !entry->judged;
        transcript->marks[entry->mark]++;
    }
}

static void transcript_free(struct transcript *transcript) {
    audit_free(&transcript->audit);
    free(transcript->at);
}

/* A word is not begun in the last columns of a line, so that few words are broken. */
enum { WORD_ROOM = 6 };

/* The less likely, the darker, so the order does not depend on telling hues apart. */
const struct shade shades[SHADE_COUNT] = {
    {"p >= 30%", "0", "#ffffff", "#222"},
    {">= 10%", "38;5;16;48;5;230", "#fff7d1", "#222"},
    {">= 1%", "38;5;16;48;5;222", "#ffdf8a", "#222"},
    {">= 0.1%", "38;5;16;48;5;214", "#ffb347", "#222"},
    {"< 0.1%", "38;5;16;48;5;202", "#f57a33", "#000"},
    {"impossible", "1;38;5;231;48;5;124", "#a50f15", "#fff"},
    {"unknown", "38;5;16;48;5;250", "#d0d0d0", "#222"},
};

static const struct shade *shade_of(const struct transcript_token *entry) {
    static const double floors[] = {0.3, 0.1, 0.01, 0.001};
    size_t level = 0;
    while (level < 4 && entry->most_p < floors[level])
        level++;
    return &shades[entry->mark == MARK_IMPOSSIBLE ? 5 : isnan(entry->p) && level < 4 ? 6 : level];
}

static bool ends_inside_character(struct piece text) {
    struct utf8 character = {UTF8_WHOLE, 0, 0};
    for (size_t at = 0; at < text.length; at += character.length)
        character = utf8_next(text.bytes + at, text.length - at);
    return character.form == UTF8_CUT_SHORT;
}

/* The bytes of a span, and the token that stands for it: the one with the strongest mark, and then
 * the least likely. */
struct group {
    struct {
        char *at;
        size_t count, capacity;
    } bytes;
    const struct transcript_token *worst;
};

static struct piece group_text(const struct group *group) {
    return (struct piece){group->bytes.at, group->bytes.count};
}

/* Takes tokens from `*next` on, until no character is left open. */
static bool take_group(struct group *group, const struct transcript *transcript,
                       const struct pieces *texts, size_t *next, struct error *error) {
    group->bytes.count = 0;
    group->worst = &transcript->at[*next];
    for (size_t first = *next; *next < transcript->count; ++*next) {
        const struct transcript_token *entry = &transcript->at[*next];
        struct piece text = token_text(texts, entry->token);
        if (*next > first && !(ends_inside_character(group_text(group)) && text.length &&
                               (text.bytes[0] & 0xC0) == 0x80))
            break;
        if (!array_grow(&group->bytes, text.length + 1, error))
            return false;
        memcpy(group->bytes.at + group->bytes.count, text.bytes, text.length);
        group->bytes.count += text.length;
        if (entry->mark > group->worst->mark ||
            (entry->mark == group->worst->mark && entry->most_p < group->worst->most_p))
            group->worst = entry;
    }
    return true;
}

/* Returns the columns taken. A token without text is shown by its id. */
static size_t write_span(FILE *out, const struct group *group, bool has_texts) {
    const struct transcript_token *entry = group->worst;
    struct piece text = group_text(group);
    bool spaced = !has_texts || (entry->mark && text.length > 1 && text.bytes[0] == ' ');
    int columns = fprintf(out, "%s", spaced ? " " : "");
    if (spaced && has_texts)
        text = (struct piece){text.bytes + 1, text.length - 1};
    if (entry->mark)
        columns +=
            fprintf(out, "[%c%" PRIu64 " ", entry->mark == MARK_IMPOSSIBLE ? '!' : '?', entry->row);
    if (entry->token == NO_TOKEN)
        columns += fprintf(out, "<none>");
    else if (text.length == 0)
        columns += fprintf(out, has_texts ? "<%d>" : "%d", entry->token);
    size_t width = (size_t)columns + text_visible(out, text);
    return width + (size_t)fprintf(out, "%s%c", entry->mark ? "]" : "", 0) - 1;
}

/* A line is longer only if it has one span. */
enum { LINE_COLUMNS = 72 };

static bool write_spans(struct spans *spans, FILE *out, const struct transcript *transcript,
                        const struct pieces *texts, struct error *error) {
    struct group group = {0};
    size_t line = 0, column = 0;
    bool ok = true, line_ended = false;
    for (size_t next = 0; ok && next < transcript->count;) {
        uint64_t row = transcript->at[next].row;
        if (!(ok = take_group(&group, transcript, texts, &next, error) &&
                   array_grow(spans, 1, error)))
            break;
        size_t width = write_span(out, &group, texts);
        bool starts_word = group.bytes.count && *group.bytes.at == ' ';
        if (line_ended ||
            (column && column + width > LINE_COLUMNS - (starts_word ? WORD_ROOM : 0))) {
            line++;
            column = 0;
        }
        spans->at[spans->count++] =
            (struct text_span){row, NULL, line, column, width, shade_of(group.worst)};
        column += width;
        line_ended = memchr(group.bytes.at, '\n', group.bytes.count);
    }
    free(group.bytes.at);
    return ok;
}

/* For at least one row. The caller frees them either way.
 * The spans' texts lie one after another in `texts`, each ended by a NUL. */
static bool spans_lay_out(struct spans *spans, const struct transcript *transcript,
                          const struct pieces *texts, struct error *error) {
    size_t size;
    *spans = (struct spans){
        .row_digits = snprintf(NULL, 0, "%" PRIu64, transcript->at[transcript->count - 1].row)};
    FILE *out = open_memstream(&spans->texts, &size);
    if (!out)
        return fail_memory(error);
    bool ok = write_spans(spans, out, transcript, texts, error), written = !ferror(out);
    if (fclose(out) != 0 || !written)
        return fail_memory(error);
    const char *text = spans->texts;
    for (size_t i = 0; ok && i < spans->count; i++, text += strlen(text) + 1)
        spans->at[i].text = text;
    return ok;
}

static void spans_free(struct spans *spans) {
    free(spans->at);
    free(spans->texts);
}

/* Draws a transcript as SVG. */

/* In pixels. A glyph of a monospace font is 0.6 of its size wide. */
enum { FONT_SIZE = 15, GLYPH = 9, LINE_HEIGHT = 24, BASELINE = 16, MARGIN = 14 };

static void draw_shaded(size_t column, size_t line, size_t width, const struct shade *shade,
                        const char *text) {
    size_t x = MARGIN + column * GLYPH, y = MARGIN + line * LINE_HEIGHT;
    printf("<rect x=\"%zu\" y=\"%zu\" width=\"%zu\" height=\"%d\" fill=\"%s\" stroke=\"#fff\"/>\n",
           x, y, width * GLYPH, LINE_HEIGHT - 2, shade->fill);
    /* Viewers do not agree on how to keep a leading space, so the text starts after it. */
    size_t blank = strspn(text, " ");
    if (text[blank])
        svg_text(
            stdout, (double)(x + blank * GLYPH), (double)(y + BASELINE),
            phrase_of("fill=\"%s\" textLength=\"%zu\"", shade->ink, (width - blank) * GLYPH).text,
            text + blank, SIZE_MAX);
}

static void draw_note(size_t column, size_t line, const char *text) {
    svg_text(stdout, (double)(MARGIN + column * GLYPH),
             (double)(MARGIN + line * LINE_HEIGHT + BASELINE), "fill=\"#666\"", text, SIZE_MAX);
}

/* Writes SVG on stdout, with a legend and these lines under it. `caveat` may be NULL. */
static void spans_draw(const struct spans *spans, const char *caption, const char *caveat) {
    size_t gutter = (size_t)spans->row_digits + 1, columns = LINE_COLUMNS;
    for (size_t i = 0; i < spans->count; i++)
        columns = spans->at[i].width > columns ? spans->at[i].width : columns;
    size_t legend = spans->at[spans->count - 1].line + 2;
    size_t width = (gutter + columns) * GLYPH + (size_t)2 * MARGIN;
    size_t height = (legend + 2 + (caveat != NULL)) * LINE_HEIGHT + (size_t)2 * MARGIN;
    printf("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
           "viewBox=\"0 0 %zu %zu\" font-family=\"monospace\" font-size=\"%d\" "
           "xml:space=\"preserve\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
           width, height, width, height, FONT_SIZE);
    for (size_t i = 0; i < spans->count; i++) {
        const struct text_span *span = &spans->at[i];
        if (i == 0 || span->line != span[-1].line)
            draw_note(0, span->line, phrase_of("%*" PRIu64, (int)gutter - 1, span->row).text);
        draw_shaded(gutter + span->column, span->line, span->width, span->shade, span->text);
    }
    for (size_t i = 0, column = gutter; i < SHADE_COUNT; i++) {
        struct phrase name = phrase_of(" %s ", shades[i].name);
        draw_shaded(column, legend, strlen(name.text), &shades[i], name.text);
        column += strlen(name.text);
    }
    draw_note(gutter, legend + 1, caption);
    if (caveat)
        draw_note(gutter, legend + 2, caveat);
    puts("</svg>");
}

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

static bool transcript_print(struct page *page, const struct transcript *transcript,
                             struct error *error) {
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

static bool transcript_print_svg(const struct pieces *texts, const struct transcript *transcript,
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

static void transcript_print_json(const struct pieces *texts, const struct transcript *transcript) {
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

#define DEFAULT_UNLIKELY 0.001

/* A later row can change the marks of earlier ones, so about 150 bytes of each are kept. */
enum { MOST_ROWS = 1 << 20 };

struct transcription {
    struct analysis analysis;
    struct transcript transcript;
    struct version_search search; /* only for an answer that names no version of its engine */
};

static bool transcribe_row(void *context, const struct row_buffer *buffer, struct error *error) {
    struct transcription *job = context;
    version_search_row(&job->search, &buffer->row);
    bool ok = transcript_add(&job->transcript, error);
    if (row_buffer_intact(buffer, error))
        return ok;
    job->transcript.count--;
    return false;
}

/* What the engine may have seen, and the input does not have. */
static enum doubt_cause find_doubt(const struct analysis *analysis, size_t file_count) {
    const struct session *session = &analysis->session;
    const struct settings *settings = &session->config.settings;
    const struct chain *chain = analysis->inspectors->sampler->chain;
    if (analysis_lacks_prompt(analysis))
        return CAUSE_NO_PROMPT;
    bool lacks_state = chain->learner && session->header->first_row > 0 &&
                       !session_context(session, settings)->state;
    /* Each file may be a text of its own. */
    return lacks_state || (file_count > 1 && (chain->reads_history || chain->learner))
               ? CAUSE_LOST_HISTORY
               : CAUSE_NONE;
}

static bool read_flags(const struct flags *flags, double *unlikely, struct error *error) {
    const char *given = flags_get(flags, "unlikely");
    *unlikely = DEFAULT_UNLIKELY;
    if (flags_get(flags, "token") || flags_get(flags, "n-probs"))
        return fail(error, "--transcript shows only the recorded tokens, so it takes no --%s",
                    flags_get(flags, "token") ? "token" : "n-probs");
    if (given && !parse_real(given, unlikely, error))
        return fail_in(error, "--unlikely");
    return (*unlikely >= 0 && *unlikely <= 1) ||
           fail(error, "--unlikely: %s is not a probability from 0 to 1", given);
}

static bool is_in_limit(uint64_t rows, struct error *error) {
    return rows <= MOST_ROWS ||
           fail(error, "--transcript shows at most %d rows; choose a part with --rows", MOST_ROWS);
}

/* Refuses at once if the header tells. Otherwise reading ends one row past the limit. */
static bool limit_rows(struct session *session, struct error *error) {
    const struct header *header = session->header;
    uint64_t first =
        session->first_row > header->first_row ? session->first_row : header->first_row;
    if (session->end_row <= first || session->end_row - first <= MOST_ROWS)
        return true;
    session->end_row = first + MOST_ROWS + 1;
    bool may_end_sooner = header->rows < 0 || session->config.settings.stop.count;
    uint64_t end = header->first_row + (uint64_t)header->rows;
    return may_end_sooner || end <= first || is_in_limit(end - first, error);
}

static bool prepare(struct transcription *job, const struct arguments *arguments,
                    struct error *error) {
    struct analysis *analysis = &job->analysis;
    struct session *session = &analysis->session;
    struct transcript *transcript = &job->transcript;
    const struct flags *flags = &arguments->flags;
    if (!read_flags(flags, &transcript->unlikely, error) ||
        !analysis_open(analysis, flags, arguments->files.at, arguments->files.count, false, error))
        return false;
    if (!settings_given(&session->config.settings, PARAM_SEED))
        session->config.settings.seed = DEFAULT_SEED;
    if (!limit_rows(session, error) || !analysis_start(analysis, error) ||
        (session_lacks_version(session, flags) &&
         !session_search_versions(session, &job->search, error)))
        return false;
    audit_init(&transcript->audit, analysis->inspectors, false, session_audit_input(session));
    transcript->cause = find_doubt(analysis, arguments->files.count);
    transcript->unreplayable_from =
        session->header->unreplayable ? session->header->unreplayable_from : UINT64_MAX;
    if (analysis->inspectors->sampler->step_count == 0 && !flags_get(flags, "replay"))
        session_note(session,
                     "no sampling stage is on, so no token is removed; give %sthe engine's flags",
                     session->header->args && !session->header->unreplayable ? "--replay or " : "");
    return session_seek_versions(session, analysis->inspectors->sampler, &job->search, error);
}

/* After an error in the input, it prints the rows before it. */
static bool transcribe(struct transcription *job, struct error *error) {
    struct analysis *analysis = &job->analysis;
    struct transcript *transcript = &job->transcript;
    bool ok = analysis_rows(analysis, transcribe_row, job, error);
    if (!is_in_limit(transcript->count, error))
        return false;
    transcript_finish(transcript, version_search_result(&job->search));
    if (transcript->recorded == 0)
        return ok && fail(error, "no row has a recorded token to show; give the engine's ids with "
                                 "--recorded FILE");
    if (analysis->json)
        transcript_print_json(analysis->page.texts, transcript);
    else if (!(analysis->svg ? transcript_print_svg(analysis->page.texts, transcript, error)
                             : transcript_print(&analysis->page, transcript, error)))
        return false;
    if (transcript->marks[MARK_IMPOSSIBLE])
        analysis_warn_of_padding(analysis, &transcript->audit);
    return ok;
}

enum status run_transcript(const struct arguments *arguments, struct error *error) {
    struct transcription job = {.analysis.formats = EXPLAIN_FORMATS};
    bool ok = prepare(&job, arguments, error) && transcribe(&job, error);
    transcript_free(&job.transcript);
    version_search_close(&job.search);
    return analysis_close(&job.analysis, ok ? STATUS_OK : STATUS_ERROR, error);
}
