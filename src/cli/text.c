#include "cli/text.h"

#include "report/invisible.h"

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
