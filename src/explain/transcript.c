/* sample explain --transcript: the recorded text, with its symptoms and check's verdicts. */
#include "cli/runner.h"
#include "explain/explain.h"

#include <inttypes.h>
#include <stdlib.h>

/* A later row can change the marks of earlier ones, so about 150 bytes of each are kept. */
enum { MOST_ROWS = 1 << 20 };

/* By rising importance. */
enum mark {
    MARK_NONE,
    MARK_UNLIKELY,
    MARK_SYMPTOM, /* only in the text; the table of symptoms says which */
    MARK_UNSURE,  /* the chain removes the token, but the engine may have seen something else */
    MARK_IMPOSSIBLE,
    MARK_COUNT
};

static const char *const mark_names[MARK_COUNT] = {NULL, "unlikely", NULL, "cannot tell",
                                                   "impossible"};

struct transcript_token {
    uint64_t row;
    int32_t token;              /* NO_TOKEN if the row has none */
    uint32_t rank;              /* in the row, from 1; 0 if it is unlisted, or at -inf */
    double p;                   /* before the chain; NaN if a partial row does not tell */
    double most_p;              /* an upper bound on it, which is always known */
    bool judged;                /* it is known whether the token is possible */
    bool forced;                /* so its low p is no surprise */
    bool has_symptom;           /* other than being unlikely */
    const char *unlikely_cause; /* if a flag is to blame */
    enum mark mark;
    const char *doubt;      /* why a token that the chain removes may still be possible, or NULL */
    struct removal removal; /* for MARK_UNSURE and MARK_IMPOSSIBLE */
};

static struct transcript {
    struct transcript_token *at;
    size_t count, capacity;
    struct audit *audit;
    struct versions *versions; /* only for an answer that names no version of its engine */
    struct symptoms symptoms;
    uint64_t recorded, unjudged, marks[MARK_COUNT];
} transcript;

static struct inspector *const inspector = &explain.inspector;
static struct page *const page = &explain.page;

static void measure_listed(const struct row *row, struct transcript_token *entry) {
    const struct top_list *list = row->list;
    if (list->count == 0 || list->after_chain || list->overfull)
        return;
    uint32_t place = 0;
    while (place < list->count && list->ids[place] != entry->token)
        place++;
    entry->rank = place < list->count ? place + 1 : 0;
    entry->p = exp(raw_log_p(row, NULL, entry->token));
    entry->most_p = most_raw_p(row, NULL, entry->token);
}

/* The audit reports a bad row. It also finds the tokens that are surely removed; on a partial row,
 * the others need not be kept. Returns whether this one is. */
static bool measure(struct transcript_token *entry) {
    const struct row *own = models_row(inspector->row);
    struct ranking *raw = inspector->workspace->ranking;
    if (own->list) {
        measure_listed(own, entry);
    } else if (ranking_load(raw, own, &failure)) {
        entry->p = entry->most_p = ranking_p(raw, entry->token);
        if (ranking_logit(raw, entry->token) > -INFINITY)
            entry->rank = ranking_count_to(raw, ranking_rank(raw, entry->token));
    } else {
        return true;
    }
    symptoms_add_row(&transcript.symptoms, inspector->sampler, inspector->row, raw, entry->token);
    if (!inspector->row->list)
        return true;
    struct ranking *kept = inspector_final(inspector);
    return kept && inspector_membership(inspector, kept, entry->token) == IS_KEPT;
}

static const char lost_history[] =
    "the chain depends on earlier tokens or state that the input lacks";

/* What the engine may have seen before the first row, and the input does not have. */
static const char *first_doubt(const struct cursor *cursor) {
    const struct chain *chain = inspector->sampler->chain;
    if (lacks_prompt(cursor, inspector->sampler))
        return "the chain depends on a prompt, and the input has none";
    bool lacks_state =
        chain->learner && cursor->sequence.header->first_row > 0 && !inspector->context->state;
    return lacks_state ? lost_history : NULL;
}

static void read_rows(struct cursor *cursor) {
    const struct header *header = cursor->sequence.header;
    const struct chain *chain = inspector->sampler->chain;
    const char *doubt = first_doubt(cursor);
    versions_seek(transcript.versions, cursor, inspector->sampler);
    for (const struct row *row; (row = inspector->row = cursor_next(cursor));) {
        struct transcript_token *entry = array_add(&transcript);
        /* A file of bare rows goes on with the sequence, but may be a text of its own. */
        if (!doubt && cursor->buffer.file != header->file &&
            (chain->reads_history || chain->learner))
            doubt = lost_history;
        *entry = (struct transcript_token){row->number, row->recorded,  .p = NAN,
                                           .most_p = 1, .doubt = doubt, .forced = row->unmasked};
        if (header->unreplayable && row_position(row) >= header->unreplayable_from)
            entry->doubt = "the dump says that it cannot be replayed";
        versions_add_row(transcript.versions, row);
        bool is_sure = entry->token == NO_TOKEN || measure(entry);
        enum judgement judgement = audit_row(transcript.audit, &entry->removal);
        entry->judged = judgement == ROW_JUDGED && (is_sure || entry->removal.fate != TOKEN_KEPT);
        if (judgement == ROW_BAD) {
            symptoms_add_bad_row(&transcript.symptoms, row->number, failure.text);
            cursor_bad_row(cursor);
        }
        if (!doubt && (entry->token == NO_TOKEN || judgement == ROW_BAD) &&
            (chain->reads_history || chain->learner))
            doubt = lost_history;
    }
}

static void mark_symptoms(void) {
    struct symptoms *symptoms = &transcript.symptoms;
    struct ids tokens = {0};
    for (size_t i = 0; i < transcript.count; i++)
        *array_add(&tokens) = transcript.at[i].token;
    if (tokens.count)
        symptoms_add_loops(symptoms, inspector->sampler, &tokens, 0, transcript.at->row);
    ids_free(&tokens);
    for (size_t i = 0; i < symptoms->count; i++) {
        const struct symptom *symptom = &symptoms->at[i];
        struct transcript_token *entry = &transcript.at[symptom->row - transcript.at->row];
        entry->has_symptom |= symptom->kind != SYMPTOM_UNLIKELY;
        if (symptom->kind == SYMPTOM_UNLIKELY && strstr(symptom->cause.text, "--"))
            entry->unlikely_cause = symptom->cause.text;
    }
}

static void mark_tokens(void) {
    bool good_lists = audit_finish(transcript.audit);
    if (!good_lists)
        transcript.symptoms.count = 0;
    /* If another version of the engine gives these tokens, none is impossible. */
    bool other_version = versions_found(transcript.versions);
    for (size_t i = 0; i < transcript.count; i++) {
        struct transcript_token *entry = &transcript.at[i];
        if (entry->token == NO_TOKEN)
            continue;
        /* Such lists are not the model's own, so they give no probability either. */
        if (!good_lists)
            *entry = (struct transcript_token){entry->row, entry->token, .p = NAN, .most_p = 1};
        if (other_version && entry->removal.fate != TOKEN_KEPT)
            entry->judged = false;
        if (entry->judged && entry->removal.fate != TOKEN_KEPT)
            entry->mark = entry->doubt ? MARK_UNSURE : MARK_IMPOSSIBLE;
        else if (entry->most_p < transcript.symptoms.unlikely && !entry->forced)
            entry->mark = MARK_UNLIKELY;
        entry->judged &= !entry->doubt;
        transcript.recorded++;
        transcript.unjudged += !entry->judged;
        transcript.marks[entry->mark]++;
    }
    mark_symptoms();
}

static enum mark shown_mark(const struct transcript_token *entry) {
    return entry->has_symptom && entry->mark < MARK_SYMPTOM ? MARK_SYMPTOM : entry->mark;
}

/* The text in lines, for the terminal and for SVG. */

/* A line is longer only if it has one span. A word is not begun in the last columns of a line, so
 * that few words are broken. */
enum { LINE_COLUMNS = 72, WORD_ROOM = 6 };

/* The less likely, the darker, so the order does not depend on telling hues apart. */
static const struct shade {
    const char *name;       /* for the legend */
    const char *terminal;   /* the parameters of its escape sequence */
    const char *fill, *ink; /* for SVG */
} shades[] = {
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

/* A token, or the tokens that share a character. Zeroed, it stands before the first. */
struct text_span {
    size_t next;                          /* the token after it */
    uint64_t row;                         /* of its first token */
    const struct transcript_token *worst; /* with the strongest mark, and then the least likely */
    size_t line, column, width;
    bool starts_line, ends_line;
};

/* Of the last span: its bytes, and its text, which is escaped and has its mark. */
static struct {
    char *at;
    size_t count, capacity;
} span_bytes;
static FILE *span_out;
static char *span_text;
static size_t span_text_size;

/* Takes tokens until no character is left open. */
static struct piece take_tokens(struct text_span *span) {
    span_bytes.count = 0;
    span->worst = &transcript.at[span->next];
    span->row = span->worst->row;
    for (size_t first = span->next; span->next < transcript.count; span->next++) {
        const struct transcript_token *entry = &transcript.at[span->next];
        struct piece text = token_text(page->texts, entry->token);
        if (span->next > first &&
            !(text.length && (text.bytes[0] & 0xC0) == 0x80 &&
              ends_inside_character((struct piece){span_bytes.at, span_bytes.count})))
            break;
        must(array_grow(&span_bytes, text.length + 1, &failure));
        memcpy(span_bytes.at + span_bytes.count, text.bytes, text.length);
        span_bytes.count += text.length;
        if (shown_mark(entry) > shown_mark(span->worst) ||
            (shown_mark(entry) == shown_mark(span->worst) && entry->most_p < span->worst->most_p))
            span->worst = entry;
    }
    return (struct piece){span_bytes.at, span_bytes.count};
}

/* Returns the columns taken. A token without text is shown by its id. */
static size_t write_span(FILE *out, const struct transcript_token *entry, struct piece text) {
    bool has_texts = page->texts;
    enum mark mark = shown_mark(entry);
    bool spaced = !has_texts || (mark && text.length > 1 && text.bytes[0] == ' ');
    int columns = fprintf(out, "%s", spaced ? " " : "");
    if (spaced && has_texts)
        text = (struct piece){text.bytes + 1, text.length - 1};
    if (mark)
        columns += fprintf(out, "[%c%" PRIu64 " ", " ?*?!"[mark], entry -> row);
    if (entry->token == NO_TOKEN)
        columns += fprintf(out, "<none>");
    else if (text.length == 0)
        columns += fprintf(out, has_texts ? "<%d>" : "%d", entry->token);
    size_t width = (size_t)columns + text_visible(out, text);
    return width + (size_t)fprintf(out, "%s%c", mark ? "]" : "", 0) - 1;
}

static bool next_span(struct text_span *span) {
    bool is_first = span->next == 0;
    if (span->next == transcript.count)
        return false;
    struct piece bytes = take_tokens(span);
    must(span_out || (span_out = open_memstream(&span_text, &span_text_size)) ||
         fail_memory(&failure));
    rewind(span_out);
    span->column += span->width;
    span->width = write_span(span_out, span->worst, bytes);
    must((fflush(span_out) == 0 && !ferror(span_out)) || fail_memory(&failure));
    size_t room = LINE_COLUMNS - (bytes.length && *bytes.bytes == ' ' ? WORD_ROOM : 0);
    bool breaks = span->ends_line || (span->column && span->column + span->width > room);
    span->line += breaks;
    span->column = breaks ? 0 : span->column;
    span->starts_line = is_first || breaks;
    span->ends_line = memchr(bytes.bytes, '\n', bytes.length);
    return true;
}

static int row_digits(void) {
    return snprintf(NULL, 0, "%" PRIu64, transcript.at[transcript.count - 1].row);
}

static struct phrase totals_phrase(void) {
    return phrase_of("%s: %" PRIu64 " impossible [!row], %" PRIu64
                     " unlikely [?row] with p < %g%%.",
                     counted(transcript.recorded, "token").text, transcript.marks[MARK_IMPOSSIBLE],
                     transcript.marks[MARK_UNLIKELY], 100 * transcript.symptoms.unlikely);
}

static struct phrase unjudged_phrase(void) {
    return phrase_of("Cannot tell whether %" PRIu64 " of them %s possible", transcript.unjudged,
                     transcript.unjudged == 1 ? "is" : "are");
}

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

static void draw_svg(void) {
    size_t gutter = (size_t)row_digits() + 1, columns = LINE_COLUMNS, legend = 0;
    for (struct text_span span = {0}; next_span(&span); legend = span.line + 2)
        columns = span.width > columns ? span.width : columns;
    size_t width = (gutter + columns) * GLYPH + (size_t)2 * MARGIN;
    size_t height = (legend + 2 + (transcript.unjudged > 0)) * LINE_HEIGHT + (size_t)2 * MARGIN;
    printf("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
           "viewBox=\"0 0 %zu %zu\" font-family=\"monospace\" font-size=\"%d\" "
           "xml:space=\"preserve\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
           width, height, width, height, FONT_SIZE);
    for (struct text_span span = {0}; next_span(&span);) {
        if (span.starts_line)
            draw_note(0, span.line, phrase_of("%*" PRIu64, (int)gutter - 1, span.row).text);
        draw_shaded(gutter + span.column, span.line, span.width, shade_of(span.worst), span_text);
    }
    for (size_t i = 0, column = gutter; i < COUNT_OF(shades); i++) {
        struct phrase name = phrase_of(" %s ", shades[i].name);
        draw_shaded(column, legend, strlen(name.text), &shades[i], name.text);
        column += strlen(name.text);
    }
    draw_note(gutter, legend + 1, totals_phrase().text);
    if (transcript.unjudged)
        draw_note(gutter, legend + 2, phrase_of("%s.", unjudged_phrase().text).text);
    puts("</svg>");
}

static bool is_removed(const struct transcript_token *entry) {
    return entry->mark >= MARK_UNSURE;
}

static const char *remover(const struct transcript_token *entry, const struct settings *settings) {
    return entry->removal.doubt == DOUBT_NONE ? removal_name(&entry->removal, settings) : NULL;
}

static void print_shaded(const struct shade *shade, const char *text) {
    if (page->colour && shade != shades)
        printf("\033[%sm%s\033[0m", shade->terminal, text);
    else
        fputs(text, stdout);
}

static struct piece prompt_text(void) {
    static struct generated text;
    const struct cursor *cursor = &explain.cursor;
    return generated_whole(&text, cursor->vocab, &(struct ids){0}, cursor->sequence.context.prompt);
}

static void print_prompt(void) {
    struct piece rest = prompt_text();
    if (rest.length)
        page_paragraph(page);
    for (const char *label = "prompt"; rest.length; label = "") {
        const char *end = memchr(rest.bytes, '\n', rest.length);
        size_t length = end ? (size_t)(end + 1 - rest.bytes) : rest.length;
        page_say(page, TONE_FAINT, "%6s |", label);
        text_visible(stdout, (struct piece){rest.bytes, length});
        putchar('\n');
        rest = (struct piece){rest.bytes + length, rest.length - length};
    }
}

static void print_text(void) {
    page_paragraph(page);
    int digits = row_digits();
    for (struct text_span span = {0}; next_span(&span);) {
        if (span.starts_line)
            page_say(page, TONE_FAINT, "%s%*" PRIu64 " |", span.line ? "\n" : "", digits, span.row);
        print_shaded(shade_of(span.worst), span_text);
    }
    putchar('\n');
    if (!page->colour)
        return;
    page_paragraph(page);
    for (size_t i = 0; i < COUNT_OF(shades); i++) {
        print_shaded(&shades[i], phrase_of(" %s ", shades[i].name).text);
        putchar(i + 1 < COUNT_OF(shades) ? ' ' : '\n');
    }
}

static void print_marked(void) {
    struct aligned_table table;
    aligned_begin(&table, page, "rlrrllll", "row|token|rank|p|mark|removed by|which needs|cause");
    for (size_t i = 0; i < transcript.count; i++) {
        const struct transcript_token *entry = &transcript.at[i];
        if (!entry->mark)
            continue;
        const char *stage = remover(entry, inspector->settings);
        table.tone = entry->mark == MARK_IMPOSSIBLE ? TONE_BAD : TONE_PLAIN;
        aligned_add(&table, "%" PRIu64, entry->row);
        aligned_token(&table, entry->token);
        aligned_add(&table, "%s", entry->rank ? phrase_of("%u", entry->rank).text : "");
        aligned_add(&table, "%s%s", isnan(entry->p) ? "<=" : "", percent(entry->most_p).text);
        aligned_add(&table, "%s", mark_names[entry->mark]);
        aligned_add(&table, "%s", !is_removed(entry) ? "" : stage ? stage : "?");
        aligned_add(&table, "%s", is_removed(entry) ? limit_phrase(entry->removal.limit).text : "");
        aligned_add(&table, "%s", entry->unlikely_cause ? entry->unlikely_cause : "");
    }
    aligned_end(&table);
}

static void print_symptoms(void) {
    struct aligned_table table;
    aligned_begin(&table, page, "rllrll", "row|symptom|the model wanted|p|repeats|cause");
    for (size_t i = 0; i < transcript.symptoms.count; i++) {
        const struct symptom *symptom = &transcript.symptoms.at[i];
        if (symptom->kind == SYMPTOM_UNLIKELY)
            continue;
        aligned_add(&table, "%" PRIu64, symptom->row);
        aligned_add(&table, "%s", symptom_names[symptom->kind]);
        aligned_token(&table, symptom->wanted);
        aligned_add(&table, "%s", symptom->wanted == NO_TOKEN ? "" : percent(symptom->p).text);
        if (symptom->period)
            aligned_add(&table, "%zu tokens, with period %zu", symptom->length, symptom->period);
        else
            aligned_skip(&table);
        aligned_add(&table, "%s", *symptom->cause.text ? symptom->cause.text : "?");
    }
    aligned_end(&table);
}

static void print_totals(void) {
    const char *cause = "the rows say too little; see sample-check(1)";
    for (size_t i = 0; i < transcript.count; i++)
        cause = transcript.at[i].doubt ? transcript.at[i].doubt : cause;
    page_paragraph(page);
    const char *lead = "Symptoms [*row]: ";
    for (enum symptom_kind kind = 0; kind < SYMPTOM_KINDS; kind++) {
        size_t count = 0;
        for (size_t i = 0; kind != SYMPTOM_UNLIKELY && i < transcript.symptoms.count; i++)
            count += transcript.symptoms.at[i].kind == kind;
        if (count)
            printf("%s%zu %s", lead, count, symptom_names[kind]);
        lead = count ? ", " : lead;
    }
    printf("%s%s\n", *lead == ',' ? ".\n" : "", totals_phrase().text);
    if (transcript.unjudged)
        printf("%s: %s.\n", unjudged_phrase().text, cause);
}

static void print_json(void) {
    const struct symptoms *symptoms = &transcript.symptoms;
    struct piece prompt = prompt_text();
    for (size_t i = 0, end = 0; i < transcript.count; i++) {
        const struct transcript_token *entry = &transcript.at[i];
        size_t first = end;
        while (end < symptoms->count && symptoms->at[end].row == entry->row)
            end++;
        if (entry->token == NO_TOKEN)
            continue;
        struct json_writer json = json_begin(stdout, page->texts);
        json_uint(&json, "row", entry->row);
        json_sequence(&json, &explain.cursor.sequence);
        json_token(&json, entry->token);
        json_count(&json, "rank", entry->rank, entry->rank);
        json_measure(&json, "raw_p", entry->p);
        json_raw(&json, "possible",
                 !entry->judged                   ? "null"
                 : entry->mark == MARK_IMPOSSIBLE ? "false"
                                                  : "true");
        json_string(&json, "mark", mark_names[entry->mark]);
        json_string(&json, "removed_by", is_removed(entry) ? remover(entry, NULL) : NULL);
        if (i == 0 && prompt.bytes)
            json_piece(&json, "prompt_text", prompt);
        if (first < end)
            json_symptoms(&json, symptoms->at + first, end - first);
        json_end(&json);
    }
}

static void check_limit(uint64_t rows) {
    if (rows > MOST_ROWS)
        die("--transcript shows at most %d rows; choose a part with --rows", MOST_ROWS);
}

/* Refuses at once if the header tells. Otherwise reading ends one row past the limit. */
static void limit_rows(struct sequence *sequence) {
    const struct header *header = sequence->header;
    uint64_t first = sequence->first_row > sequence->start ? sequence->first_row : sequence->start;
    if (sequence->end_row <= first || sequence->end_row - first <= MOST_ROWS)
        return;
    sequence->end_row = first + MOST_ROWS + 1;
    uint64_t end = sequence->start + (uint64_t)header->rows;
    if (header->rows >= 0 && !inspector->settings->stop.count && end > first)
        check_limit(end - first);
}

/* After an error in the input, it prints the rows before it. */
bool transcribe(double unlikely) {
    struct cursor *cursor = &explain.cursor;
    const struct header *header = cursor->sequence.header;
    limit_rows(&cursor->sequence);
    audit_free(transcript.audit);
    free(transcript.symptoms.at);
    transcript = (struct transcript){transcript.at, 0, transcript.capacity,
                                     .versions = versions_go_on(transcript.versions, cursor),
                                     .symptoms.unlikely = unlikely};
    transcript.audit = audit_new(cursor, inspector, false);
    if (inspector->sampler->step_count == 0 && !cursor->options.input.replay &&
        !cursor->sequence.number)
        report_note("no sampling stage is on, so no token is removed; give %sthe engine's flags",
                    header->args && !header->unreplayable ? "--replay or " : "");
    read_rows(cursor);
    cursor->sequence.end_row = cursor->options.rows.end;
    check_limit(transcript.count);
    mark_tokens();
    if (transcript.recorded == 0)
        return false;
    if (explain.format == FORMAT_JSONL) {
        print_json();
    } else if (explain.format == FORMAT_SVG) {
        uint64_t end = input_position(cursor->input);
        if (cursor_next_sequence(cursor))
            die("--format svg draws one sequence; for the first, give --rows %" PRIu64 ":%" PRIu64,
                transcript.at->row, end);
        draw_svg();
    } else {
        page_sequence(page, &cursor->sequence);
        print_prompt();
        print_text();
        print_symptoms();
        print_marked();
        print_totals();
    }
    if (transcript.marks[MARK_IMPOSSIBLE])
        audit_warn_of_padding(transcript.audit, cursor);
    return true;
}
