/* Draws a transcript as SVG. */
#include "report/explain_spans.h"
#include "report/page.h"
#include "report/svg.h"

#include <inttypes.h>
#include <string.h>

/* In pixels. A glyph of a monospace font is 0.6 of its size wide. */
enum { FONT_SIZE = 15, GLYPH = 9, LINE_HEIGHT = 24, BASELINE = 16, MARGIN = 14 };

static void draw_shaded(size_t column, size_t line, size_t width, const struct shade *shade,
                        const char *text) {
    size_t x = MARGIN + column * GLYPH, y = MARGIN + line * LINE_HEIGHT;
    printf("<rect x=\"%zu\" y=\"%zu\" width=\"%zu\" height=\"%d\" fill=\"%s\" stroke=\"#fff\"/>\n",
           x, y, width * GLYPH, LINE_HEIGHT - 2, shade->fill);
    /* Viewers do not agree on how to keep a leading space, so the text starts after it. */
    size_t blank = strspn(text, " ");
    if (text[blank])
        svg_text(
            stdout, (double)(x + blank * GLYPH), (double)(y + BASELINE),
            phrase_of("fill=\"%s\" textLength=\"%zu\"", shade->ink, (width - blank) * GLYPH).text,
            text + blank, SIZE_MAX);
}

static void draw_note(size_t column, size_t line, const char *text) {
    svg_text(stdout, (double)(MARGIN + column * GLYPH),
             (double)(MARGIN + line * LINE_HEIGHT + BASELINE), "fill=\"#666\"", text, SIZE_MAX);
}

void spans_draw(const struct spans *spans, const char *caption, const char *caveat) {
    size_t gutter = (size_t)spans->row_digits + 1, columns = LINE_COLUMNS;
    for (size_t i = 0; i < spans->count; i++)
        columns = spans->at[i].width > columns ? spans->at[i].width : columns;
    size_t legend = spans->at[spans->count - 1].line + 2;
    size_t width = (gutter + columns) * GLYPH + (size_t)2 * MARGIN;
    size_t height = (legend + 2 + (caveat != NULL)) * LINE_HEIGHT + (size_t)2 * MARGIN;
    printf("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
           "viewBox=\"0 0 %zu %zu\" font-family=\"monospace\" font-size=\"%d\" "
           "xml:space=\"preserve\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
           width, height, width, height, FONT_SIZE);
    for (size_t i = 0; i < spans->count; i++) {
        const struct text_span *span = &spans->at[i];
        if (i == 0 || span->line != span[-1].line)
            draw_note(0, span->line, phrase_of("%*" PRIu64, (int)gutter - 1, span->row).text);
        draw_shaded(gutter + span->column, span->line, span->width, span->shade, span->text);
    }
    for (size_t i = 0, column = gutter; i < SHADE_COUNT; i++) {
        struct phrase name = phrase_of(" %s ", shades[i].name);
        draw_shaded(column, legend, strlen(name.text), &shades[i], name.text);
        column += strlen(name.text);
    }
    draw_note(gutter, legend + 1, caption);
    if (caveat)
        draw_note(gutter, legend + 2, caveat);
    puts("</svg>");
}
