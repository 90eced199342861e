/* The grammar of text: which tokens make a list, and which lists are data, titles or mistakes. */
#include "input/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SHOWN = 40 /* bytes of a word, in a message */, MAX_ID_FILE_MIB = 256, MAX_TITLES = 100 };

/* What stands before an item. A tab is a bar and a space. */
struct list_gap {
    unsigned commas, semicolons, bars, spaces;
};

enum gap_trait {
    /* Before the first item. */
    GAP_EMPTY_FIRST = 1 << 0,
    GAP_INDENTED = 1 << 1,
    GAP_BAR_FIRST = 1 << 2,
    GAP_BLANK_CORNER = 1 << 3,
    /* Between two items. */
    GAP_EMPTY_CELL = 1 << 4,
    GAP_DOUBLE_BAR = 1 << 5,
    GAP_TIGHT_COMMA = 1 << 6, /* which may be a decimal comma */
    GAP_LOOSE_COMMA = 1 << 7,
    GAP_NO_COMMA = 1 << 8,
    GAP_SEMICOLON = 1 << 9,
    GAP_NO_SEMICOLON = 1 << 10,
    /* Anywhere. */
    GAP_QUOTED_COMMA = 1 << 11,
};

/* How the items of a list are set apart. */
struct list_layout {
    struct list_gap gap; /* since the latest item */
    unsigned gaps;       /* the traits of all of them */
    char separator;      /* the first comma, semicolon, tab or bar outside quotes */
    size_t marks, cells; /* how many of that one there are; cells up to the latest item */
    size_t quote_items;  /* since the latest quote */
    bool quoted, last_had_point, has_point;
};

/* The items of a list that are not numbers. */
struct list_words {
    size_t count, garbled, rules, nulls;
    size_t trailing; /* numbers since the latest */
    char first[SHOWN + 1];
    uint64_t hash;
    bool lead;             /* one is the first item */
    unsigned first_traits; /* of that one */
    unsigned later_traits; /* of all the others */
    unsigned last_traits;  /* of the latest */
    bool index, tokens;    /* what they make of the first column, if they are a heading */
};

/* The list being read. Its numbers are in `struct lines`. */
struct list {
    struct list_layout layout;
    struct list_words words;
    bool labelled_other; /* the label before its bracket names something that is not wanted */
    bool in_scalar;      /* inside np.float32(...), or a bracket that is part of a title */
    unsigned backticks;
    bool opened, closed;
};

static bool has_word(const struct list *list, enum word_trait trait) {
    return (list->words.first_traits | list->words.later_traits) & trait;
}

static bool has_gap(const struct list *list, unsigned traits) {
    return list->layout.gaps & traits;
}

static void on_mark(struct list_layout *layout, char mark) {
    struct list_gap *gap = &layout->gap;
    gap->commas += mark == ',';
    gap->semicolons += mark == ';';
    gap->bars += mark == '\t' || mark == '|';
    gap->spaces += mark == '\t' || mark == '|';
    if (layout->quoted) {
        layout->gaps |= mark == ',' ? GAP_QUOTED_COMMA : 0;
        return;
    }
    if (!layout->separator)
        layout->separator = mark;
    /* Several tabs may only align the columns. */
    layout->marks += mark == layout->separator && (mark != '\t' || gap->bars == 1);
}

static void end_gap(struct list_layout *layout, bool first, bool has_point) {
    struct list_gap gap = layout->gap;
    unsigned marks = gap.commas + gap.semicolons;
    if (first)
        layout->gaps |= (marks ? GAP_EMPTY_FIRST : 0) | (gap.spaces > 1 ? GAP_INDENTED : 0) |
                        (gap.bars ? GAP_BAR_FIRST : 0) |
                        (gap.bars > (layout->separator == '|') ? GAP_BLANK_CORNER : 0);
    else
        layout->gaps |= (marks > 1 ? GAP_EMPTY_CELL : 0) |
                        (gap.bars > 1 && !marks ? GAP_DOUBLE_BAR : 0) |
                        (gap.semicolons ? GAP_SEMICOLON : GAP_NO_SEMICOLON) |
                        (!gap.commas                           ? GAP_NO_COMMA
                         : gap.spaces                          ? GAP_LOOSE_COMMA
                         : has_point && layout->last_had_point ? 0
                                                               : GAP_TIGHT_COMMA);
    layout->gap = (struct list_gap){0};
    layout->cells = layout->marks + 1;
    layout->quote_items++;
    layout->has_point |= layout->last_had_point = has_point;
}

static void add_word(struct lines *lines, struct list *list, struct bytes word, bool first) {
    struct list_words *words = &list->words;
    bool ids = lines->content != CONTENT_LOGITS;
    unsigned traits = word_traits(word, ids);
    if (first) {
        words->lead = true;
        words->first_traits = traits;
        words->index = traits & WORD_INDEX;
        words->tokens = traits & WORD_TOKEN;
    } else {
        words->later_traits |= traits;
        /* The first column is an index in `id,token` and `row,choice`, but not in `id,count`. */
        words->index &= !ids || traits & WORD_TOKEN || (list->layout.separator && !words->tokens);
        words->tokens &= !ids || !(traits & WORD_ID);
    }
    words->nulls += (traits & WORD_NULL) != 0;
    words->rules += (traits & WORD_RULE) != 0;
    words->garbled +=
        traits & WORD_TYPO && (traits & WORD_DIGIT || has_word(list, WORD_FOREIGN_DIGIT));
    lines->has_fields |= lines->depth && (traits & WORD_KEY || memchr(word.at, '=', word.count));
    /* In `ids = tensor(`, the label is the first word. */
    bool labels = word.count > 1 && !(traits & WORD_TYPE);
    words->last_traits = labels ? traits : (words->last_traits & ~WORD_KEY) | (traits & WORD_KEY);
    words->trailing = 0;
    if (!words->count++)
        snprintf(words->first, sizeof words->first, "%.*s", (int)word.count, (const char *)word.at);
    words->hash = hash_bytes(words->hash, word.at, word.count);
}

/* Adds a range such as 10-20 to `lines->ranges`, if `word` is one. */
static bool add_range(struct lines *lines, struct bytes word) {
    char text[SHOWN + 1];
    struct error not_a_range;
    snprintf(text, sizeof text, "%.*s", (int)word.count, (const char *)word.at);
    return word.count <= SHOWN && id_set_parse(&lines->ranges, text, &not_a_range);
}

/* Three digits after a comma or a space may be the end of 50,256. They plainly are if they start
 * with 0, or if quotes or another separator part the cells. */
static bool check_thousands(struct lines *lines, struct list *list, struct bytes word,
                            size_t digits, struct error *error) {
    size_t count = lines->numbers.count;
    lines->grouped = count && digits == 3 && word.count == 3 && lines->numbers.at[count - 1] >= 1 &&
                     lines->numbers.at[count - 1] < 1000 && !list->words.count &&
                     list->layout.gap.commas + list->layout.gap.spaces == 1 &&
                     !list->layout.gap.semicolons && !list->layout.gap.bars;
    bool parted =
        has_gap(list, GAP_SEMICOLON) || (list->layout.gap.commas && has_gap(list, GAP_LOOSE_COMMA));
    bool padded = *word.at == '0' && list->layout.gap.commas && count == 1;
    return !lines->grouped ||
           !(parted || padded || (list->layout.quoted && list->layout.quote_items == 1)) ||
           fail(error, THOUSANDS_ADVICE);
}

static bool add_item(struct lines *lines, struct list *list, struct bytes word,
                     struct error *error) {
    size_t items = lines->numbers.count + list->words.count, digits = 0;
    float value;
    if (lines->takes_json && word_traits(word, false) & WORD_NULL)
        word = (struct bytes){(const unsigned char *)"nan", 3};
    if (lines->takes_json && word_in(word, "true false ", false))
        word = (struct bytes){(const unsigned char *)(word.count == 4 ? "1" : "0"), 1};
    bool ids = lines->content != CONTENT_LOGITS, number = decimal_parse(word, &value);
    lines->ranges.count = lines->numbers.count;
    if (!items)
        lines->list_line = lines->scanner.line + 1;
    while (digits < word.count && isdigit(word.at[digits]))
        digits++;
    if (ids && !check_thousands(lines, list, word, digits, error))
        return false;
    end_gap(&list->layout, !items, memchr(word.at, '.', word.count));
    if (items == MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 numbers in a row");
    if (!number && !(ids && add_range(lines, word))) {
        if (!items && word.at[word.count - 1] == ':' && memmem(word.at, word.count, "ogit", 4) &&
            !word_in(word, "shape ", true))
            return true; /* the label `logits:` */
        add_word(lines, list, word, !items);
        return !word_in(word, "LOGITS/1 ", false) || fail(error, BANNER_ADVICE);
    }
    if (!lines->numbers.count) {
        lines->integers = 0;
        lines->integer_first = digits == word.count;
    }
    lines->integers += digits == word.count;
    list->words.trailing++;
    if (lines->numbers.count == lines->numbers.capacity && !array_grow(&lines->numbers, 1, error))
        return false;
    lines->numbers.at[lines->numbers.count++] = number ? value : NAN;
    if (!ids || !number)
        return true;
    bool is_id = value >= NO_TOKEN && value < MAX_VOCAB_SIZE && value == floorf(value);
    int32_t id = is_id ? (int32_t)value : INT32_MIN;
    return id_set_push(&lines->ranges, (struct id_range){id, id}, error);
}

/* Passes over the bracket of `shape=(2, 3)` or `torch.Size([3])`. */
static bool skip_shape(struct lines *lines, struct list *list, unsigned char byte,
                       struct error *error) {
    const char *end = byte == '(' ? ")" : "]";
    bool found;
    list->words.last_traits &= ~WORD_SHAPE;
    if (!scan_until(&lines->scanner, byte == '(' ? ")\r\n" : "]\r\n", error) ||
        !source_starts_with(lines->scanner.source, end, &found, error))
        return false;
    source_take(lines->scanner.source, found);
    if (list->words.count == 1 && !list->opened) /* the word is no title or label then */
        list->words = (struct list_words){0};
    return true;
}

/* Backticks may enclose a row. After a fence or a row, words name a language or are a remark. */
static bool on_backtick(struct lines *lines, struct list *list, struct error *error) {
    struct bytes view;
    if (++list->backticks < 3 && !lines->numbers.count)
        return true;
    return source_peek(lines->scanner.source, 1, &view, error) &&
           (!view.count || !isalpha(*view.at) || scan_until(&lines->scanner, "[\r\n", error));
}

/* The length of `3]` in the label `Out[3]` or `In [3]:`, or 0. */
static size_t subscript_length(struct bytes view, bool attached) {
    size_t length = 0;
    while (length < view.count && isdigit(view.at[length]))
        length++;
    bool closed = length && length + 1 < view.count && view.at[length] == ']';
    return closed && (attached || view.at[length + 1] == ':') ? length + 1 : 0;
}

/* Whether a bracket that opens after words is part of them, as in `Banned ids (3)`. */
static bool is_in_title(struct lines *lines, struct list *list, unsigned char byte) {
    struct bytes view;
    struct error none;
    if (lines->depth || !list->words.lead || list->words.last_traits & WORD_KEY ||
        has_word(list, WORD_ELLIPSIS) || !source_peek(lines->scanner.source, 1, &view, &none) ||
        !view.count)
        return false;
    size_t subscript = byte == '[' ? subscript_length(view, !list->layout.gap.spaces) : 0;
    list->in_scalar |= byte == '(' && lines->content != CONTENT_LOGITS && !lines->lists &&
                       list->layout.gap.spaces && (list->words.count > 1 || isalpha(*view.at));
    source_take(lines->scanner.source, subscript);
    return subscript || list->in_scalar;
}

/* Words before a bracket, as in `logits = tensor([`, are a label. After one, as in
 * `], dtype=float32)`, they are a remark. */
static bool on_bracket(struct lines *lines, struct list *list, unsigned char byte,
                       struct error *error) {
    bool opens = strchr("[({", byte);
    if (opens && list->words.last_traits & WORD_SHAPE && !list->words.trailing && byte != '{')
        return skip_shape(lines, list, byte, error);
    if (list->in_scalar && !opens) {
        list->in_scalar = false;
        list->words.trailing -= list->words.trailing == 1 && list->words.count;
        return true;
    }
    bool label = list->words.lead && !has_word(list, WORD_ELLIPSIS);
    if (opens && lines->numbers.count && !list->words.count && lines->content != CONTENT_ID_LIST)
        return fail(error, "a bracket opens in mid-row");
    if (opens && (list->in_scalar || is_in_title(lines, list, byte)))
        return true;
    if (opens && label && !lines->depth && list->words.trailing > 2)
        return fail(error,
                    "the numbers between '%s' and the bracket may be data; put them inside "
                    "it, or start the line with #",
                    list->words.first);
    if (opens && label && !lines->depth)
        lines->numbers.count = 0;
    if (opens && !lines->numbers.count && !has_word(list, WORD_ELLIPSIS))
        *list =
            (struct list){.opened = true,
                          .labelled_other = list->words.count ? list->words.last_traits & WORD_OTHER
                                                              : list->labelled_other};
    if (!opens && !lines->depth && !list->words.count)
        return fail(error, "a bracket closes that was never opened");
    lines->depth += opens ? 1 : lines->depth ? -1 : 0;
    lines->bracketed = true;
    lines->tuple = byte == ')';
    if (!opens && !lines->numbers.count) {
        lines->batched = lines->depth && (lines->batched || lines->group_lists > 1);
        lines->group_lists = 0;
    }
    list->closed = !opens && (lines->numbers.count || has_word(list, WORD_ELLIPSIS) ||
                              (list->opened && list->words.count));
    return true;
}

/* Sets `list->closed` at the end of a list. */
static bool on_token(struct lines *lines, struct list *list, const struct text_token *token,
                     struct error *error) {
    struct list_layout *layout = &list->layout;
    switch (token->kind) {
    case TOKEN_WORD:
        return add_item(lines, list, token->word, error);
    case TOKEN_OPEN:
    case TOKEN_CLOSE:
        return on_bracket(lines, list, token->byte, error);
    case TOKEN_BACKTICK:
        return on_backtick(lines, list, error);
    case TOKEN_END:
        list->closed = true;
        return !lines->depth || fail(error, "cut off before a bracket was closed");
    case TOKEN_LINE_END:
        layout->gap.spaces++;
        layout->quoted = false;
        list->closed = !lines->depth;
        break;
    case TOKEN_SPACE:
        layout->gap.spaces++;
        break;
    case TOKEN_MARK:
        on_mark(layout, (char)token->byte);
        break;
    case TOKEN_QUOTE:
        layout->quoted = !layout->quoted;
        layout->quote_items = 0;
        break;
    case TOKEN_SCALAR:
        list->in_scalar = token->byte;
        break;
    case TOKEN_COMMENT:
        break;
    }
    return true;
}

/* There is room for every id of the largest vocabulary, a line each. */
static bool check_id_file_size(const struct lines *lines, struct error *error) {
    int64_t size = source_size(lines->scanner.source);
    uint64_t bytes = size >= 0 ? (uint64_t)size : source_offset(lines->scanner.source);
    return (bytes <= (uint64_t)MAX_ID_FILE_MIB << 20 &&
            lines->scanner.line <= 2 * (uint64_t)MAX_VOCAB_SIZE) ||
           fail(error, "larger than the limit of %d MiB or 2^25 lines", MAX_ID_FILE_MIB);
}

/* Reads one list into `lines` and a zeroed `list`. `*ended` is set at the end of the text. */
static bool read_list(struct lines *lines, struct list *list, bool *ended, struct error *error) {
    lines->numbers.count = 0;
    lines->bracketed = lines->depth;
    for (struct text_token token; !list->closed; *ended = token.kind == TOKEN_END)
        if ((lines->content != CONTENT_LOGITS && !check_id_file_size(lines, error)) ||
            !scan_token(&lines->scanner, &token, error) || !on_token(lines, list, &token, error))
            return false;
    return true;
}

/* pandas heads its columns 0, 1, 2 and so on. */
static bool counts_columns(const struct lines *lines) {
    for (size_t i = 0; i < lines->numbers.count; i++)
        if (lines->numbers.at[i] != (float)i)
            return false;
    return lines->numbers.count > (lines->content == CONTENT_LOGITS);
}

/* Among ids, a title must be plainly one: `Table 1`, but not `eos 2`. */
static bool may_hold_ids(const struct list *list) {
    bool capital = isupper((unsigned char)list->words.first[0]) &&
                   islower((unsigned char)list->words.first[1]);
    const char *equals = strchr(list->words.first, '='),
               *value = equals ? equals + 1 : list->words.first;
    return !list->words.lead || list->words.trailing > 1 || has_word(list, WORD_FOREIGN_DIGIT) ||
           list->words.garbled == list->words.count ||
           (list->words.count == 1 && isdigit((unsigned char)*value)) ||
           (list->words.trailing &&
            (list->words.last_traits & WORD_KEY || (!capital && list->words.count < 3)));
}

/* Whether the next line has begun to come, and starts with a digit or else with `start`. */
static bool next_line_starts(const struct lines *lines, const char *start) {
    struct bytes view = source_held(lines->scanner.source);
    for (; view.count && strchr(start ? " |\r\n" : "\r\n", *view.at); view.count--)
        view.at++;
    return start ? bytes_start_with(view, start) : view.count && isdigit(*view.at);
}

static bool is_title(struct lines *lines, const struct list *list) {
    size_t numbers = lines->numbers.count, words = list->words.count;
    if (lines->lists)
        return words && list->words.hash == lines->heading.hash;
    if (lines->titles && !numbers && list->words.rules == words)
        return true;
    bool blank_corner = has_gap(list, GAP_EMPTY_FIRST | GAP_BLANK_CORNER);
    bool numeric =
        lines->counts && (has_gap(list, GAP_EMPTY_FIRST) || next_line_starts(lines, "--") ||
                          next_line_starts(lines, ":-") ||
                          ((blank_corner || (has_gap(list, GAP_INDENTED) && lines->reader)) &&
                           next_line_starts(lines, NULL)) ||
                          (list->words.lead && (numbers > 1 || list->layout.separator)));
    bool shape = lines->reader && lines->tuple && !lines->depth && !words &&
                 lines->integers == numbers && next_line_starts(lines, "["); /* print(x.shape, x) */
    bool wordy = words > 2 * numbers || (list->words.lead && words >= numbers);
    if (!numeric && !shape &&
        (!wordy || list->words.nulls == words ||
         (lines->content != CONTENT_LOGITS && may_hold_ids(list))))
        return false;
    if (!lines->titles)
        snprintf(lines->first_title, sizeof lines->first_title, "%s", list->words.first);
    bool sentence = has_gap(list, GAP_LOOSE_COMMA) && !numeric;
    lines->heading =
        (struct heading){.cells = list->layout.separator ? list->layout.cells : numbers + words,
                         .separator = (char)(sentence ? 0 : list->layout.separator),
                         .garbled = !shape && !has_gap(list, GAP_BAR_FIRST | GAP_EMPTY_FIRST) &&
                                    list->words.garbled == words,
                         .indented = has_gap(list, GAP_INDENTED) && !list->layout.separator,
                         .blank_corner = blank_corner,
                         .named = list->words.first_traits & WORD_INDEX,
                         .index = blank_corner || (list->words.index && numbers + words > 1 &&
                                                   (numeric || !numbers)),
                         .tokens = list->words.tokens && words == 2 && !numbers,
                         .later_ids = list->words.later_traits & (WORD_INDEX | WORD_TOKEN),
                         .hash = list->words.hash};
    lines->heading.cells -= has_gap(list, GAP_BAR_FIRST) && list->layout.separator == '|';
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
                    list->words.first);
    if (lines->has_fields && lines->bracketed && !list->words.nulls)
        return fail(error, PRINTOUT_ADVICE);
    return fail(error, "'%s' is not a number; %s", list->words.first,
                list->words.nulls ? "write -inf for a token that cannot be drawn"
                                  : "start a remark with #, and bracket a row that has a label");
}

static bool check_list(const struct lines *lines, const struct list *list, struct error *error) {
    const struct heading *heading = &lines->heading;
    bool logits = lines->content == CONTENT_LOGITS;
    size_t count = lines->numbers.count;
    if (list->words.count)
        return refuse_word(lines, list, error);
    if (list->labelled_other && !logits)
        return fail(error, "by its label this list is not of token ids; save the ids alone");
    if (list->labelled_other && (lines->depth || lines->integers == lines->numbers.count))
        return fail(error, "by its label this list holds no logits; " PRINTOUT_ADVICE);
    if (lines->content == CONTENT_ID_LIST)
        return true;
    if (lines->batched)
        return fail(error,
                    "the brackets hold a batch of several sequences; print only one of them");
    if (has_gap(list, GAP_QUOTED_COMMA) ||
        (has_gap(list, GAP_TIGHT_COMMA) &&
         (has_gap(list, GAP_NO_COMMA) ||
          (has_gap(list, GAP_LOOSE_COMMA) && !list->layout.has_point))))
        return fail(error, "a comma between digits may be a decimal comma; write 1.5, not 1,5, and "
                           "keep to one separator");
    if (has_gap(list, GAP_SEMICOLON) && has_gap(list, GAP_NO_SEMICOLON))
        return fail(error, "semicolons among other separators may or may not end rows; put each "
                           "row on its own line");
    if (has_gap(list, GAP_EMPTY_CELL) || (has_gap(list, GAP_EMPTY_FIRST) && !lines->bracketed))
        return fail(error, "an empty cell; write %s",
                    logits ? "-inf for a token that cannot be drawn" : "-1 for no token");
    if (!logits || lines->bracketed)
        return true;
    if (heading->separator && heading->separator == list->layout.separator &&
        count < heading->cells)
        return fail(error, "the row is narrower than its heading: a cell is empty or missing; "
                           "write -inf there, or start the heading with #");
    if (!lines->lists && heading->later_ids && heading->separator && heading->cells == count &&
        !heading->tokens && !lines->reader->options->values)
        return fail(error, "by its heading, a column after the first holds row numbers or ids; "
                           "remove it, or give --values logits");
    if (!lines->lists && heading->garbled && heading->cells == count)
        return fail(error, "the line before it may be a heading or a row; start a heading with #, "
                           "and write a row in plain numbers with no indent");
    if (!lines->lists &&
        (has_gap(list, GAP_DOUBLE_BAR) ||
         (has_gap(list, GAP_BLANK_CORNER) && list->layout.marks > 1)) &&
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
    lines->separator = list->layout.separator;
    lines->group_lists = lines->depth ? lines->group_lists + 1 : 0;
}

/* `*is_row` stays false for a blank line, a title, or the words after a closing bracket. */
static bool judge_list(struct lines *lines, const struct list *list, bool *is_row,
                       struct error *error) {
    if (has_word(list, WORD_ELLIPSIS) && (lines->bracketed || lines->numbers.count || lines->lists))
        return fail(
            error,
            "'...' stands for numbers that the printout left out; save the array with numpy.save");
    if (!lines->numbers.count && (!list->words.count || (lines->bracketed && !list->opened)))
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
            lines->reader->row_offset = source_offset(lines->scanner.source);
        bool scanned = read_list(lines, &list, &ended, error);
        if (!scanned || !judge_list(lines, &list, &is_row, error)) {
            error_prefix(error, "line %" PRIu64,
                         scanned ? lines->list_line : lines->scanner.line + 1);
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
