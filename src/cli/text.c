#include "cli/text.h"

#include <string.h>
#include <wchar.h>

#define REPLACEMENT "\xEF\xBF\xBD"

enum form { WHOLE, CUT_SHORT, BROKEN };

struct character {
    enum form form;
    uint32_t code; /* if whole */
    size_t length; /* if not whole, of the longest start that could have become a character */
};

/* Unicode's table 3-7. libc's mbrtowc needs a locale, and does not tell how many bytes one
 * U+FFFD stands for, on which agreeing with tokenizers depends. */
static struct character next_character(const char *bytes, size_t available) {
    uint8_t lead = (uint8_t)bytes[0];
    if (lead < 0x80)
        return (struct character){WHOLE, lead, 1};
    if (lead < 0xC2 || lead > 0xF4)
        return (struct character){BROKEN, 0, 1};
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xBF) {
        if (i == available)
            return (struct character){CUT_SHORT, 0, i};
        uint8_t byte = (uint8_t)bytes[i];
        if (byte < low || byte > high)
            return (struct character){BROKEN, 0, i};
        code = code << 6 | (byte & 0x3FU);
    }
    return (struct character){WHOLE, code, length};
}

static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code <= 0x9F);
}

static bool is_printable(struct character character) {
    return character.form == WHOLE && !is_control(character.code);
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
        struct character character = next_character(at, text.length - i);
        if (character.form != WHOLE)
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
        struct character character = next_character(at, text.length - i);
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

static bool all_printable(const char *bytes, size_t length) {
    for (size_t i = 0; i < length;) {
        struct character character = next_character(bytes + i, length - i);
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
        struct character character = next_character(stream->held, stream->held_length);
        if (character.form == CUT_SHORT)
            return;
        bool layout = character.code == '\n' || character.code == '\t';
        if (character.form == BROKEN)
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
