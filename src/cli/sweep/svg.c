#include "cli/sweep/svg.h"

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

void svg_upright(FILE *out, double x, double y, const char *text) {
    char style[96];
    snprintf(style, sizeof style, "text-anchor=\"middle\" transform=\"rotate(-90 %.1f %.1f)\"", x,
             y);
    svg_text(out, x, y, style, text, 48);
}

void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour) {
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\"/>\n", x1, y1, x2, y2, colour);
}

struct ruler ruler_for(double least, double most, bool logarithmic, bool widen) {
    struct ruler ruler = {.low = least, .high = most};
    if (logarithmic) {
        ruler.low = pow(10, floor(log10(least)));
        ruler.high = widen ? pow(10, ceil(log10(most))) : most;
        return ruler;
    }
    /* Ticks have six digits, so a narrower span would give them all one text. */
    double narrowest = most || least ? fmax(1e-4 * fmax(fabs(least), fabs(most)), 1e-300) : 1;
    ruler.high = fmax(most, least + narrowest);
    double rough = (ruler.high - least) / 6, power = pow(10, floor(log10(rough)));
    ruler.step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    if (widen) {
        ruler.low = floor(least / ruler.step + SLACK) * ruler.step;
        ruler.high = ceil(ruler.high / ruler.step - SLACK) * ruler.step;
    }
    return ruler;
}

double ruler_place(const struct ruler *ruler, double value) {
    double share = ruler->step ? (value - ruler->low) / (ruler->high - ruler->low)
                               : log(value / ruler->low) / log(ruler->high / ruler->low);
    return ruler->from + share * (ruler->to - ruler->from);
}

bool ruler_tick(const struct ruler *ruler, int index, struct tick *tick) {
    double value = ruler->step ? (ceil(ruler->low / ruler->step - SLACK) + index) * ruler->step
                               : ruler->low * pow(10, index);
    tick->place = ruler_place(ruler, value);
    snprintf(tick->text, sizeof tick->text, "%g", value + 0.0);
    return value <= ruler->high + SLACK * (ruler->step ? ruler->step : value);
}
