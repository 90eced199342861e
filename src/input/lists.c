/* Lists of numbers in text, as people type, paste and export them. */
#include "input/format.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* Up to 19 digits, with or without a point, as `*digits` times ten to the `*exponent`. */
static const unsigned char *scan_digits(const unsigned char *at, const unsigned char *end,
                                        uint64_t *digits, int *exponent) {
    const unsigned char *start = at, *point = NULL;
    for (*digits = 0; at < end && (isdigit(*at) || (*at == '.' && !point)); at++) {
        if (*at == '.')
            point = at;
        else
            *digits = 10 * *digits + (*at - '0');
    }
    ptrdiff_t count = at - start - (point != NULL);
    *exponent = point ? (int)(point + 1 - at) : 0;
    return count > 0 && count <= 19 ? at : NULL;
}

/* Ten times faster than strtod. Three roundings leave the double within four steps of strtod's, so
 * both give the same float unless it lies that near the midpoint of two. */
static bool plain_decimal(struct bytes word, float *value) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23,
                                    1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30};
    const unsigned char *end = word.at + word.count;
    uint64_t digits, bits;
    int exponent;
    const unsigned char *at = scan_digits(word.at + (*word.at == '-'), end, &digits, &exponent);
    if (at && end - at == 4 && *at == 'e' && (at[1] == '+' || at[1] == '-') && isdigit(at[2]) &&
        isdigit(at[3])) {
        exponent += (at[1] == '-' ? -1 : 1) * (10 * (at[2] - '0') + at[3] - '0');
        at = end;
    }
    if (at != end || exponent > 0 || -exponent >= (int)COUNT_OF(powers))
        return false;
    double number = (double)digits / powers[-exponent];
    memcpy(&bits, &number, sizeof bits);
    *value = (float)(*word.at == '-' ? -number : number);
    return (bits - (1 << 28) + 8) % (1 << 29) > 16;
}

/* Word processors and web pages spell these their own way. */
static void respell(struct bytes word, char *text) {
    static const char *const spellings[][2] = {{"\u2212", "-"}, {"\u2013", "-"}, {"\u221E", "inf"}};
    for (size_t i = 0; i < word.count;) {
        size_t k = word.at[i] < 0x80 ? COUNT_OF(spellings) : 0;
        struct bytes rest = {word.at + i, word.count - i};
        while (k < COUNT_OF(spellings) && match_magic(rest, spellings[k][0]) != MATCH_YES)
            k++;
        if (k < COUNT_OF(spellings)) {
            text = stpcpy(text, spellings[k][1]);
            i += strlen(spellings[k][0]);
        } else {
            *text++ = (char)word.at[i++];
        }
    }
    *text = 0;
}

enum { MAX_DECIMAL = 400 }; /* bytes */

bool decimal_parse(struct bytes word, float *value) {
    if (!word.count || word.count > MAX_DECIMAL)
        return false;
    if (plain_decimal(word, value))
        return true;
    char text[MAX_DECIMAL + 1], *end;
    respell(word, text);
    *value = (float)strtod(text, &end);
    return end != text && (!*end || strcmp(end, "f") == 0); /* as C spells a float */
}

enum { MAX_ID_FILE_MIB = 256 };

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
    return match_magic(bytes, "\u00A0") == MATCH_YES          ? 2
           : match_magic(bytes, BYTE_ORDER_MARK) == MATCH_YES ? 3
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

/* Whether `word` is one of `choices`, which have a space after each. With `suffix`, the word may
 * have more before a '_' or '.', and a ':' or '=' after. */
static bool word_in(struct bytes word, const char *choices, bool suffix) {
    word.count -= suffix && strchr(":=", word.at[word.count - 1]);
    for (size_t length; (length = strcspn(choices, " ")); choices += length + 1) {
        if (length > word.count)
            continue;
        const char *tail = (const char *)word.at + word.count - length;
        if ((length == word.count || (suffix && strchr("_.", tail[-1]))) &&
            strncasecmp(tail, choices, length) == 0)
            return true;
    }
    return false;
}

static void note_gap(struct list *list, size_t items, bool has_point) {
    unsigned marks = list->commas + list->semicolons;
    list->cells = list->marks + 1;
    list->quote_items++;
    list->empty_first |= !items && marks;
    list->indented |= !items && list->spaces > 1;
    list->bar_first |= !items && list->bars;
    list->empty_cell |= items && marks > 1;
    list->blank_corner |= !items && list->bars > (list->separator == '|');
    list->double_bar |= items && list->bars > 1 && !marks;
    if (items && list->commas && !list->spaces)
        list->tight_comma |= !(has_point && list->last_had_point);
    list->loose_comma |= items && list->commas && list->spaces;
    list->other_gap |= items && !list->commas;
    list->semicolon_gap |= items && list->semicolons;
    list->plain_gap |= items && !list->semicolons;
    list->commas = list->semicolons = list->bars = list->spaces = 0;
    list->has_point |= list->last_had_point = has_point;
}

/* Digits with at most one letter, as in l.5, 50% or 1O, unless they are a name such as t0. */
static bool is_garbled(struct list *list, struct bytes word, bool ids) {
    /* Arabic, Persian, Devanagari, Bengali, Thai and full-width */
    static const uint32_t zeros[] = {0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10};
    size_t letters = 0, digits = 0;
    for (size_t at = 0; at < word.count;) {
        struct utf8 next = utf8_next((const char *)word.at + at, word.count - at);
        letters += isalpha(word.at[at]) != 0;
        digits += isdigit(word.at[at]) != 0;
        for (size_t i = 0; next.form == UTF8_WHOLE && i < COUNT_OF(zeros); i++)
            list->foreign_digit |= next.code - zeros[i] < 10;
        at += next.length;
    }
    return (digits || list->foreign_digit) && letters < 2 &&
           (ids || !isalpha(*word.at) || memchr(word.at, '.', word.count));
}

static void note_word(struct lines *lines, struct list *list, struct bytes word, size_t items) {
    bool token = word_in(word, "id token token_id ", false);
    bool index = word_in(word, "row step index idx id position pos ", false);
    list->names_later_ids |= items && (index || token);
    if (!items) {
        list->names_index = list->names_column = index;
        list->names_token = token;
    } else if (lines->content != CONTENT_LOGITS) {
        /* The first column is an index in `id,token` and `row,choice`, but not in `id,count`. */
        list->names_index &= token || (list->separator && !list->names_token);
        list->names_token &= !word_in(word, "id ids ", false);
    }
    list->elided |= word_in(word, "... \u2026 ", false);
    list->nulls += word_in(word, "null None NA N/A <NA> ", false);
    list->garbled += is_garbled(list, word, lines->content != CONTENT_LOGITS);
    list->rules += strchr(":-=+", *word.at) && strchr(":-=+", word.at[word.count - 1]);
    list->starts_with_word |= !items;
    list->last_is_key = strchr(":=", word.at[word.count - 1]);
    lines->has_fields |= lines->depth && (list->last_is_key || memchr(word.at, '=', word.count));
    if (word.count > 1 && !word_in(word, "tensor array ", false)) {
        const unsigned char *equals = memchr(word.at + 1, '=', word.count - 1);
        struct bytes name = {word.at, equals ? (size_t)(equals - word.at) : word.count};
        list->last_names_shape = word_in(word, "shape size TensorShape ", true);
        list->last_names_ids =
            word_in(name,
                    lines->content == CONTENT_LOGITS
                        ? "ids indices bytes tokens sequences attention_mask offset token_logprobs "
                        : "mask type_ids position_ids offset offset_mapping ",
                    true);
    }
    list->trailing = 0;
    if (!list->words++)
        snprintf(list->word, sizeof list->word, "%.*s", (int)word.count, (const char *)word.at);
    for (size_t i = 0; i < word.count; i++)
        list->hash = 1099511628211U * (list->hash ^ word.at[i]);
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
                     lines->numbers.at[count - 1] < 1000 && !list->words &&
                     list->commas + list->spaces == 1 && !list->semicolons && !list->bars;
    bool parted = list->semicolon_gap || (list->commas && list->loose_comma);
    bool padded = *word.at == '0' && list->commas && count == 1;
    return !lines->grouped || !(parted || padded || (list->quoted && list->quote_items == 1)) ||
           fail(error, THOUSANDS_ADVICE);
}

static bool add_item(struct lines *lines, struct list *list, struct bytes word,
                     struct error *error) {
    size_t items = lines->numbers.count + list->words, digits = 0;
    float value;
    bool ids = lines->content != CONTENT_LOGITS, number = decimal_parse(word, &value);
    lines->ranges.count = lines->numbers.count;
    if (!items)
        lines->list_line = lines->line + 1;
    while (digits < word.count && isdigit(word.at[digits]))
        digits++;
    if (ids && !check_thousands(lines, list, word, digits, error))
        return false;
    note_gap(list, items, memchr(word.at, '.', word.count));
    if (items == MAX_VOCAB_SIZE)
        return fail(error, "more than the limit of 2^24 numbers in a row");
    if (!number && !(ids && add_range(lines, word))) {
        if (!items && word.at[word.count - 1] == ':' && memmem(word.at, word.count, "ogit", 4) &&
            !word_in(word, "shape ", true))
            return true; /* the label `logits:` */
        note_word(lines, list, word, items);
        return !word_in(word, "LOGITS/1 ", false) || fail(error, BANNER_ADVICE);
    }
    if (!lines->numbers.count) {
        lines->integers = 0;
        lines->integer_first = digits == word.count;
    }
    lines->integers += digits == word.count;
    list->trailing++;
    if (lines->numbers.count == lines->numbers.capacity && !array_grow(&lines->numbers, 1, error))
        return false;
    lines->numbers.at[lines->numbers.count++] = number ? value : NAN;
    if (!ids || !number)
        return true;
    bool is_id = value >= NO_TOKEN && value < MAX_VOCAB_SIZE && value == floorf(value);
    int32_t id = is_id ? (int32_t)value : INT32_MIN;
    return id_set_push(&lines->ranges, (struct id_range){id, id}, error);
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

/* NumPy prints a single number as np.float32(1.5); that bracket holds no list. */
static bool on_word(struct lines *lines, struct list *list, struct bytes word,
                    struct error *error) {
    if (*word.at != 'n' ||
        !word_in(word, "np.float16 np.float32 np.float64 np.int32 np.int64 ", false))
        return add_item(lines, list, word, error);
    bool ok = source_starts_with(lines->source, "(", &list->in_scalar, error);
    source_take(lines->source, ok && list->in_scalar);
    return ok;
}

/* Passes over the bracket of `shape=(2, 3)` or `torch.Size([3])`. */
static bool skip_shape(struct lines *lines, struct list *list, unsigned char byte,
                       struct error *error) {
    const char *end = byte == '(' ? ")" : "]";
    bool found;
    list->last_names_shape = false;
    if (!skip_until(lines, byte == '(' ? ")\r\n" : "]\r\n", error) ||
        !source_starts_with(lines->source, end, &found, error))
        return false;
    source_take(lines->source, found);
    if (list->words == 1 && !list->opened) { /* the word is no title or label then */
        list->words = list->hash = 0;
        list->starts_with_word = false;
    }
    return true;
}

/* Backticks may enclose a row. After a fence or a row, words name a language or are a remark. */
static bool on_backtick(struct lines *lines, struct list *list, struct error *error) {
    struct bytes view;
    if (++list->backticks < 3 && !lines->numbers.count)
        return true;
    return source_peek(lines->source, 1, &view, error) &&
           (!view.count || !isalpha(*view.at) || skip_until(lines, "[\r\n", error));
}

/* A spreadsheet's #N/A or #DIV/0! would pass for a comment, and take its row with it. */
static bool check_comment(struct lines *lines, struct error *error) {
    static const char *const faults[] = {"N/A",  "DIV/0!", "REF!", "VALUE!",
                                         "NUM!", "NAME?",  "NULL!"};
    struct bytes view;
    if (!source_peek(lines->source, 1, &view, error))
        return false;
    bool possible = view.count && isupper(*view.at);
    for (size_t i = 0; possible && i < COUNT_OF(faults); i++) {
        bool match;
        if (!source_starts_with(lines->source, faults[i], &match, error))
            return false;
        if (match)
            return fail(error, "'#%s' is not a number", faults[i]);
    }
    return true;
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
    if (lines->depth || !list->starts_with_word || list->last_is_key || list->elided ||
        !source_peek(lines->source, 1, &view, &none) || !view.count)
        return false;
    size_t subscript = byte == '[' ? subscript_length(view, !list->spaces) : 0;
    list->in_scalar |= byte == '(' && lines->content != CONTENT_LOGITS && !lines->lists &&
                       list->spaces && (list->words > 1 || isalpha(*view.at));
    source_take(lines->source, subscript);
    return subscript || list->in_scalar;
}

/* Words before a bracket, as in `logits = tensor([`, are a label. After one, as in
 * `], dtype=float32)`, they are a remark. */
static bool on_bracket(struct lines *lines, struct list *list, unsigned char byte,
                       struct error *error) {
    bool opens = strchr("[({", byte);
    if (opens && list->last_names_shape && !list->trailing && byte != '{')
        return skip_shape(lines, list, byte, error);
    if (list->in_scalar && !opens) {
        list->in_scalar = false;
        list->trailing -= list->trailing == 1 && list->words;
        return true;
    }
    bool label = list->starts_with_word && !list->elided;
    if (opens && lines->numbers.count && !list->words && lines->content != CONTENT_ID_LIST)
        return fail(error, "a bracket opens in mid-row");
    if (opens && (list->in_scalar || is_in_title(lines, list, byte)))
        return true;
    if (opens && label && !lines->depth && list->trailing > 2)
        return fail(error,
                    "the numbers between '%s' and the bracket may be data; put them inside "
                    "it, or start the line with #",
                    list->word);
    if (opens && label && !lines->depth)
        lines->numbers.count = 0;
    if (opens && !lines->numbers.count && !list->elided)
        *list =
            (struct list){.opened = true,
                          .labelled_ids = list->words ? list->last_names_ids : list->labelled_ids};
    if (!opens && !lines->depth && !list->words)
        return fail(error, "a bracket closes that was never opened");
    lines->depth += opens ? 1 : lines->depth ? -1 : 0;
    lines->bracketed = true;
    lines->tuple = byte == ')';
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
    case '`':
        return on_backtick(lines, list, error);
    case '[':
    case '(':
    case '{':
    case ']':
    case ')':
    case '}':
        return on_bracket(lines, list, byte, error);
    case ',':
        list->quoted_comma |= list->quoted;
        list->commas++;
        break;
    case ';':
        list->semicolons++;
        break;
    case '\t':
    case '|':
        list->spaces++;
        list->bars++;
        break;
    case '"':
        list->quoted = !list->quoted;
        list->quote_items = 0;
        return true;
    case 0:
        return fail(error, "a zero byte: this is not text");
    default:
        list->spaces++;
        return true;
    }
    if (!list->separator && !list->quoted)
        list->separator = (char)byte;
    /* Several tabs may only align the columns. */
    list->marks +=
        (char)byte == list->separator && !list->quoted && (byte != '\t' || list->bars == 1);
    return true;
}

/* There is room for every id of the largest vocabulary, a line each. */
static bool check_id_file_size(const struct lines *lines, struct error *error) {
    int64_t size = source_size(lines->source);
    uint64_t bytes = size >= 0 ? (uint64_t)size : source_offset(lines->source);
    return (bytes <= (uint64_t)MAX_ID_FILE_MIB << 20 &&
            lines->line <= 2 * (uint64_t)MAX_VOCAB_SIZE) ||
           fail(error, "larger than the limit of %d MiB or 2^25 lines", MAX_ID_FILE_MIB);
}

/* Reads one list into `lines` and a zeroed `list`. `*ended` is set at the end of the text. */
static bool list_scan(struct lines *lines, struct list *list, bool *ended, struct error *error) {
    lines->numbers.count = 0;
    lines->bracketed = lines->depth;
    while (!list->closed) {
        struct bytes view, word;
        if (!source_peek(lines->source, 1, &view, error))
            return false;
        if (lines->content != CONTENT_LOGITS && !check_id_file_size(lines, error))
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
