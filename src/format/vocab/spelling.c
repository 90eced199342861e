#include "format/vocab/spelling.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool piece_starts_with(struct piece piece, const char *prefix) {
    size_t length = strlen(prefix);
    return piece.length >= length && memcmp(piece.bytes, prefix, length) == 0;
}

/* Printable Latin-1 stands for itself, and the 68 other bytes follow in order from U+0100.
 * Returns -1 for a character outside that alphabet. */
static int byte_of_character(unsigned code) {
    if (code < 0x100)
        return (code > 0x20 && code < 0x7F) || (code > 0xA0 && code != 0xAD) ? (int)code : -1;
    if (code <= 0x120)
        return (int)code - 0x100;
    if (code <= 0x142)
        return (int)code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}

static bool read_byte_level(struct piece name, char *out, size_t *length) {
    const uint8_t *bytes = (const uint8_t *)name.bytes;
    *length = 0;
    for (size_t i = 0; i < name.length; i++) {
        unsigned code = bytes[i];
        if (code >= 0x80) {
            if ((code & 0xE0) != 0xC0 || ++i == name.length)
                return false;
            code = (code & 0x1F) << 6 | (bytes[i] & 0x3FU);
        }
        int byte = byte_of_character(code);
        if (byte < 0)
            return false;
        out[(*length)++] = (char)byte;
    }
    return true;
}

static bool read_byte_token(struct piece name, char *out) {
    if (name.length != 6 || !piece_starts_with(name, "<0x") || name.bytes[5] != '>' ||
        !isxdigit((uint8_t)name.bytes[3]) || !isxdigit((uint8_t)name.bytes[4]))
        return false;
    *out = (char)strtoul(name.bytes + 3, NULL, 16);
    return true;
}

static size_t replace_markers(struct piece name, const char *marker, bool drop, char *out) {
    size_t length = 0;
    while (name.length) {
        bool marked = marker && piece_starts_with(name, marker);
        if (!marked || !drop)
            out[length++] = marked ? ' ' : *name.bytes;
        size_t step = marked ? strlen(marker) : 1;
        name = (struct piece){name.bytes + step, name.length - step};
    }
    return length;
}

/* `room` holds a byte more than the name. */
static struct piece spell(struct piece name, const struct spelling *spelling, enum opening opening,
                          char *room) {
    char *out = room + 1;
    size_t length = 1;
    if (!(spelling->byte_fallback && read_byte_token(name, out)) &&
        !(spelling->byte_level && read_byte_level(name, out, &length)))
        length = replace_markers(name, spelling->marker, opening == OPENING_UNMARKED, out);
    if (spelling->spaced) {
        *--out = ' ';
        length++;
    }
    bool trim = opening == OPENING_TRIMMED && length && *out == ' ';
    return (struct piece){out + trim, length - trim};
}

bool vocab_spell(struct vocab *vocab, uint32_t token, struct piece name,
                 const struct spelling *spelling, struct error *error) {
    char *room = malloc(name.length + 2);
    if (!room)
        return fail_memory(error);
    bool stored =
        vocab_set(vocab, token, spell(name, spelling, OPENING_KEPT, room), error) &&
        vocab_set_opening(vocab, token, spell(name, spelling, spelling->opening, room), error);
    free(room);
    return stored;
}
