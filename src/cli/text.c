#include "cli/text.h"

#include "base/utf8.h"

#include <string.h>
#include <wchar.h>

#define REPLACEMENT "\xEF\xBF\xBD"

static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code <= 0x9F);
}

static bool is_printable(struct utf8 character) {
    return character.form == UTF8_WHOLE && !is_control(character.code);
}

/* The two-character escape that C, JSON and the shell share, or NULL. */
static const char *short_escape(char byte) {
    switch (byte) {
    case '\n':
        return "\\n";
    case '\r':
        return "\\r";
    case '\t':
        return "\\t";
    case '\\':
        return "\\\\";
    default:
        return NULL;
    }
}

/* Returns the columns taken. */
static size_t write_escaped(FILE *out, const char *bytes, size_t length) {
    size_t columns = 0;
    for (size_t i = 0; i < length; i++) {
        char hex[sizeof "\\xff"];
        snprintf(hex, sizeof hex, "\\x%02x", (uint8_t)bytes[i]);
        const char *escape = short_escape(bytes[i]) ? short_escape(bytes[i]) : hex;
        if (out)
            fputs(escape, out);
        columns += strlen(escape);
    }
    return columns;
}

void text_json(FILE *out, struct piece text) {
    putc('"', out);
    for (size_t i = 0; i < text.length;) {
        const char *at = text.bytes + i;
        struct utf8 character = utf8_next(at, text.length - i);
        if (character.form != UTF8_WHOLE)
            fputs(REPLACEMENT, out);
        else if (*at == '"')
            fputs("\\\"", out);
        else if (short_escape(*at))
            fputs(short_escape(*at), out);
        else if (is_control(character.code))
            fprintf(out, "\\u%04x", character.code);
        else
            fwrite(at, 1, character.length, out);
        i += character.length;
    }
    putc('"', out);
}

size_t text_visible(FILE *out, struct piece text) {
    size_t columns = 0;
    for (size_t i = 0; i < text.length;) {
        const char *at = text.bytes + i;
        struct utf8 character = utf8_next(at, text.length - i);
        if (is_printable(character) && *at != '\\') {
            int width = wcwidth((wchar_t)character.code);
            columns += width < 0 ? 1 : (size_t)width;
            if (out)
                fwrite(at, 1, character.length, out);
        } else {
            columns += write_escaped(out, at, character.length);
        }
        i += character.length;
    }
    return columns;
}

void text_in_cell(FILE *out, struct piece text) {
    for (const char *quote; text.length && (quote = memchr(text.bytes, '"', text.length));) {
        size_t length = (size_t)(quote - text.bytes);
        text_visible(out, (struct piece){text.bytes, length});
        fputs("\"\"", out);
        text = (struct piece){quote + 1, text.length - length - 1};
    }
    text_visible(out, text);
}

static bool all_printable(const char *bytes, size_t length) {
    for (size_t i = 0; i < length;) {
        struct utf8 character = utf8_next(bytes + i, length - i);
        if (!is_printable(character))
            return false;
        i += character.length;
    }
    return true;
}

void text_shell(FILE *out, const char *word) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789%+,-./:=@_";
    size_t length = strlen(word);
    if (length && strspn(word, plain) == length) {
        fputs(word, out);
        return;
    }
    /* Only $'...' can spell a control character without sending it to the terminal. */
    bool escapes = !all_printable(word, length);
    fputs(escapes ? "$'" : "'", out);
    for (;;) {
        size_t run = strcspn(word, "'");
        if (escapes)
            text_visible(out, (struct piece){word, run});
        else
            fwrite(word, 1, run, out);
        if (!word[run])
            break;
        fputs(escapes ? "\\'" : "'\\''", out);
        word += run + 1;
    }
    putc('\'', out);
}

/* Writes what is held, but for the start of a character that later bytes may complete. */
static void release_held(struct text_stream *stream) {
    while (stream->held_length) {
        struct utf8 character = utf8_next(stream->held, stream->held_length);
        if (character.form == UTF8_CUT_SHORT)
            return;
        bool layout = character.code == '\n' || character.code == '\t';
        if (character.form == UTF8_BROKEN)
            fputs(REPLACEMENT, stream->out);
        else if (stream->terminal && is_control(character.code) && !layout)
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
