#include "report/explain_spans.h"

#include "analysis/explain/transcript.h"
#include "base/array.h"
#include "report/escape.h"

#include <inttypes.h>
#include <stdlib.h>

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

/* The spans' texts lie one after another in `texts`, each ended by a NUL. */
bool spans_lay_out(struct spans *spans, const struct transcript *transcript,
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

void spans_free(struct spans *spans) {
    free(spans->at);
    free(spans->texts);
}
