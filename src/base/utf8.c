#include "base/utf8.h"

/* Unicode's table 3-7. libc's mbrtowc needs a locale, and does not tell how many bytes one
 * U+FFFD stands for, on which agreeing with tokenizers depends. */
struct utf8 utf8_next(const char *bytes, size_t available) {
    uint8_t lead = (uint8_t)bytes[0];
    if (lead < 0x80)
        return (struct utf8){UTF8_WHOLE, lead, 1};
    if (lead < 0xC2 || lead > 0xF4)
        return (struct utf8){UTF8_BROKEN, 0, 1};
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xBF) {
        if (i == available)
            return (struct utf8){UTF8_CUT_SHORT, 0, i};
        uint8_t byte = (uint8_t)bytes[i];
        if (byte < low || byte > high)
            return (struct utf8){UTF8_BROKEN, 0, i};
        code = code << 6 | (byte & 0x3FU);
    }
    return (struct utf8){UTF8_WHOLE, code, length};
}
