#include "report/svg.h"

#include "base/utf8.h"

#include <math.h>
#include <string.h>

/* A value this near a tick, in steps, is on it. */
#define SLACK 1e-9

void svg_escape(FILE *out, const char *text, size_t most) {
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
    fputs(at < length ? "&#8230;" : "", out);
}

void svg_text(FILE *out, double x, double y, const char *style, const char *text, size_t most) {
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
    svg_escape(out, text, most);
    fputs("</text>\n", out);
}

void svg_turned_text(FILE *out, double x, double y, int degrees, const char *anchor,
                     const char *text, size_t most) {
    char style[96];
    snprintf(style, sizeof style, "text-anchor=\"%s\" transform=\"rotate(-%d %.1f %.1f)\"", anchor,
             degrees, x, y);
    svg_text(out, x, y, style, text, most);
}

void svg_x_tick(FILE *out, double x, double y, const char *text) {
    svg_line(out, x, y, x, y + 4, TEXT_COLOUR);
    svg_text(out, x, y + 17, MIDDLE, text, 72);
}

void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour) {
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\"/>\n", x1, y1, x2, y2, colour);
}

struct chart_scale scale_for(double least, double most, bool logarithmic, bool widen) {
    struct chart_scale scale = {.low = least, .high = most};
    if (logarithmic) {
        scale.low = widen ? pow(10, floor(log10(least))) : least;
        scale.high = widen ? pow(10, ceil(log10(most))) : most;
        return scale;
    }
    /* Ticks have six digits, so a narrower span would give them all one text. */
    double narrowest = most || least ? fmax(1e-4 * fmax(fabs(least), fabs(most)), 1e-300) : 1;
    scale.high = fmax(most, least + narrowest);
    double rough = (scale.high - least) / 6, power = pow(10, floor(log10(rough)));
    scale.step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    if (widen) {
        scale.low = floor(least / scale.step + SLACK) * scale.step;
        scale.high = ceil(scale.high / scale.step - SLACK) * scale.step;
    }
    return scale;
}

double scale_place(const struct chart_scale *scale, double value) {
    double share = scale->step ? (value - scale->low) / (scale->high - scale->low)
                               : log(value / scale->low) / log(scale->high / scale->low);
    return scale->from + share * (scale->to - scale->from);
}

bool scale_tick(const struct chart_scale *scale, int index, struct tick *tick) {
    double value = scale->step ? (ceil(scale->low / scale->step - SLACK) + index) * scale->step
                               : pow(10, ceil(log10(scale->low) - SLACK) + index);
    tick->place = scale_place(scale, value);
    snprintf(tick->text, sizeof tick->text, "%g", value + 0.0);
    return value <= scale->high + SLACK * (scale->step ? scale->step : value);
}
