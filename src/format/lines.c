#include "format/lines.h"

#include "base/array.h"
#include "base/checked.h"
#include "format/decimal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { SHOWN = 40, MAX_TITLES = 100 };

/* What is known of the list being read. */
struct list {
    size_t words;         /* that are not numbers */
    char word[SHOWN + 1]; /* the first of them */
    bool starts_with_word, names_index, names_token, empty_first, empty_cell, elided;
    uint64_t hash;
    unsigned commas, semicolons, spaces; /* since the last number or word */
    bool quoted, last_had_point, has_point;
    bool tight_comma, loose_comma, other_gap, quoted_comma;
    bool semicolon_gap, plain_gap;

    bool in_scalar; /* inside np.float32(...) */
    bool opened, closed;
};

static bool is_separator(unsigned char byte) {
    static const bool table[256] = {
        [' '] = 1, ['\t'] = 1, ['\r'] = 1, ['\n'] = 1, ['\f'] = 1, [','] = 1, [';'] = 1,
        ['|'] = 1, ['['] = 1,  [']'] = 1,  ['('] = 1,  [')'] = 1,  ['{'] = 1, ['}'] = 1,
        ['"'] = 1, ['\''] = 1, ['#'] = 1,  ['`'] = 1,  [0x1A] = 1, [0] = 1,
    };
    return table[byte];
}

/* The length of a no-break space or byte-order mark at `at`, else 0. */
static size_t wide_space(const unsigned char *at, size_t count) {
    struct bytes bytes = {at, count};
    if (*at < 0xC2)
        return 0;
    return probe_magic(bytes, "\u00A0") == PROBE_YES          ? 2
           : probe_magic(bytes, BYTE_ORDER_MARK) == PROBE_YES ? 3
                                                              : 0;
}

/* Takes the bytes up to a separator. A word too long to be a number comes in parts. */
static bool take_word(struct lines *lines, struct bytes view, struct bytes *word,
                      struct error *error) {
    size_t length = 0;
    for (;;) {
        while (length < view.count && !is_separator(view.at[length]))
            length++;
        if (length < view.count || length > MAX_DECIMAL)
            break;
        if (!source_peek(lines->source, length + 1, &view, error))
            return false;
        if (view.count == length)
            break;
    }
    *word = (struct bytes){view.at, 0};
    size_t space = 0;
    while (word->count < length &&
           !(space = wide_space(view.at + word->count, length - word->count)))
        word->count++;
    source_take(lines->source, word->count ? word->count : space);
    return true;
}

static bool word_is(struct bytes word, const char *text) {
    return word.count == strlen(text) && strncasecmp((const char *)word.at, text, word.count) == 0;
}

static void note_gap(struct list *list, size_t items, bool has_point) {
    unsigned marks = list->commas + list->semicolons;
    list->empty_first |= !items && marks;
    list->empty_cell |= items && marks > 1;
    if (items && list->commas && !list->spaces)
        list->tight_comma |= !(has_point && list->last_had_point);
    list->loose_comma |= items && list->commas && list->spaces;
    list->other_gap |= items && !list->commas;
    list->semicolon_gap |= items && list->semicolons;
    list->plain_gap |= items && !list->semicolons;
    list->commas = list->semicolons = list->spaces = 0;
    list->has_point |= list->last_had_point = has_point;
}

static void note_word(struct list *list, struct bytes word, size_t items) {
    static const char *const indices[] = {"row", "step", "index", "idx", "id", "position", "pos"};
    for (size_t i = 0; !items && i < COUNT_OF(indices); i++)
        list->names_index |= word_is(word, indices[i]);
    list->names_token |=
        !items && (word_is(word, "id") || word_is(word, "token") || word_is(word, "token_id"));
    list->elided |= word_is(word, "...") || word_is(word, "\u2026");
    list->starts_with_word |= !items;
    if (!list->words++)
        snprintf(list->word, sizeof list->word, "%.*s", (int)word.count, (const char *)word.at);
    for (size_t i = 0; i < word.count; i++)
        list->hash = 1099511628211U * (list->hash ^ word.at[i]);
}

static bool add_word(struct lines *lines, struct list *list, struct bytes word,
                     struct error *error) {
    size_t items = lines->numbers.count + list->words;
    float value;
    if (!items)
        lines->list_line = lines->line + 1;
    note_gap(list, items, memchr(word.at, '.', word.count));
    if (items == MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 numbers in a row");
    if (!decimal_parse(word, &value)) {
        if (!items && word.at[word.count - 1] == ':' && memmem(word.at, word.count, "ogit", 4))
            return true; /* the label `logits:` */
        note_word(list, word, items);
        return !word_is(word, "LOGITS/1") || fail(error, BANNER_ADVICE);
    }
    if (lines->numbers.count == lines->numbers.capacity && !array_grow(&lines->numbers, 1, error))
        return false;
    lines->numbers.at[lines->numbers.count++] = value;
    return true;
}

static bool word_among(struct bytes word, const char *const *texts, size_t count) {
    while (count && !word_is(word, texts[count - 1]))
        count--;
    return count;
}

/* Stops before any of `stops`. */
static bool skip_until(struct lines *lines, const char *stops, struct error *error) {
    for (struct bytes view;; source_take(lines->source, 1)) {
        if (!source_peek(lines->source, 1, &view, error))
            return false;
        if (!view.count || strchr(stops, *view.at))
            return true;
    }
}

/* Python prints some words with a parenthesis that holds no row: a shape, or a single number. */
static bool on_word(struct lines *lines, struct list *list, struct bytes word,
                    struct error *error) {
    static const char *const shapes[] = {"torch.Size", "TensorShape", "shape=", "size="};
    static const char *const scalars[] = {"np.float16", "np.float32", "np.float64"};
    bool shape = *word.at > '9' && word_among(word, shapes, COUNT_OF(shapes));
    if (!shape && !(*word.at > '9' && word_among(word, scalars, COUNT_OF(scalars))))
        return add_word(lines, list, word, error);
    bool opens;
    if (!source_starts_with(lines->source, "(", &opens, error))
        return false;
    source_take(lines->source, opens);
    list->in_scalar = opens;
    return !shape || !opens || skip_until(lines, ")\r\n", error);
}

/* A spreadsheet's #N/A or #DIV/0! would pass for a comment, and take its row with it. */
static bool check_comment(struct lines *lines, struct error *error) {
    static const char *const faults[] = {"N/A",  "DIV/0!", "REF!", "VALUE!",
                                         "NUM!", "NAME?",  "NULL!"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        bool match;
        if (!source_starts_with(lines->source, faults[i], &match, error))
            return false;
        if (match)
            return fail(error, "'#%s' is not a number", faults[i]);
    }
    return true;
}

/* Words before a bracket, as in `logits = tensor([`, are a label. After one, as in
 * `], dtype=float32)`, they are a remark. */
static bool on_bracket(struct lines *lines, struct list *list, bool opens, struct error *error) {
    if (list->in_scalar && !opens) {
        list->in_scalar = false;
        return true;
    }
    bool label = list->starts_with_word && !list->elided;
    if (opens && lines->numbers.count && !label && !list->words)
        return fail(error, "a bracket opens in mid-row");
    if (opens && label && !lines->depth)
        lines->numbers.count = 0;
    if (opens && !lines->numbers.count && !list->elided)
        *list = (struct list){.opened = true};
    if (!opens && !lines->depth && !list->words)
        return fail(error, "a bracket closes that was never opened");
    lines->depth += opens ? 1 : lines->depth ? -1 : 0;
    lines->bracketed = true;
    if (!opens && !lines->numbers.count) {
        lines->batched = lines->depth && (lines->batched || lines->group_lists > 1);
        lines->group_lists = 0;
    }
    list->closed =
        !opens && (lines->numbers.count || list->elided || (list->opened && list->words));
    return true;
}

/* Sets `list->closed` at the end of a list. */
static bool on_separator(struct lines *lines, struct list *list, unsigned char byte,
                         struct error *error) {
    bool after_return = lines->after_return;
    lines->after_return = byte == '\r';
    switch (byte) {
    case '\n':
    case '\r':
        lines->line += !(byte == '\n' && after_return);
        list->spaces++;
        list->quoted = false;
        list->closed = !lines->depth;
        return true;
    case '#':
        return check_comment(lines, error) && skip_until(lines, "\r\n", error);
    case '`': /* the fence of a pasted code block */
        return skip_until(lines, "\r\n", error);
    case '[':
    case '(':
    case '{':
    case ']':
    case ')':
    case '}':
        return on_bracket(lines, list, strchr("[({", byte), error);
    case ',':
        list->quoted_comma |= list->quoted;
        list->commas++;
        return true;
    case ';':
        list->semicolons++;
        return true;
    case '"':
        list->quoted = !list->quoted;
        return true;
    case 0:
        return fail(error, "a zero byte: this is not text");
    default:
        list->spaces++;
        return true;
    }
}

static bool scan_list(struct lines *lines, struct list *list, bool *ended, struct error *error) {
    lines->numbers.count = 0;
    lines->bracketed = lines->depth;
    while (!list->closed) {
        struct bytes view, word;
        if (!source_peek(lines->source, 1, &view, error))
            return false;
        if ((*ended = !view.count))
            return !lines->depth || fail(error, "cut off before a bracket was closed");
        if (is_separator(*view.at)) {
            source_take(lines->source, 1);
            if (!on_separator(lines, list, *view.at, error))
                return false;
            continue;
        }
        lines->after_return = false;
        if (!take_word(lines, view, &word, error) ||
            (word.count && !on_word(lines, list, word, error)))
            return false;
        list->spaces += !word.count;
    }
    return true;
}

/* pandas heads its columns 0, 1, 2 and so on. */
static bool counts_columns(const struct lines *lines) {
    for (size_t i = 0; i < lines->numbers.count; i++)
        if (lines->numbers.at[i] != (float)i)
            return false;
    return lines->numbers.count > 1;
}

static bool is_title(struct lines *lines, const struct list *list) {
    size_t numbers = lines->numbers.count;
    if (lines->lists)
        return lines->titled && list->words && list->hash == lines->title_hash;
    bool heading = (list->empty_first || list->starts_with_word) && counts_columns(lines);
    if (!heading && !(list->words && list->words >= numbers && list->starts_with_word) &&
        list->words <= 2 * numbers)
        return false;
    if (!lines->titled)
        snprintf(lines->first_title, sizeof lines->first_title, "%s", list->word);
    lines->titled = true;
    lines->token_table = list->names_token && list->words == 2 && !numbers;
    lines->title_hash = list->hash;
    lines->index_column = numbers + list->words + list->empty_first > 1 &&
                          (list->empty_first || (list->names_index && (heading || !numbers)));
    if (lines->reader && numbers && !heading)
        reader_warn(lines->reader, WARN_TITLE, "line %" PRIu64 " is taken for a title, not a row",
                    lines->list_line);
    return true;
}

static bool check_list(const struct lines *lines, const struct list *list, struct error *error) {
    if (list->words && (strcmp(list->word, "null") == 0 || strcmp(list->word, "None") == 0))
        return fail(error, "'%s' is not a number; write -inf for a token that cannot be drawn",
                    list->word);
    if (list->words)
        return fail(
            error,
            "'%s' is not a number; start a remark with #, and bracket a row that has a label",
            list->word);
    if (lines->batched)
        return fail(error,
                    "the brackets hold a batch of several sequences; print only one of them");
    if (list->quoted_comma ||
        (list->tight_comma && (list->other_gap || (list->loose_comma && !list->has_point))))
        return fail(error, "a comma between digits may be a decimal comma; write 1.5, not 1,5, and "
                           "keep to one separator");
    if (list->semicolon_gap && list->plain_gap)
        return fail(error, "semicolons among other separators may or may not end rows; put each "
                           "row on its own line");
    if (list->empty_cell || (list->empty_first && !lines->bracketed))
        return fail(error, "an empty cell; write -inf for a token that cannot be drawn");
    return true;
}

static void accept_list(struct lines *lines, const struct list *list) {
    if (lines->index_column && !lines->bracketed && lines->numbers.count > 1)
        memmove(lines->numbers.at, lines->numbers.at + 1, --lines->numbers.count * sizeof(float));
    lines->group_lists = lines->depth ? lines->group_lists + 1 : 0;
    if (!lines->lists++ && lines->reader && list->tight_comma && !lines->bracketed &&
        lines->numbers.count > 2 && counts_columns(lines))
        reader_warn(
            lines->reader, WARN_COLUMNS,
            "line %" PRIu64
            " counts 0, 1, 2 and so on, but is read as logits; if it is a heading, start it with #",
            lines->list_line);
}

/* `*is_row` stays false for a blank line, a title, or the words after a closing bracket. */
static bool judge_list(struct lines *lines, const struct list *list, bool *is_row,
                       struct error *error) {
    if (list->elided && (lines->bracketed || lines->numbers.count || lines->lists))
        return fail(
            error,
            "'...' stands for numbers that the printout left out; save the array with numpy.save");
    if (!lines->numbers.count && (!list->words || (lines->bracketed && !list->opened)))
        return true;
    if (is_title(lines, list))
        return lines->lists || ++lines->titles <= MAX_TITLES ||
               fail(error, "still no row of numbers in text that starts with '%s'",
                    lines->first_title);
    return (*is_row = check_list(lines, list, error));
}

enum input_status lines_next(struct lines *lines, struct error *error) {
    for (bool ended = false, is_row = false; !ended;) {
        struct list list = {0};
        if (lines->reader)
            lines->reader->row_offset = source_offset(lines->source);
        bool scanned = scan_list(lines, &list, &ended, error);
        if (!scanned || !judge_list(lines, &list, &is_row, error)) {
            error_prefix(error, "line %" PRIu64, scanned ? lines->list_line : lines->line + 1);
            return INPUT_ERROR;
        }
        if (is_row) {
            accept_list(lines, &list);
            return INPUT_ROW;
        }
    }
    return INPUT_END;
}

void lines_free(struct lines *lines) {
    free(lines->numbers.at);
}
