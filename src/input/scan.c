/* The tokenizer of text: numbers, words, and what stands between them. */
#include "input/text.h"

#include <ctype.h>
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
        while (k < COUNT_OF(spellings) && !bytes_start_with(rest, spellings[k][0]))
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

bool word_in(struct bytes word, const char *names, bool suffix) {
    word.count -= suffix && strchr(":=", word.at[word.count - 1]);
    for (size_t length; (length = strcspn(names, " ")); names += length + 1) {
        if (length > word.count)
            continue;
        const char *tail = (const char *)word.at + word.count - length;
        if ((length == word.count || (suffix && strchr("_.", tail[-1]))) &&
            strncasecmp(tail, names, length) == 0)
            return true;
    }
    return false;
}

/* A typo is digits with at most one letter, as in l.5, 50% or 1O, but not a name such as t0. */
static unsigned spelling_traits(struct bytes word, bool ids) {
    /* Arabic, Persian, Devanagari, Bengali, Thai and full-width */
    static const uint32_t zeros[] = {0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10};
    unsigned traits = 0;
    size_t letters = 0;
    for (size_t at = 0; at < word.count;) {
        struct utf8 next = utf8_next((const char *)word.at + at, word.count - at);
        letters += isalpha(word.at[at]) != 0;
        traits |= isdigit(word.at[at]) ? WORD_DIGIT : 0;
        for (size_t i = 0; next.form == UTF8_WHOLE && i < COUNT_OF(zeros); i++)
            traits |= next.code - zeros[i] < 10 ? WORD_FOREIGN_DIGIT : 0;
        at += next.length;
    }
    if (letters < 2 && (ids || !isalpha(*word.at) || memchr(word.at, '.', word.count)))
        traits |= WORD_TYPO;
    if (strchr(":-=+", *word.at) && strchr(":-=+", word.at[word.count - 1]))
        traits |= WORD_RULE;
    return strchr(":=", word.at[word.count - 1]) ? traits | WORD_KEY : traits;
}

unsigned word_traits(struct bytes word, bool ids) {
    static const struct {
        enum word_trait trait;
        const char *names;
    } known[] = {
        {WORD_INDEX, "row step index idx id position pos "},
        {WORD_TOKEN, "id token token_id "},
        {WORD_ID, "id ids "},
        {WORD_ELLIPSIS, "... \u2026 "},
        {WORD_NULL, "null None NA N/A <NA> "},
        {WORD_TYPE, "tensor array "},
        {WORD_SHAPE, "shape size TensorShape "},
    };
    unsigned traits = spelling_traits(word, ids);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (word_in(word, known[i].names, known[i].trait == WORD_SHAPE))
            traits |= known[i].trait;
    const unsigned char *equals = memchr(word.at + 1, '=', word.count - 1);
    struct bytes label = {word.at, equals ? (size_t)(equals - word.at) : word.count};
    const char *others =
        ids ? "mask type_ids position_ids offset offset_mapping "
            : "ids indices bytes tokens sequences attention_mask offset token_logprobs ";
    return word_in(label, others, true) ? traits | WORD_OTHER : traits;
}

/* Of each byte that ends a word; 0 for the others. */
static const unsigned char kinds[256] = {
    [' '] = TOKEN_SPACE, ['\f'] = TOKEN_SPACE,   ['\''] = TOKEN_SPACE,  [0x1A] = TOKEN_SPACE,
    [','] = TOKEN_MARK,  [';'] = TOKEN_MARK,     ['\t'] = TOKEN_MARK,   ['|'] = TOKEN_MARK,
    ['['] = TOKEN_OPEN,  ['('] = TOKEN_OPEN,     ['{'] = TOKEN_OPEN,    ['\r'] = TOKEN_LINE_END,
    [']'] = TOKEN_CLOSE, [')'] = TOKEN_CLOSE,    ['}'] = TOKEN_CLOSE,   ['\n'] = TOKEN_LINE_END,
    ['"'] = TOKEN_QUOTE, ['`'] = TOKEN_BACKTICK, ['#'] = TOKEN_COMMENT, [0] = TOKEN_SPACE,
};

/* The length of the no-break space or byte order mark that the bytes start with, else 0. */
static size_t wide_space(struct bytes bytes) {
    return bytes_start_with(bytes, "\u00A0") ? 2 : bytes.count - past_mark(bytes).count;
}

/* A word too long to be a number comes in parts. */
static bool scan_word(struct source *source, struct bytes view, struct text_token *token,
                      struct error *error) {
    size_t length = 0, space = 0;
    unsigned bits = 0;
    for (;;) {
        while (length < view.count && !kinds[view.at[length]])
            bits |= view.at[length++];
        if (length < view.count || length > MAX_DECIMAL)
            break;
        if (!source_peek(source, length + 1, &view, error))
            return false;
        if (view.count == length)
            break;
    }
    size_t count = bits < 0x80 ? length : 0;
    while (count < length && !(space = wide_space((struct bytes){view.at + count, length - count})))
        count++;
    source_take(source, count ? count : space);
    token->kind = count ? TOKEN_WORD : TOKEN_SPACE;
    token->word = (struct bytes){view.at, count};
    if (token->byte != 'n' ||
        !word_in(token->word, "np.float16 np.float32 np.float64 np.int32 np.int64 ", false))
        return true;
    bool opens;
    if (!source_starts_with(source, "(", &opens, error))
        return false;
    source_take(source, opens);
    token->kind = TOKEN_SCALAR;
    token->byte = opens ? '(' : 0;
    return true;
}

bool scan_until(struct scanner *scanner, const char *stops, struct error *error) {
    for (struct bytes view;; source_take(scanner->source, 1)) {
        if (!source_peek(scanner->source, 1, &view, error))
            return false;
        if (!view.count || strchr(stops, *view.at))
            return true;
    }
}

/* A spreadsheet's #N/A or #DIV/0! would pass for a comment, and take its row with it. */
static bool scan_comment(struct scanner *scanner, struct error *error) {
    for (const char *const *fault =
             STRINGS("N/A", "DIV/0!", "REF!", "VALUE!", "NUM!", "NAME?", "NULL!");
         *fault; fault++) {
        bool match;
        if (!source_starts_with(scanner->source, *fault, &match, error))
            return false;
        if (match)
            return fail(error, "'#%s' is not a number", *fault);
    }
    return scan_until(scanner, "\r\n", error);
}

bool scan_token(struct scanner *scanner, struct text_token *token, struct error *error) {
    struct bytes view;
    if (!source_peek(scanner->source, 1, &view, error))
        return false;
    unsigned char byte = token->byte = view.count ? *view.at : 0;
    token->kind = view.count ? kinds[byte] : TOKEN_END;
    scanner->line += byte == '\r' || (byte == '\n' && !scanner->after_return);
    scanner->after_return = byte == '\r';
    if (!view.count)
        return true;
    if (!kinds[byte])
        return scan_word(scanner->source, view, token, error);
    source_take(scanner->source, 1);
    if (!byte)
        return fail(error, "a zero byte: this is not text");
    return token->kind != TOKEN_COMMENT || scan_comment(scanner, error);
}
