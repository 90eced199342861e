/* Writes the text of users and models so that it stays text, and the parts of a report. */
#include "cli/print.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_shown_as_is(FILE *out, struct utf8 character) {
    return is_printable(character) && !is_invisible_on(out, character.code);
}

static bool needs_escapes(FILE *out, const char *word, size_t length) {
    for (size_t i = 0; i < length;) {
        struct utf8 character = utf8_next(word + i, length - i);
        if (!is_shown_as_is(out, character))
            return true;
        i += character.length;
    }
    return false;
}

static void write_quoted(FILE *out, const char *word, size_t length) {
    putc('\'', out);
    for (size_t i = 0; i < length; i++)
        if (word[i] == '\'')
            fputs("'\\''", out);
        else
            putc(word[i], out);
    putc('\'', out);
}

/* printf spells a control character without sending it to the terminal. $'...' would be shorter,
 * but dash does not have it. */
static void write_printf(FILE *out, const char *word, size_t length) {
    fputs("\"$(printf '", out);
    for (size_t i = 0; i < length;) {
        struct utf8 character = utf8_next(word + i, length - i);
        bool is_option = i == 0 && *word == '-';
        if (strchr("\n\r\t\\", word[i]))
            write_escaped(out, word + i, 1);
        else if (is_shown_as_is(out, character) && !strchr("'\"!%", word[i]) && !is_option)
            fwrite(word + i, 1, character.length, out);
        else
            for (size_t k = 0; k < character.length; k++)
                fprintf(out, "\\%03o", (uint8_t)word[i + k]);
        i += character.length;
    }
    fputs("')\"", out);
}

void text_shell(FILE *out, const char *word) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789%+,-./:=@_";
    size_t length = strlen(word), body = length;
    /* A shell drops the newlines at the end of $(...), so they are written as they are. */
    while (body && word[body - 1] == '\n')
        body--;
    /* zsh expands =name to the path of a command. */
    if (length && strspn(word, plain) == length && *word != '=') {
        fputs(word, out);
    } else if (!needs_escapes(out, word, body)) {
        write_quoted(out, word, length);
    } else {
        write_printf(out, word, body);
        if (body < length)
            write_quoted(out, word + body, length - body);
    }
}

/* Writes the held bytes, except the start of a character that later bytes may complete. */
static void release_held(struct text_stream *stream) {
    while (stream->held_length) {
        struct utf8 character = utf8_next(stream->held, stream->held_length);
        if (character.form == UTF8_CUT_SHORT)
            return;
        bool layout = character.code == '\n' || character.code == '\t';
        if (character.form == UTF8_BROKEN)
            fputs(REPLACEMENT, stream->out);
        else if (stream->terminal && (is_control(character.code) || is_invisible(character.code)) &&
                 !layout)
            write_escaped(stream->out, stream->held, character.length);
        else
            fwrite(stream->held, 1, character.length, stream->out);
        stream->held_length -= character.length;
        memmove(stream->held, stream->held + character.length, stream->held_length);
    }
}

void text_stream_write(struct text_stream *stream, struct piece piece) {
    for (size_t i = 0; i < piece.length; i++) {
        stream->held[stream->held_length++] = piece.bytes[i];
        release_held(stream);
    }
}

void text_stream_end(struct text_stream *stream) {
    if (stream->held_length)
        fputs(REPLACEMENT, stream->out);
    stream->held_length = 0;
}

void svg_text(FILE *out, double x, double y, const char *style, const char *text, size_t most) {
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
    size_t length = strlen(text), end = length > most ? most - 1 : length, at = 0;
    while (at < end) {
        struct utf8 next = utf8_next(text + at, length - at);
        /* XML has no place for control characters, nor for the last two of the basic plane. */
        bool legal = next.form == UTF8_WHOLE && next.code >= ' ' && (next.code | 1) != 0xFFFF;
        if (legal && next.code < 0x7F && !strchr("<>&\"", (int)next.code))
            fputc((int)next.code, out);
        else
            fprintf(out, "&#%u;", legal ? next.code : 0xFFFD);
        at += next.length ? next.length : 1;
    }
    fputs(at < length ? "&#8230;</text>\n" : "</text>\n", out);
}

struct page page_of(const struct cursor *cursor) {
    const char *refusal = getenv("NO_COLOR"), *kind = getenv("TERM");
    bool terminal = isatty(STDOUT_FILENO);
    return (struct page){.texts = cursor && cursor->vocab ? vocab_pieces(cursor->vocab) : NULL,
                         .terminal = terminal,
                         .colour = terminal && !(refusal && *refusal) &&
                                   !(kind && strcmp(kind, "dumb") == 0)};
}

void page_paragraph(struct page *page) {
    if (page->started)
        putchar('\n');
    page->started = true;
}

void page_say(const struct page *page, enum tone tone, const char *format, ...) {
    static const char *const codes[] = {"0", "1", "2", "1;32", "1;31", "36"};
    bool coloured = page->colour && tone != TONE_PLAIN;
    if (coloured)
        printf("\033[%sm", codes[tone]);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    if (coloured)
        fputs("\033[0m", stdout);
}

void page_sequence(struct page *page, const struct sequence *sequence) {
    if (!sequence->number)
        return;
    page_paragraph(page);
    text_visible(stdout, (struct piece){sequence->name, strlen(sequence->name)});
    puts(":");
}

void json_sequence(struct json_writer *json, const struct sequence *sequence) {
    if (sequence->number)
        json_uint(json, "sequence", sequence->number);
}

void page_mark(const struct page *page, bool failed) {
    page_say(page, failed ? TONE_BAD : TONE_GOOD, failed ? "FAIL  " : "ok    ");
}

void page_token_text(FILE *out, const struct page *page, int32_t token) {
    enum { LONGEST_TEXT = 24 };
    if (!has_text(page->texts, token))
        return;
    struct piece text = token_text(page->texts, token);
    const char *close = "\"";
    if (text.length > LONGEST_TEXT) {
        close = "\"...";
        text.length = LONGEST_TEXT;
        while (text.length > LONGEST_TEXT - 3 && (text.bytes[text.length] & 0xC0) == 0x80)
            text.length--;
    }
    fputs(" \"", out);
    text_visible(out, text);
    fputs(close, out);
}

void page_token(const struct page *page, int32_t token) {
    printf("%d", token);
    page_token_text(stdout, page, token);
}

struct phrase phrase_of(const char *format, ...) {
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

struct phrase counted(uint64_t count, const char *noun) {
    return phrase_of("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

struct phrase percent(double share) {
    if (isnan(share))
        return phrase_of("?");
    if (share == 0 || share >= 1)
        return phrase_of("%.0f%%", 100 * share);
    if (share < 1e-4)
        return phrase_of("%.2g%%", 100 * share);
    return share > 0.9999 ? phrase_of(">99.99%%") : phrase_of("%.2f%%", 100 * share);
}
