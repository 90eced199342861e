#include "cli/text.h"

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
