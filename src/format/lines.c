#include "format/lines.h"

#include "format/list_scan.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TITLES = 100 };

/* pandas heads its columns 0, 1, 2 and so on. */
static bool counts_columns(const struct lines *lines) {
    for (size_t i = 0; i < lines->numbers.count; i++)
        if (lines->numbers.at[i] != (float)i)
            return false;
    return lines->numbers.count > (lines->content == CONTENT_LOGITS);
}

/* Lists of ids have no warnings, so a title must be plainly one: `Table 1`, but not `eos 2`. */
static bool may_hold_ids(const struct list *list) {
    bool capital = isupper((unsigned char)list->word[0]) && islower((unsigned char)list->word[1]);
    const char *equals = strchr(list->word, '='), *value = equals ? equals + 1 : list->word;
    return !list->starts_with_word || list->trailing > 1 ||
           (list->words == 1 && isdigit((unsigned char)*value)) ||
           (list->trailing && (list->last_is_key || (!capital && list->words < 3)));
}

/* The first byte that has come and ends no line, or 0. Waits for no more than `want` bytes. */
static int next_byte(const struct lines *lines, size_t want) {
    struct bytes view = {0};
    struct error none;
    for (size_t i = 0; (i || source_peek(lines->source, want, &view, &none)) && i < view.count; i++)
        if (!strchr(" \r\n", view.at[i]))
            return view.at[i];
    return 0;
}

static bool is_title(struct lines *lines, const struct list *list) {
    size_t numbers = lines->numbers.count, words = list->words;
    if (lines->lists)
        return words && list->hash == lines->heading.hash;
    bool blank_corner = list->empty_first || (list->bar_first && list->separator == '\t');
    bool numeric = lines->integers == numbers && counts_columns(lines) &&
                   (list->empty_first || (blank_corner && isdigit(next_byte(lines, 2))) ||
                    (list->starts_with_word && (numbers > 1 || list->separator)));
    bool shape = lines->reader && lines->tuple && !lines->depth && !words &&
                 lines->integers == numbers && next_byte(lines, 0) == '['; /* print(x.shape, x) */
    bool wordy = words > 2 * numbers || (list->starts_with_word && words >= numbers);
    if (!numeric && !shape &&
        (!wordy || list->nulls == words ||
         (lines->content != CONTENT_LOGITS && may_hold_ids(list))))
        return false;
    if (!lines->titles)
        snprintf(lines->first_title, sizeof lines->first_title, "%s", list->word);
    bool sentence = list->loose_comma && !numeric;
    lines->heading =
        (struct heading){.cells = list->separator ? list->cells : numbers + words,
                         .separator = (char)(sentence ? 0 : list->separator),
                         .blank_corner = blank_corner,
                         .bar_first = list->bar_first,
                         .named = list->names_column,
                         .index = blank_corner || (list->names_index && numbers + words > 1 &&
                                                   (numeric || !numbers)),
                         .tokens = list->names_token && words == 2 && !numbers,
                         .hash = list->hash};
    if (lines->reader && !numeric && (numbers || isdigit((unsigned char)list->word[0])))
        reader_warn(lines->reader, WARN_TITLE, "line %" PRIu64 " is read as a title, not a row",
                    lines->list_line);
    return true;
}

static bool refuse_word(const struct lines *lines, const struct list *list, struct error *error) {
    if (lines->content != CONTENT_LOGITS)
        return fail(error,
                    "'%s' is not a token id or a range such as 10-20; start a title or a remark "
                    "with #, and bracket ids that have a label",
                    list->word);
    if (lines->has_fields && lines->bracketed && !list->nulls)
        return fail(error, PRINTOUT_ADVICE);
    return fail(error, "'%s' is not a number; %s", list->word,
                list->nulls ? "write -inf for a token that cannot be drawn"
                            : "start a remark with #, and bracket a row that has a label");
}

static bool check_list(const struct lines *lines, const struct list *list, struct error *error) {
    const struct heading *heading = &lines->heading;
    bool logits = lines->content == CONTENT_LOGITS;
    if (list->words)
        return refuse_word(lines, list, error);
    if (list->labelled_ids && !logits)
        return fail(error, "by its label this list is not of token ids; save the ids alone");
    if (list->labelled_ids && (lines->depth || lines->integers == lines->numbers.count))
        return fail(error, "by its label this list holds no logits; " PRINTOUT_ADVICE);
    if (lines->content == CONTENT_ID_LIST)
        return true;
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
        return fail(error, "an empty cell; write %s",
                    logits ? "-inf for a token that cannot be drawn" : "-1 for no token");
    if (logits && !lines->bracketed && heading->separator &&
        heading->separator == list->separator &&
        lines->numbers.count + (list->bar_first && heading->bar_first) < heading->cells)
        return fail(error, "the row is narrower than its heading: a cell is empty or missing; "
                           "write -inf there, or start the heading with #");
    return true;
}

static void accept_list(struct lines *lines, const struct list *list) {
    bool table = !lines->bracketed && lines->numbers.count > 1;
    const struct heading *heading = &lines->heading;
    if (!lines->lists)
        lines->indexed = heading->index && lines->numbers.at[0] == floorf(lines->numbers.at[0]) &&
                         (!heading->blank_corner || heading->cells == lines->numbers.count);
    lines->first = table && lines->indexed;
    lines->group_lists = lines->depth ? lines->group_lists + 1 : 0;
    if (lines->lists++ || !lines->reader || !table)
        return;
    if (lines->first)
        reader_warn(lines->reader, WARN_COLUMNS,
                    "the heading says that the first column holds row numbers, so it is not read "
                    "as logits");
    else if ((list->separator || list->indented) && lines->integers == lines->numbers.count &&
             lines->numbers.count > 2 && counts_columns(lines))
        reader_warn(lines->reader, WARN_COLUMNS,
                    "line %" PRIu64 " counts 0, 1, 2 and so on, but is read as logits; if it is a "
                    "heading, start it with #",
                    lines->list_line);
    else if (list->double_bar)
        reader_warn(lines->reader, WARN_COLUMNS,
                    "line %" PRIu64 " may have an empty cell, which is not counted as a token; "
                    "write -inf for a token that cannot be drawn",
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
    if (!is_title(lines, list))
        return (*is_row = check_list(lines, list, error));
    return lines->lists || ++lines->titles <= MAX_TITLES || lines_refuse_titles(lines, error);
}

bool lines_refuse_titles(const struct lines *lines, struct error *error) {
    if (lines->has_fields && lines->content == CONTENT_LOGITS)
        return fail(error, PRINTOUT_ADVICE);
    return fail(error, "text with no %s; it starts with '%s'",
                lines->content == CONTENT_LOGITS ? "row of numbers" : "token id",
                lines->first_title);
}

enum input_status lines_next(struct lines *lines, struct error *error) {
    for (bool ended = false, is_row = false; !ended;) {
        struct list list = {0};
        if (lines->reader)
            lines->reader->row_offset = source_offset(lines->source);
        bool scanned = list_scan(lines, &list, &ended, error);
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
    id_set_free(&lines->ranges);
}
