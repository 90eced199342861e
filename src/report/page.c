#include "report/page.h"

#include "report/escape.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

enum { LONGEST_TEXT = 24 };

void page_paragraph(struct page *page) {
    if (page->started)
        putchar('\n');
    page->started = true;
}

void page_set_tone(const struct page *page, enum tone from, enum tone to) {
    static const char *const codes[] = {"0", "1", "2", "1;32", "1;31", "36"};
    if (page->colour && from != to)
        printf("\033[%sm", codes[to]);
}

void page_say(const struct page *page, enum tone tone, const char *format, ...) {
    page_set_tone(page, TONE_PLAIN, tone);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    page_set_tone(page, tone, TONE_PLAIN);
}

void page_mark(const struct page *page, bool failed) {
    page_say(page, failed ? TONE_BAD : TONE_GOOD, failed ? "FAIL  " : "ok    ");
}

size_t page_token_text(FILE *out, const struct page *page, int32_t token) {
    if (!has_text(page->texts, token))
        return 0;
    struct piece text = token_text(page->texts, token);
    const char *close = "\"";
    if (text.length > LONGEST_TEXT) {
        close = "\"...";
        text.length = LONGEST_TEXT;
        while (text.length > LONGEST_TEXT - 3 && (text.bytes[text.length] & 0xC0) == 0x80)
            text.length--;
    }
    if (out)
        fputs(" \"", out);
    size_t columns = 2 + text_visible(out, text) + strlen(close);
    if (out)
        fputs(close, out);
    return columns;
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
