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

/* Among ids, a title must be plainly one: `Table 1`, but not `eos 2`. */
static bool may_hold_ids(const struct list *list) {
    bool capital = isupper((unsigned char)list->word[0]) && islower((unsigned char)list->word[1]);
    const char *equals = strchr(list->word, '='), *value = equals ? equals + 1 : list->word;
    return !list->starts_with_word || list->trailing > 1 || list->foreign_digit ||
           list->garbled == list->words || (list->words == 1 && isdigit((unsigned char)*value)) ||
           (list->trailing && (list->last_is_key || (!capital && list->words < 3)));
}

/* Whether the next line has begun to come, and starts with a digit or else with `start`. */
static bool next_line_starts(const struct lines *lines, const char *start) {
    struct bytes view;
    struct error none;
    if (!source_peek(lines->source, 0, &view, &none))
        return false;
    for (; view.count && strchr(start ? " |\r\n" : "\r\n", *view.at); view.count--)
        view.at++;
    return start ? match_magic(view, start) == MATCH_YES : view.count && isdigit(*view.at);
}

static bool is_title(struct lines *lines, const struct list *list) {
    size_t numbers = lines->numbers.count, words = list->words;
    if (lines->lists)
        return words && list->hash == lines->heading.hash;
    if (lines->titles && !numbers && list->rules == words)
        return true;
    bool blank_corner = list->empty_first || list->blank_corner;
    bool numeric =
        lines->counts &&
        (list->empty_first || next_line_starts(lines, "--") || next_line_starts(lines, ":-") ||
         ((blank_corner || (list->indented && lines->reader)) && next_line_starts(lines, NULL)) ||
         (list->starts_with_word && (numbers > 1 || list->separator)));
    bool shape = lines->reader && lines->tuple && !lines->depth && !words &&
                 lines->integers == numbers && next_line_starts(lines, "["); /* print(x.shape, x) */
    bool wordy = words > 2 * numbers || (list->starts_with_word && words >= numbers);
    if (!numeric && !shape &&
        (!wordy || list->nulls == words ||
         (lines->content != CONTENT_LOGITS && may_hold_ids(list))))
        return false;
    if (!lines->titles)
        snprintf(lines->first_title, sizeof lines->first_title, "%s", list->word);
    bool sentence = list->loose_comma && !numeric;
    lines->heading = (struct heading){
        .cells = list->separator ? list->cells : numbers + words,
        .separator = (char)(sentence ? 0 : list->separator),
        .garbled = !shape && !list->bar_first && !list->empty_first && list->garbled == words,
        .indented = list->indented && !list->separator,
        .blank_corner = blank_corner,
        .named = list->names_column,
        .index =
            blank_corner || (list->names_index && numbers + words > 1 && (numeric || !numbers)),
        .tokens = list->names_token && words == 2 && !numbers,
        .later_ids = list->names_later_ids,
        .hash = list->hash};
    lines->heading.cells -= list->bar_first && list->separator == '|';
    if (lines->reader && !numeric && numbers)
        reader_note(lines->reader, WARN_TITLE, "line %" PRIu64 " is read as a title, not a row",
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
    size_t count = lines->numbers.count;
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
    if (!logits || lines->bracketed)
        return true;
    if (heading->separator && heading->separator == list->separator && count < heading->cells)
        return fail(error, "the row is narrower than its heading: a cell is empty or missing; "
                           "write -inf there, or start the heading with #");
    if (!lines->lists && heading->later_ids && heading->separator && heading->cells == count &&
        !heading->tokens && !lines->reader->options->values)
        return fail(error, "by its heading, a column after the first holds row numbers or ids; "
                           "remove it, or give --values logits");
    if (!lines->lists && heading->garbled && heading->cells == count)
        return fail(error, "the line before it may be a heading or a row; start a heading with #, "
                           "and write a row in plain numbers with no indent");
    if (!lines->lists && (list->double_bar || (list->blank_corner && list->marks > 1)) &&
        heading->cells != count && !lines->reader->options->vocab_size)
        return fail(error,
                    "a cell may be empty; write -inf there, or give --vocab-size %zu if the "
                    "gap only aligns the columns",
                    count);
    return true;
}

/* pandas prints no name over its index, but indents the heading. */
static void accept_list(struct lines *lines, const struct list *list) {
    const struct heading *heading = &lines->heading;
    size_t count = lines->numbers.count;
    if (!lines->lists++)
        lines->indexed = lines->numbers.at[0] == floorf(lines->numbers.at[0]) &&
                         ((heading->index && (!heading->blank_corner || heading->cells == count)) ||
                          (lines->reader && heading->indented && heading->cells + 1 == count &&
                           lines->integer_first));
    lines->first = !lines->bracketed && count > 1 && lines->indexed;
    lines->separator = list->separator;
    lines->group_lists = lines->depth ? lines->group_lists + 1 : 0;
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
    lines->counts = lines->integers == lines->numbers.count && counts_columns(lines);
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
