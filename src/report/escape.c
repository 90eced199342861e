#include "report/escape.h"

#include "report/invisible.h"

#include <wchar.h>

bool has_text(const struct pieces *texts, int32_t token) {
    return texts && (uint32_t)token < texts->count && texts->at[token].bytes;
}

struct piece token_text(const struct pieces *texts, int32_t token) {
    return has_text(texts, token) ? texts->at[token] : (struct piece){"", 0};
}

bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code <= 0x9F);
}

bool is_printable(struct utf8 character) {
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

size_t write_escaped(FILE *out, const char *bytes, size_t length) {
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
        else if (is_control(character.code) || is_invisible_on(out, character.code))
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
        if (is_printable(character) && *at != '\\' && !is_invisible_on(out, character.code)) {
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
